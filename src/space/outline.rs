//! Where each scalar of a YAML file stands, under every path that leads to it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use regex::Regex;
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Span};

const DEEPEST: usize = 100;
/// Aliases of aliases multiply, so a small file can stand for any number of values.
const MOST_NODES: usize = 500_000;
const MERGE_KEY: &str = "<<";

#[derive(Clone)]
pub(crate) struct Scalar {
    pub content: String,
    /// `None` for an alias.
    pub style: Option<ScalarStyle>,
    /// In bytes, with any quotes but without an anchor or a tag.
    pub place: Range<usize>,
    pub line: usize,
}

pub(crate) struct Leaf {
    /// Keys and list positions, joined by dots.
    pub path: String,
    pub scalar: Scalar,
}

enum Node {
    Scalar(Scalar),
    /// A list has its positions as keys.
    Collection(Vec<(String, Rc<Node>)>),
}

/// Fails with the reason in words.
pub(crate) fn leaves(text: &str) -> Result<Vec<Leaf>, String> {
    let body = text.trim_start_matches('\u{feff}');
    let starts = body
        .char_indices()
        .map(|(at, _)| at + text.len() - body.len());
    let mut reader = Reader {
        text,
        offsets: starts.collect(),
        events: Vec::new().into_iter(),
        anchors: HashMap::new(),
    };
    // JSON writes an emoji as two escapes that YAML refuses. Only places are needed, so any other
    // escape of the same length will do.
    let surrogate = Regex::new(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}").expect("the pattern is valid");
    let body = surrogate.replace_all(body, r"\ufffd");
    let events = Parser::new_from_iter(body.chars()).collect::<Result<Vec<_>, _>>();
    let events =
        events.map_err(|error| format!("line {}: {}", error.marker().line(), error.info()))?;
    reader.events = events.into_iter();

    let (mut leaves, mut allowance, mut has_document) = (Vec::new(), MOST_NODES, false);
    while let Some((event, span)) = reader.events.next() {
        if let Event::DocumentStart(_) = event
            && let Some(root) = reader.node(None, 0)?
            && matches!(*root, Node::Collection(_))
        {
            if std::mem::replace(&mut has_document, true) {
                return Err(format!(
                    "line {}: a second document starts",
                    span.start.line()
                ));
            }
            flatten(&root, &mut Vec::new(), &mut leaves, &mut allowance)?;
        }
    }
    Ok(leaves)
}

struct Reader<'a> {
    text: &'a str,
    /// Of each character, since the parser counts those and not bytes.
    offsets: Vec<usize>,
    events: std::vec::IntoIter<(Event<'a>, Span)>,
    anchors: HashMap<usize, Rc<Node>>,
}

impl Reader<'_> {
    /// The next node, or `None` at the end of a collection.
    fn node(&mut self, key: Option<&Scalar>, depth: usize) -> Result<Option<Rc<Node>>, String> {
        let Some((event, span)) = self.events.next() else {
            return Ok(None);
        };
        let (line, place) = (
            span.start.line(),
            self.offset(span.start)..self.offset(span.end),
        );
        if depth > DEEPEST {
            return Err(format!("line {line}: nested more than {DEEPEST} deep"));
        }
        let (node, anchor) = match event {
            Event::Scalar(content, style, anchor, _) => {
                let is_empty = style == ScalarStyle::Plain && content.is_empty();
                let (content, place, line) = match key {
                    Some(key) if is_empty => (String::new(), self.after_colon(key), key.line),
                    _ => {
                        let place = self.without_trailer(self.without_properties(place), style);
                        (content.into(), place, line)
                    }
                };
                (
                    Node::Scalar(Scalar {
                        content,
                        style: Some(style),
                        place,
                        line,
                    }),
                    anchor,
                )
            }
            Event::Alias(anchor) => {
                let target = self
                    .anchors
                    .get(&anchor)
                    .ok_or(format!("line {line}: an alias is inside its own anchor"))?;
                let Node::Scalar(scalar) = &**target else {
                    return Ok(Some(target.clone()));
                };
                (
                    Node::Scalar(Scalar {
                        content: scalar.content.clone(),
                        style: None,
                        place,
                        line,
                    }),
                    0,
                )
            }
            Event::SequenceStart(anchor, _) => {
                let mut items = Vec::new();
                while let Some(item) = self.node(None, depth + 1)? {
                    items.push((items.len().to_string(), item));
                }
                (Node::Collection(items), anchor)
            }
            Event::MappingStart(anchor, _) => (self.mapping(depth + 1)?, anchor),
            _ => return Ok(None),
        };
        let node = Rc::new(node);
        self.anchors.insert(anchor, node.clone());
        Ok(Some(node))
    }

    fn mapping(&mut self, depth: usize) -> Result<Node, String> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some(key) = self.node(None, depth)? {
            let key = match &*key {
                Node::Scalar(key) => Some(key),
                Node::Collection(_) => None,
            };
            match (key, self.node(key, depth)?) {
                (Some(key), Some(value)) if key.content == MERGE_KEY => {
                    merged.extend(merge_entries(&value))
                }
                (Some(key), Some(value)) => entries.push((key.content.clone(), value)),
                _ => {}
            }
        }
        let mut taken: HashSet<_> = entries.iter().map(|(key, _)| key.clone()).collect();
        entries.extend(
            merged
                .into_iter()
                .filter(|(key, _)| taken.insert(key.clone())),
        );
        Ok(Node::Collection(entries))
    }

    fn offset(&self, marker: Marker) -> usize {
        *self.offsets.get(marker.index()).unwrap_or(&self.text.len())
    }

    /// The parser's span starts at the anchor or the tag, and comments may follow either.
    fn without_properties(&self, place: Range<usize>) -> Range<usize> {
        let mut rest = &self.text[place.clone()];
        loop {
            let end = match rest.chars().next() {
                Some('&' | '!') => rest.find(char::is_whitespace),
                Some('#') => rest.find(['\n', '\r']),
                _ => return place.end - rest.len()..place.end,
            };
            rest = rest[end.unwrap_or(rest.len())..].trim_start();
        }
    }

    /// The parser's span of a quoted scalar runs on over the blanks and the comment after it.
    fn without_trailer(&self, place: Range<usize>, style: ScalarStyle) -> Range<usize> {
        let (quote, escape) = match style {
            ScalarStyle::SingleQuoted => (b'\'', &b"''"[..]),
            ScalarStyle::DoubleQuoted => (b'"', &b"\\"[..]),
            _ => return place,
        };
        let (bytes, mut at) = (self.text.as_bytes(), place.start + 1);
        while at < place.end {
            match bytes[at] {
                _ if bytes[at..].starts_with(escape) => at += 2,
                byte if byte == quote => return place.start..at + 1,
                _ => at += 1,
            }
        }
        place
    }

    /// Where the value of a key that has none would go.
    fn after_colon(&self, key: &Scalar) -> Range<usize> {
        let rest = self.text[key.place.end..].trim_start_matches([' ', '\t']);
        let at = self.text.len() - rest.trim_prefix(':').len();
        at..at
    }
}

/// What `<<` brings in from a mapping, or from a list of them.
fn merge_entries(value: &Node) -> Vec<(String, Rc<Node>)> {
    match value {
        Node::Collection(items) if items.first().is_some_and(|(key, _)| key == "0") => {
            let of_mapping = |(_, item): &(String, Rc<Node>)| match &**item {
                Node::Collection(entries) => entries.clone(),
                Node::Scalar(_) => Vec::new(),
            };
            items.iter().flat_map(of_mapping).collect()
        }
        Node::Collection(entries) => entries.clone(),
        Node::Scalar(_) => Vec::new(),
    }
}

fn flatten<'a>(
    node: &'a Node,
    path: &mut Vec<&'a str>,
    leaves: &mut Vec<Leaf>,
    allowance: &mut usize,
) -> Result<(), String> {
    *allowance = (allowance.checked_sub(1).filter(|_| path.len() <= DEEPEST))
        .ok_or("with its aliases expanded, it is too large")?;
    match node {
        Node::Scalar(scalar) => leaves.push(Leaf {
            path: path.join("."),
            scalar: scalar.clone(),
        }),
        Node::Collection(entries) => {
            for (key, value) in entries {
                path.push(key);
                flatten(value, path, leaves, allowance)?;
                path.pop();
            }
        }
    }
    Ok(())
}

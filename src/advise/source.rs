//! Changes to a Python file. Each goes by the file's original text, so those of several remedies add up.

use std::cmp::Reverse;

use regex::Regex;

use crate::record::survey::{Call, Span};

/// Stand where a new block begins and ends, until its lines are indented.
const OPEN: char = '\u{1}';
const CLOSE: char = '\u{2}';

/// The order of what is put at one offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// With where the opening stands and when it was made: the innermost closes first.
    Closing(Reverse<(usize, usize)>),
    Insertion,
    /// With where it closes: the outermost opens first.
    Opening(Reverse<usize>),
    Replacement,
}

#[derive(PartialEq)]
struct Splice {
    span: Span,
    turn: Turn,
    text: String,
}

pub struct Source {
    pub original: String,
    splices: Vec<Splice>,
}

impl Source {
    pub fn new(original: String) -> Self {
        let splices = Vec::new();
        Self { original, splices }
    }

    pub fn text(&self, span: &Span) -> String {
        self.original.get(span.clone()).unwrap_or_default().into()
    }

    fn add(&mut self, span: Span, turn: Turn, text: &str) {
        let text = text.into();
        self.splices.push(Splice { span, turn, text });
    }

    pub fn replace(&mut self, span: &Span, text: &str) {
        self.add(span.clone(), Turn::Replacement, text);
    }

    pub fn surround(&mut self, span: &Span, opening: &str, closing: &str) {
        let (Span { start, end }, made) = (span.clone(), self.splices.len());
        self.add(start..start, Turn::Opening(Reverse(end)), opening);
        self.add(end..end, Turn::Closing(Reverse((start, made))), closing);
    }

    /// What stands before `offset` on its line.
    fn lead(&self, offset: usize) -> &str {
        let before = self.original.get(..offset).unwrap_or_default();
        before.rsplit('\n').next().unwrap_or_default()
    }

    fn new_line(&self, offset: usize) -> String {
        let indent = self.lead(offset).chars().take_while(|c| " \t".contains(*c));
        format!("\n{}", String::from_iter(indent))
    }

    /// Breaks the line at a semicolon on either side of these statements.
    fn set_apart(&mut self, span: &Span) {
        let semicolon = Regex::new(r"[ \t]*;[ \t]*").expect("a valid pattern");
        let gaps = semicolon.find_iter(&self.original).map(|it| it.range());
        let gaps = gaps.filter(|gap| gap.end == span.start || gap.start == span.end);
        for gap in Vec::from_iter(gaps) {
            if self.splices.iter().all(|it| it.span != gap) {
                self.replace(&gap, &self.new_line(span.start));
            }
        }
    }

    pub fn insert_before(&mut self, statement: &Span, lines: &str) {
        let (start, new_line) = (statement.start, self.new_line(statement.start));
        self.set_apart(statement);
        let text = lines.replace('\n', &new_line) + &new_line;
        self.add(start..start, Turn::Insertion, &text);
    }

    /// A block that is made of these statements later ends before the lines.
    pub fn insert_after(&mut self, statements: &Span, lines: &str) {
        let new_line = self.new_line(statements.start);
        self.surround(
            statements,
            "",
            &format!("\n{lines}").replace('\n', &new_line),
        );
    }

    /// Makes these statements the body of a `for` or a `with`.
    pub fn nest(&mut self, statements: &Span, header: &str) {
        self.set_apart(statements);
        let opening = format!("{OPEN}{header}{}", self.new_line(statements.start));
        self.surround(statements, &opening, &CLOSE.to_string());
    }

    /// What follows it takes its place.
    pub fn remove(&mut self, statement: &Span) {
        let rest = self.original.get(statement.end..).unwrap_or_default();
        let gap = rest.len() - rest.trim_start_matches([' ', '\t', '\r', '\n', ';']).len();
        self.replace(&(statement.start..statement.end + gap), "");
    }

    /// Adds lines for the whole module to use, unless it has them.
    pub fn declare(&mut self, near: &Call, lines: &str) {
        let (at, text) = (near.end_of_imports, format!("{lines}\n"));
        let is_there = self.text(&(0..at)).lines().any(|line| line == lines);
        let is_added = |it: &Splice| it.text == text && it.span.start <= at;
        if !is_there && !self.splices.iter().any(is_added) {
            self.add(at..at, Turn::Insertion, &text);
        }
    }

    pub fn set_keyword(&mut self, site: &Call, name: &str, value: &str) {
        if let Some(given) = site.keyword(name) {
            return self.replace(&given.value, value);
        }
        let bracket = site.call.end.saturating_sub(1);
        for generator in site.arguments.iter().filter(|it| it.is_bare) {
            self.surround(&generator.span, "(", ")");
        }
        let (at, lead) = match site.arguments.last().map(|it| &it.span) {
            None if self.splices.iter().all(|it| it.span.start != bracket) => (bracket, "".into()),
            None => (bracket, ", ".into()),
            Some(last) => {
                // An argument's own brackets are no part of its span.
                let own = self.text(&(last.end..bracket));
                let own = own.split([',', '#']).next().and_then(|it| it.rfind(')'));
                let gap = match self.lead(last.start).trim() {
                    "" => self.new_line(last.start),
                    _ => " ".into(),
                };
                (last.end + own.map_or(0, |at| at + 1), format!(",{gap}"))
            }
        };
        self.add(at..at, Turn::Insertion, &format!("{lead}{name}={value}"));
    }

    /// For a keyword that is not the call's first argument.
    pub fn remove_keyword(&mut self, site: &Call, name: &str) {
        let mut pairs = site.arguments.array_windows();
        if let Some([before, it]) = pairs.find(|[_, it]| it.name.as_deref() == Some(name)) {
            let comma = self.text(&(before.span.end..it.span.start)).find(',');
            self.replace(&(before.span.end + comma.unwrap_or(0)..it.span.end), "");
        }
    }

    /// Applies an operator such as `// 4` to an expression.
    pub fn apply(&mut self, expression: &Span, operation: &str) {
        let name_or_call = Regex::new(r"^[\w.]+(\([^()]*\))?$").expect("a valid pattern");
        match name_or_call.is_match(&self.text(expression)) {
            true => self.surround(expression, "", &format!(" {operation}")),
            false => self.surround(expression, "(", &format!(") {operation}")),
        }
    }

    /// Puts the result of an operator where a method of the expression was called.
    pub fn apply_to_receiver(&mut self, expression: &Span, operation: &str) {
        self.surround(expression, "(", ")");
        self.apply(expression, operation);
    }

    /// `None` if two changes overlap.
    pub fn edited(&self) -> Option<String> {
        let mut splices = Vec::from_iter(&self.splices);
        splices.sort_by_key(|it| (it.span.start, it.turn));
        let (mut spliced, mut done) = (String::new(), 0);
        let ending = if self.original.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        for Splice { span, text, .. } in splices {
            spliced += self.original.get(done..span.start)?;
            spliced += &text.replace('\n', ending);
            done = span.end;
        }
        spliced += self.original.get(done..)?;
        let (mut indented, mut depth) = (String::new(), 0);
        for line in spliced.split_inclusive('\n') {
            let unit = if line.starts_with('\t') { "\t" } else { "    " };
            if !line.trim().is_empty() {
                indented += &unit.repeat(depth);
            }
            indented += &line.replace([OPEN, CLOSE], "");
            depth =
                (depth + line.matches(OPEN).count()).checked_sub(line.matches(CLOSE).count())?;
        }
        Some(indented)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(source: &Source, first: &str, last: &str) -> Span {
        let text = &source.original;
        text.find(first).unwrap()..text.rfind(last).unwrap() + last.len()
    }

    /// As accumulation and mixed precision do together.
    fn nested(text: &str) -> String {
        let mut source = Source::new(text.into());
        let (forward, step) = (span(&source, "y =", "f(x)"), span(&source, "y =", "b()"));
        source.insert_before(&forward, "z()");
        source.remove(&span(&source, "z()", "z()"));
        source.nest(&step, "for x in p:");
        source.nest(&forward, "with c:");
        source.edited().unwrap()
    }

    #[test]
    fn blocks_nest_whatever_parts_the_statements() {
        let expected = "if a:\n    z()\n    for x in p:\n        with c:\n            y = f(x)\n        \
                        y.b()\n    s()\n";
        let plain = "if a:\n    y = f(x)\n    z()\n    y.b()\n    s()\n";
        assert_eq!(nested(plain), expected);
        assert_eq!(nested("if a:\n    y = f(x); z(); y.b(); s()\n"), expected);
        for (old, new) in [("    ", "\t"), ("\n", "\r\n")] {
            assert_eq!(nested(&plain.replace(old, new)), expected.replace(old, new));
        }
    }

    #[test]
    fn changes_that_overlap_give_no_text() {
        let mut source = Source::new("a = 64\n".into());
        source.replace(&(4..6), "8");
        source.replace(&(4..6), "16");
        assert_eq!(source.edited(), None);
    }
}

//! The names under which a command is given its knobs, which `--set` takes too.

use super::document::{Fields, Node};
use super::names::fold;
use super::template::Template;

/// Folded names, each with its knob. What is malformed is reported when the command is read.
pub(super) fn of(fields: Fields<'_>) -> Vec<(String, String)> {
    let arguments = fields.items("command");
    let mut pairs = flags_with_values(arguments);
    for choice in arguments.iter().filter_map(|node| node.entries().ok()) {
        let choice = Fields(choice);
        let (then, otherwise) = (choice.items("then"), choice.items("else"));
        pairs.extend([then, otherwise].into_iter().flat_map(flags_with_values));
        let flag = then.first().and_then(|flag| flag.text().ok());
        let flag = flag.and_then(|flag| Some(flag.split('=').next()?.to_owned()));
        pairs.extend(flag.zip(choice.get("if").and_then(|knob| knob.text().ok())));
    }
    let templates = fields.entries("templates").unwrap_or_default().iter();
    let keys = templates.filter_map(|it| Fields(it.node.entries().ok()?).entries("keys").ok());
    let variables = fields.entries("env").unwrap_or_default();
    for entry in keys.flatten().chain(variables) {
        let knob = entry.node.text().ok().and_then(only_placeholder);
        pairs.extend(knob.map(|knob| (entry.key.clone(), knob)));
    }
    let spellings = |(flag, knob): (String, String)| {
        let whole = flag.trim_start_matches(['-', '+']);
        let last = whole.rsplit('.').next().unwrap_or(whole);
        [whole, last].map(|name| (fold(name), knob.clone()))
    };
    pairs.into_iter().flat_map(spellings).collect()
}

/// From `--flag {knob}` and `flag={knob}`.
fn flags_with_values(nodes: &[Node]) -> Vec<(String, String)> {
    let words = Vec::from_iter(nodes.iter().map(|node| node.text().unwrap_or_default()));
    let parts = Vec::from_iter(words.iter().flat_map(|word| word.splitn(2, '=')));
    let pair = |&[flag, value]: &[&str; 2]| Some((flag.into(), only_placeholder(value.into())?));
    parts.array_windows().filter_map(pair).collect()
}

fn only_placeholder(text: String) -> Option<String> {
    let template = Template { text };
    let (name, span) = template.names().next()?;
    (span.len() == template.text.len()).then(|| name.into())
}

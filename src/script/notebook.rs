//! Reads a notebook's code cells, and sets its parameters as papermill does. The probe's
//! `notebook/` runs them as one script.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use encoding_rs::UTF_8;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

/// These would hide the cell's code from the rehearsal, and change only what is printed.
static REPORTING: LazyLock<Regex> = LazyLock::new(|| regex(r"\A(\s*)%%(time|capture)\b.*"));
/// The environment is the user's to set up, and a trial draws nothing.
static LEFT_OUT: LazyLock<Regex> = LazyLock::new(|| {
    let installers = r"((python3?|\{sys\.executable\}) +-m +|uv +)?pip3?|conda|mamba|apt(-get)?";
    let names = format!("matplotlib|tensorboard|load_ext +tensorboard|autoreload|{installers}");
    let rest = r"$|\\\n(.*\\\n)*.*|[^\w\n-](.*\\\n)*.*";
    regex(&format!(r"(?m)^([ \t]*)[!%] *({names})({rest})"))
});
static FUTURE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^(from __future__ import [^#\n]*).*"));
static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"^[\p{XID_Start}_]\p{XID_Continue}*$"));
static WHOLE_NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r"^[+-]?[0-9]+$"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    metadata: serde_json::Value,
    cells: Vec<StoredCell>,
}

#[derive(Deserialize)]
struct StoredCell {
    cell_type: String,
    source: Source,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Source {
    Whole(String),
    Lines(Vec<String>),
}

#[derive(Default, Deserialize)]
struct Metadata {
    #[serde(default)]
    tags: Vec<String>,
}

#[derive(Serialize)]
pub struct Cell {
    /// Its position among all the notebook's cells, from 1.
    number: usize,
    place: String,
    source: String,
    /// For a source that is not Python. Each line stays where it was.
    with_fewer_magics: String,
    #[serde(skip)]
    tags: Vec<String>,
}

pub struct Notebook<'a> {
    /// As the command spells it.
    path: &'a str,
    cells: Vec<Cell>,
}

impl<'a> Notebook<'a> {
    pub fn read(directory: &Path, path: &'a str) -> Result<Self, String> {
        let bytes = fs::read(directory.join(path));
        let bytes = bytes.map_err(|error| format!("cannot read {path}: {error}"))?;
        Self::parse(path, &UTF_8.decode(&bytes).0)
    }

    fn parse(path: &'a str, text: &str) -> Result<Self, String> {
        let document: Document = serde_json::from_str(text).map_err(|cause| {
            format!("{path} is not a notebook of format 4 ({cause}); save it again from Jupyter")
        })?;
        let language = document.metadata["kernelspec"]["language"].as_str();
        if let Some(other) = language.filter(|it| !it.eq_ignore_ascii_case("python")) {
            return Err(format!(
                "{path} is written in {other}, and only Python can be measured"
            ));
        }
        let code = (1..).zip(document.cells);
        let code = code.filter(|(_, cell)| cell.cell_type == "code");
        let cells = code.map(|(number, cell)| {
            let source = match cell.source {
                Source::Whole(source) => source,
                Source::Lines(lines) => lines.concat(),
            };
            let source = source.replace("\r\n", "\n").replace('\r', "\n");
            Cell::new(path, number, source, cell.metadata.tags)
        });
        let cells = cells.collect();
        Ok(Self { path, cells })
    }

    pub fn into_parameters_cell(mut self) -> Result<Cell, String> {
        Ok(self.cells.swap_remove(self.parameters_position()?))
    }

    /// Those to run, given `-p NAME VALUE` arguments.
    pub fn into_cells(mut self, arguments: &[String]) -> Result<Vec<Cell>, String> {
        if !arguments.is_empty() {
            let lines: Result<Vec<_>, _> = arguments.chunks(3).map(assignment).collect();
            let source = lines?.join("\n");
            self.cells.retain(|it| !it.has_tag("injected-parameters"));
            let tagged = self.parameters_position()?;
            let injected = Cell::new(self.path, self.cells[tagged].number, source, Vec::new());
            self.cells.insert(tagged + 1, injected);
        }
        // Any cell may have these, but only the top of a script.
        let mut futures = Vec::new();
        for cell in &mut self.cells {
            futures.extend(
                FUTURE
                    .captures_iter(&cell.source)
                    .map(|it| it[1].to_owned()),
            );
            let source = FUTURE.replace_all(&cell.source, "").into();
            *cell = Cell::new(self.path, cell.number, source, Vec::new());
        }
        let top = Cell::new(self.path, 0, futures.join("\n"), Vec::new());
        self.cells.insert(0, top);
        Ok(self.cells)
    }

    fn parameters_position(&self) -> Result<usize, String> {
        let tagged = self.cells.iter().position(|it| it.has_tag("parameters"));
        let advice = "set them in a cell of their own, and tag that `parameters`";
        tagged.ok_or_else(|| format!("{} has no parameters; {advice}", self.path))
    }
}

impl Cell {
    fn new(path: &str, number: usize, source: String, tags: Vec<String>) -> Self {
        let pass = |it: &Captures| {
            let lines = "\n".repeat(it[0].matches('\n').count());
            format!("{}pass{lines}", &it[1])
        };
        let unreported = REPORTING.replace(&source, "$1");
        Self {
            number,
            place: format!("{path} cell {number}"),
            with_fewer_magics: LEFT_OUT.replace_all(&unreported, pass).into(),
            source,
            tags,
        }
    }

    fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|it| it == tag)
    }
}

fn assignment(words: &[String]) -> Result<String, String> {
    match words {
        [flag, name, value] if matches!(&**flag, "-p" | "--parameters") && NAME.is_match(name) => {
            Ok(format!("{name} = {}", python_for(value)))
        }
        _ => Err(format!(
            "a notebook takes only `-p NAME VALUE`, and not `{}`",
            words.join(" ")
        )),
    }
}

/// Spaces write their booleans in lower case, which papermill would take for text.
fn python_for(word: &str) -> String {
    let is_digit = |it: char| it.is_ascii_digit();
    let groups = Vec::from_iter(word.trim().split('_'));
    let joins_digits = |[a, b]: &[&str; 2]| a.ends_with(is_digit) && b.starts_with(is_digit);
    let number = (groups.array_windows().all(joins_digits)).then(|| groups.concat());
    match (word, number) {
        ("True" | "true", _) => "True".into(),
        ("False" | "false", _) => "False".into(),
        ("None", _) => "None".into(),
        (_, Some(number)) if WHOLE_NUMBER.is_match(&number) => format!("int('{number}')"),
        (_, Some(number)) if number.parse::<f64>().is_ok() => format!("float('{number}')"),
        // Python reads JSON's strings.
        _ => serde_json::Value::from(word).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn parameters_follow_their_cell_and_replace_those_of_an_earlier_run() {
        let cell = |source, tag| json!({"cell_type": "code", "source": source, "metadata": {"tags": [tag]}});
        let cells = [
            cell("size = 1", "parameters"),
            cell("size = 2", "injected-parameters"),
            cell("from __future__ import annotations # new\r\ntrain()", ""),
        ];
        let notebook = Notebook::parse("a.ipynb", &json!({ "cells": cells }).to_string()).unwrap();
        let cells = notebook.into_cells(&["-p", "size", "3"].map(String::from));
        let cells = Vec::from_iter(cells.unwrap().into_iter().map(|it| it.source));
        let future = "from __future__ import annotations ";
        assert_eq!(cells, [future, "size = 1", "size = int('3')", "\ntrain()"]);
    }

    #[test]
    fn a_parameter_has_the_type_that_papermill_would_give_it() {
        for (word, python) in [
            ("false", "False"),
            ("-1_000", "int('-1000')"),
            ("3e-4", "float('3e-4')"),
            ("1_", "\"1_\""),
            ("it's \"so\"", r#""it's \"so\"""#),
        ] {
            assert_eq!(python_for(word), python);
        }
    }

    #[test]
    fn magics_that_install_draw_or_report_are_left_out() {
        for (source, expected) in [
            ("%%time\n%matplotlib inline\nx", "\npass\nx"),
            ("if a:\n  !pip install \\\n  b\nx", "if a:\n  pass\n\nx"),
            ("!pip-compile\n!pipx run a", "!pip-compile\n!pipx run a"),
        ] {
            let cell = Cell::new("a.ipynb", 1, source.into(), Vec::new());
            assert_eq!(cell.with_fewer_magics, expected);
        }
    }
}

//! Writes a recommendation as a space in which every knob is fixed.

use std::path::{Component, Path, PathBuf};

use toml::{Table, Value as Toml};

use super::command::{Argument, FileTemplate};
use super::document::scalar_to_toml;
use super::template::Template;
use super::{Command, Config, Expression, FORMAT, KnobKind, Probe, Space, Subject, Value};
use crate::gpu::size::{CardSize, exact};

impl Space {
    /// A file for the folder `saved_in` that runs exactly `config`, with `result`
    /// as the record of how it was obtained.
    pub fn render_fixed(
        &self,
        config: &Config,
        size: &CardSize,
        host_mem: Option<u64>,
        saved_in: &Path,
        result: &Table,
    ) -> Table {
        let mut file = Table::new();
        file.insert("format".into(), FORMAT.into());
        match &self.subject {
            Subject::Workload(name) => put(&mut file, "workload", Some(*name)),
            Subject::Command(command) => {
                file.extend(command.to_toml());
                let directory = relative_path(&command.directory, saved_in);
                put(
                    &mut file,
                    "directory",
                    Some(directory.display().to_string()),
                );
            }
        }
        let texts = |expressions: &[Expression]| {
            unless_empty(expressions.iter().map(|each| each.text.clone()).collect())
        };
        put(&mut file, "gpu_mem", Some(vec![size.label.as_str()]));
        put(&mut file, "host_mem", host_mem.map(exact));
        put(
            &mut file,
            "target_batch_size",
            self.target_batch_size.map(|batch| batch as i64),
        );
        put(&mut file, "maximize", texts(&self.objective));
        put(&mut file, "require", texts(&self.require));
        let knobs = config
            .0
            .iter()
            .map(|(name, value)| (name.clone(), self.knob_to_toml(name, value)));
        put(&mut file, "space", Some(knobs.collect::<Table>()));
        put(&mut file, "result", Some(result.clone()));
        file
    }

    fn knob_to_toml(&self, name: &str, value: &Value) -> Toml {
        let mut knobs = self.schema.iter().flat_map(|schema| &schema.knobs);
        match value {
            &Value::Int(bytes)
                if knobs.any(|knob| knob.name == name && knob.kind == KnobKind::Size) =>
            {
                exact(bytes as u64).into()
            }
            other => scalar_to_toml(other),
        }
    }
}

impl Command {
    /// Everything in the space that decides what a configuration runs.
    pub fn recipe(&self) -> String {
        let mut recipe = self.to_toml();
        let contents = self.templates.iter().map(|file| file.content.text.as_str());
        recipe.insert("contents".into(), contents.collect::<Vec<_>>().into());
        recipe.to_string()
    }

    /// The keys that describe the command, but for its directory.
    pub(super) fn to_toml(&self) -> Table {
        let shown = |path: &Path| path.display().to_string();
        let probe = match self.probe {
            Probe::Auto => None,
            Probe::Pytorch => Some("pytorch"),
            Probe::None => Some("none"),
        };
        let env: Table = self
            .env
            .iter()
            .map(|(name, value)| (name.clone(), value.text.as_str().into()))
            .collect();
        let templates: Table = self
            .templates
            .iter()
            .map(|file| (file.name.clone(), template_to_toml(file)))
            .collect();

        let mut table = Table::new();
        put(
            &mut table,
            "command",
            unless_empty(self.arguments.iter().map(argument_to_toml).collect()),
        );
        put(&mut table, "probe", probe);
        put(&mut table, "isolate", self.isolate);
        put(
            &mut table,
            "inputs",
            unless_empty(self.inputs.iter().map(|path| shown(path)).collect()),
        );
        put(&mut table, "env", (!env.is_empty()).then_some(env));
        put(
            &mut table,
            "templates",
            (!templates.is_empty()).then_some(templates),
        );
        table
    }
}

fn template_to_toml(file: &FileTemplate) -> Toml {
    let path = file.path.display().to_string();
    if file.keys.is_empty() {
        return path.into();
    }
    let keys = file.keys.iter();
    let keys = keys.map(|(key, value)| (key.clone(), value.text.as_str().into()));
    let mut table = Table::new();
    put(&mut table, "file", Some(path));
    put(&mut table, "keys", Some(keys.collect::<Table>()));
    table.into()
}

fn argument_to_toml(argument: &Argument) -> Toml {
    let texts = |branch: &[Template]| {
        branch
            .iter()
            .map(|each| each.text.clone())
            .collect::<Vec<_>>()
    };
    match argument {
        Argument::Always(template) => template.text.as_str().into(),
        Argument::Either {
            condition,
            then,
            otherwise,
        } => {
            let mut table = Table::new();
            put(&mut table, "if", Some(condition.text.as_str()));
            put(&mut table, "then", Some(texts(then)));
            put(&mut table, "else", unless_empty(texts(otherwise)));
            table.into()
        }
    }
}

fn put(table: &mut Table, key: &str, value: Option<impl Into<Toml>>) {
    table.extend(value.map(|value| (key.to_owned(), value.into())));
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

/// The way from `folder` to `target`, so that a committed result works in any clone.
pub(crate) fn relative_path(target: &Path, folder: &Path) -> PathBuf {
    let Ok(folder) = folder
        .canonicalize()
        .or_else(|_| std::path::absolute(folder))
    else {
        return target.into();
    };
    let shared = target
        .components()
        .zip(folder.components())
        .take_while(|(a, b)| a == b)
        .count();
    let up = folder
        .components()
        .skip(shared)
        .map(|_| Component::ParentDir);
    let way: PathBuf = up.chain(target.components().skip(shared)).collect();
    if way.is_empty() { ".".into() } else { way }
}

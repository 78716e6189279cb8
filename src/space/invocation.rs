//! What a command becomes for one configuration.

use std::path::{Path, PathBuf};

use super::command::{Argument, FileTemplate, Spot};
use super::names::fold;
use super::{Command, Config, Secrets, Space, SpaceError, Subject, Value};

/// A command with one configuration filled in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Invocation {
    /// The program, then its arguments.
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Paths and contents to write before the program starts.
    pub files: Vec<(PathBuf, String)>,
}

pub(crate) fn is_notebook(word: &str) -> bool {
    word.ends_with(".ipynb")
}

impl Invocation {
    /// As a trial runs it. Fails with the name of a variable that it needs and that is not set.
    pub fn with_secrets(mut self, secrets: &Secrets, config: &Config) -> Result<Self, String> {
        for word in &mut self.argv {
            *word = secrets.restore(word)?;
        }
        // Only a knob's: any other `{env:NAME}` in a file is its script's to fill in.
        for value in config.0.values().map(Value::to_string) {
            let restored = secrets.restore(&value)?;
            for (_, contents) in self.files.iter_mut().filter(|_| restored != value) {
                *contents = contents.replace(&value, &restored);
            }
        }
        let mut env = Vec::new();
        for (name, value) in self.env {
            match secrets.restore(&value) {
                Ok(value) => env.push((name, value)),
                // It only passes a variable on, and most trials do without their trackers' keys.
                Err(unset) if unset == name => {}
                Err(unset) => return Err(unset),
            }
        }
        Ok(Self { env, ..self })
    }

    /// Where the notebook stands, if it is the program or the script of a Python.
    pub fn notebook_position(&self) -> Option<usize> {
        let program = Path::new(&self.argv[0]).file_name().unwrap_or_default();
        let position = usize::from(program.to_string_lossy().starts_with("python"));
        let is_at = |at: &usize| self.argv.get(*at).is_some_and(|word| is_notebook(word));
        [0, position].into_iter().find(is_at)
    }
}

impl FileTemplate {
    /// That of an ordinary config file, from which a script may find others beside it.
    pub fn own_path(&self, command: &Command) -> Option<&Path> {
        let sharing = command.templates.iter().filter(|it| it.path == self.path);
        (!self.keys.is_empty() && sharing.count() == 1).then_some(&self.path)
    }

    /// Each value that `config` changes in such a file, with its new text.
    pub fn edits(&self, config: &Config) -> Vec<(&Spot, String)> {
        let new = |key: usize| self.keys[key].1.fill(&knob_texts(config));
        let edits = self.places.iter().map(|(key, spot)| (spot, new(*key)));
        edits.filter(|(spot, new)| spot.value != *new).collect()
    }

    pub fn copy_in(&self, folder: &Path) -> PathBuf {
        folder.join(self.rendered_name())
    }

    /// Keeps the extension, by which programs choose a parser.
    fn rendered_name(&self) -> String {
        let path = match self
            .path
            .extension()
            .and_then(|extension| extension.to_str())
        {
            Some("in" | "tmpl" | "template") => self.path.with_extension(""),
            _ => self.path.clone(),
        };
        match path.extension() {
            Some(extension) => format!("{}.{}", self.name, extension.display()),
            None => self.name.clone(),
        }
    }
}

fn knob_texts(config: &Config) -> Vec<(String, String)> {
    let knobs = config.0.iter();
    knobs
        .map(|(name, value)| (fold(name), value.to_string()))
        .collect()
}

impl Space {
    /// What to run for `config`, with rendered files under `files_dir`. `None` for a workload.
    pub fn invocation(
        &self,
        config: &Config,
        files_dir: &Path,
    ) -> Result<Option<Invocation>, SpaceError> {
        self.invocation_placing(config, |file| file.copy_in(files_dir))
    }

    /// The same, with each rendered file at the `path` that is given for it.
    pub fn invocation_placing(
        &self,
        config: &Config,
        path: impl Fn(&FileTemplate) -> PathBuf,
    ) -> Result<Option<Invocation>, SpaceError> {
        let Subject::Command(command) = &self.subject else {
            return Ok(None);
        };
        let paths = command
            .templates
            .iter()
            .map(|file| (fold(&file.name), path(file).display().to_string()));
        let values: Vec<_> = knob_texts(config).into_iter().chain(paths).collect();

        let numbers = self.numbers(config);
        let mut argv = Vec::new();
        for argument in &command.arguments {
            let chosen = match argument {
                Argument::Always(template) => std::slice::from_ref(template),
                Argument::Either {
                    condition,
                    then,
                    otherwise,
                } => {
                    if condition.evaluate(&numbers, &self.axes)? == 0.0 {
                        otherwise
                    } else {
                        then
                    }
                }
            };
            argv.extend(chosen.iter().map(|template| template.fill(&values)));
        }
        Ok(Some(Invocation {
            argv,
            env: command
                .env
                .iter()
                .map(|(name, value)| (name.clone(), value.fill(&values)))
                .collect(),
            files: command
                .templates
                .iter()
                .map(|file| (path(file), file.content.fill(&values)))
                .collect(),
        }))
    }
}

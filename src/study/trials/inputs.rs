//! Ties a command's trials to what they read, so that none outlives a change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::Trials;
use crate::record::{Input, Reads};
use crate::script::{Guesses, Launch, Stamper, Stamps, is_environment};
use crate::space::{Command, Config, Probe, Space, Subject};
use crate::store::{self, Trial};
use crate::study::{Error, Found};

pub struct Inputs<'a> {
    space: &'a Space,
    command: &'a Command,
    /// The journals' folders, in which the lists are. The first takes this run's.
    folders: Vec<PathBuf>,
    stamper: Stamper,
    guesses: Guesses,
    /// Whether each stored list held when the study began.
    lists: HashMap<String, bool>,
    digests: HashMap<Input, String>,
}

impl<'a> Inputs<'a> {
    /// `None` for a workload, which is part of the build.
    pub fn new(space: &'a Space, folders: &[PathBuf]) -> Result<Option<Self>, Error> {
        let Subject::Command(command) = &space.subject else {
            return Ok(None);
        };
        let mut guesses = Guesses::default();
        let usual = Launch::new(space, &space.default_config())?;
        if let Some(usual) = usual.filter(|_| command.probe == Probe::None) {
            guesses.look_around(&usual);
        }
        Ok(Some(Self {
            space,
            command,
            folders: folders.into(),
            stamper: stamper(command, &folders[0]),
            guesses,
            lists: HashMap::new(),
            digests: HashMap::new(),
        }))
    }

    /// Whether everything that an earlier run's trial read is as it was.
    pub fn still_hold(&mut self, trial: &Trial) -> bool {
        !trial.inputs.is_empty() && trial.inputs.iter().all(|name| self.holds(name))
    }

    fn holds(&mut self, name: &str) -> bool {
        let is_same = |(input, digest): (Input, String)| {
            let now = self.digests.entry(input);
            *now.or_insert_with_key(|input| self.stamper.digest(input)) == digest
        };
        *self.lists.entry(name.into()).or_insert_with(|| {
            read(&self.folders, name).is_some_and(|list| list.into_iter().all(is_same))
        })
    }

    /// What a trial read, as it found it.
    pub fn stamp(&mut self, config: &Config, mut reads: Reads) -> Result<Stamps, Error> {
        let launch = Launch::new(self.space, config)?.expect("it has a command");
        let mut inputs = self.guesses.complete(&launch, reads.inputs.take());
        // A script that walks its project comes by the results, which each trial changes.
        let results = (self.folders[0].canonicalize()).unwrap_or(self.folders[0].clone());
        let is_a_result = |path: &Path| self.command.directory.join(path).starts_with(&results);
        inputs.retain(|input| !input.path().is_some_and(is_a_result));
        Ok(self.stamper.of_trial(inputs, &reads))
    }

    /// Something in these lists that is no longer as their trials found it.
    fn first_change(&self, lists: &BTreeSet<String>) -> Option<Input> {
        let mut stamper = stamper(self.command, &self.folders[0]);
        let mut inputs = self.contents(lists).into_iter();
        let changed = inputs.find(|(input, was)| store::is_outdated(&mut stamper, input, was));
        changed.map(|(input, _)| input)
    }

    /// The project's own files in these lists, in a form that holds in any clone.
    fn portable(&self, lists: &BTreeSet<String>) -> BTreeMap<String, String> {
        let directory = &self.command.directory;
        let is_repository = |folder: &&Path| folder.join(".git").exists();
        let project = directory.ancestors().find(is_repository);
        let project = project.unwrap_or(directory);
        let portable = |(input, digest): (Input, String)| {
            let Input::File(path) = input else {
                return None;
            };
            let whole = directory.join(&path);
            let folder = whole.parent()?.canonicalize().ok()?;
            if !folder.starts_with(project) || folder.ancestors().any(is_environment) {
                return None;
            }
            let path = match path.is_relative() {
                true => path,
                false => store::relative_path(directory, &path),
            };
            let is_file = !digest.is_empty() && !Stamper::is_absent(&digest);
            is_file.then(|| {
                (
                    path.display().to_string(),
                    Stamper::portable(&digest).into(),
                )
            })
        };
        self.contents(lists)
            .into_iter()
            .filter_map(portable)
            .collect()
    }

    fn contents(&self, lists: &BTreeSet<String>) -> BTreeSet<(Input, String)> {
        let lists = lists.iter().filter_map(|name| read(&self.folders, name));
        lists.flatten().collect()
    }
}

impl Trials<'_> {
    /// Gives each answer its inputs. If they changed under the search, the answers are born stale.
    /// Returns the lists of all that stands behind them, unless this is a workload.
    pub fn attach_inputs(&self, found: &mut [Found]) -> Option<BTreeSet<String>> {
        let (inputs, all) = (self.inputs.as_ref()?, self.lists_read(|_| true));
        let change = inputs.first_change(&all);
        if let Some(input) = &change {
            let warning = format!("{input} changed during the search; run it again");
            self.context.observer.warn(&warning);
        }
        for found in found.iter_mut().filter(|found| found.is_settled()) {
            let answer = &mut found.recommendation;
            let smallest = answer.smallest.as_ref().map(|smallest| &smallest.config);
            let shown = answer.config.as_ref().or(smallest);
            let own = self.lists_read(|trial| {
                Some(&trial.config) == shown && trial.budget_bytes == answer.budget_bytes
            });
            answer.inputs = inputs.portable(&own);
            answer.stale = change.is_some();
            answer.proven &= change.is_none();
        }
        Some(all)
    }

    fn lists_read(&self, is_chosen: impl Fn(&Trial) -> bool) -> BTreeSet<String> {
        let chosen = self.of_setups(|_| true).filter(|(_, it)| is_chosen(it));
        chosen.flat_map(|(_, trial)| trial.inputs.clone()).collect()
    }
}

fn read(folders: &[PathBuf], name: &str) -> Option<Vec<(Input, String)>> {
    folders.iter().find_map(|it| store::inputs::list(it, name))
}

fn stamper(command: &Command, folder: &Path) -> Stamper {
    Stamper::new(&command.directory, folder.parent())
}

/// Refuses a space whose `inputs` name something that is not there.
pub fn check_declared(space: &Space) -> Result<(), Error> {
    if let Subject::Command(command) = &space.subject {
        for input in &command.inputs {
            if let Err(error) = command.directory.join(input).metadata() {
                let why = format!("cannot read the input {}: {error}", input.display());
                return Err(space.error(&why, "correct `command` or `inputs`").into());
            }
        }
    }
    Ok(())
}

//! `trials.jsonl`: every trial that ended, from which the other files derive.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::append_log::{self, Version};
use super::files::FileError;
use crate::record::{Device, TrialResult};
use crate::script::Stamps;
use crate::space::Config;

pub(super) const FILE_NAME: &str = "trials.jsonl";

/// Where a run finds earlier trials, and keeps its own.
pub trait Journal {
    /// Those that hold its trials' lists of inputs. New ones go in the first.
    fn folders(&self) -> &[PathBuf];
    /// Where the logs of running trials can be read.
    fn live_logs(&self) -> PathBuf;
    /// Of every build, oldest first.
    fn trials(&self) -> &[Trial];
    fn log_of(&self, trial: &Trial) -> Option<PathBuf>;
    /// Appends a trial, with what it read and its log.
    fn record(
        &mut self,
        trial: Trial,
        stamps: Option<Stamps>,
        log: Option<&str>,
    ) -> Result<(), FileError>;
}

/// One line of the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub format: Version,
    pub at: Timestamp,
    pub setup: Setup,
    /// The start of the sweep or `--fresh` search that ran it. Such a run supersedes all earlier
    /// trials of its setup, which it might contradict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub afresh: Option<Timestamp>,
    pub config: Config,
    pub budget_bytes: u64,
    pub result: TrialResult,
    /// The lists in `inputs/` of what a command read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// Its log, relative to the journal's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
}

/// All that decides a trial's result apart from its configuration and budget. A trial is reused
/// only under an equal setup, and while its inputs are unchanged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// A hash of the executable.
    pub build: String,
    /// The workload's name, or a hash of the command as its space gives it.
    pub subject: String,
    pub device: Device,
    /// What the device was: the models of the local cards, the launcher that found one, or the
    /// phantom's compute capability.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_limit_bytes: Option<u64>,
    /// The work that it could do, if it was a rehearsal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Duration>,
    /// The script loaded its models from their configs alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_weights: bool,
}

/// The trials of a space's results folder, of every build, oldest first. A clone has none.
pub fn trials(folder: &Path) -> Result<Vec<Trial>, FileError> {
    append_log::read(&folder.join(FILE_NAME))
}

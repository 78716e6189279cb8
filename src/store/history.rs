//! `sweeps.jsonl`: what each sweep found, when, and with which versions and hardware.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::append_log::{self, AppendLog, Version};
use super::files::FileError;
use crate::record::json::{Best, Comparison};

pub const FILE_NAME: &str = "sweeps.jsonl";

#[derive(Clone, Debug, Serialize)]
pub struct Sweep {
    /// Also identifies the sweep.
    pub started: Timestamp,
    /// `None` while it can still be resumed.
    pub finished: Option<Timestamp>,
    pub circumstances: Circumstances,
    pub spaces: Vec<SweptSpace>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Circumstances {
    /// The folders and files that it was given.
    pub paths: Vec<String>,
    pub version: String,
    pub build: String,
    /// Whether the build has the `tch` feature.
    pub libtorch: bool,
    pub host: String,
    pub system: String,
    pub cores: usize,
    pub cards: Vec<String>,
    /// The version of the NVIDIA driver.
    pub driver: Option<String>,
    pub launcher: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweptSpace {
    /// The name of its results folder.
    pub name: String,
    /// The space file, as the sweep was given it.
    #[serde(default)]
    pub file: String,
    pub sizes: Vec<SweptSize>,
    /// Why it has no sizes.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweptSize {
    #[serde(flatten)]
    pub best: Best,
    /// With the previous sweep.
    pub comparison: Option<Comparison>,
    /// With the accepted baseline, if the previous sweep was already behind that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
    /// An earlier sweep failed for the baseline's regression, and it has not grown since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reported: bool,
}

impl SweptSize {
    /// What is news tonight.
    pub fn regression(&self) -> Option<String> {
        let since_last = self
            .comparison
            .as_ref()
            .and_then(|it| it.regression.clone());
        since_last.or(self.since_baseline().filter(|_| !self.is_reported))
    }

    /// An earlier regression that is neither fixed nor accepted.
    pub fn standing(&self) -> Option<String> {
        self.since_baseline()
            .filter(|_| self.regression().is_none())
    }

    fn since_baseline(&self) -> Option<String> {
        let what = self.baseline.as_ref()?.regression.as_ref()?;
        Some(format!("since the accepted baseline, {what}"))
    }
}

#[derive(Serialize, Deserialize)]
struct Line {
    format: Version,
    sweep: Timestamp,
    #[serde(flatten)]
    event: Event,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Started(Circumstances),
    Searched(SweptSpace),
    Finished(Timestamp),
}

/// The sweeps into the folder `out`, oldest first.
pub fn sweeps(out: &Path) -> Result<Vec<Sweep>, FileError> {
    Ok(replay(append_log::read(&out.join(FILE_NAME))?))
}

/// The history, locked so that sweeps into one folder take turns.
pub struct History {
    append_log: AppendLog,
    pub sweeps: Vec<Sweep>,
    pub damage: Option<String>,
}

impl History {
    pub fn lock(out: &Path, wait: &mut dyn FnMut(&Path) -> bool) -> Result<Self, FileError> {
        fs::create_dir_all(out).map_err(FileError::on("create", out))?;
        let path = out.join(FILE_NAME);
        if !super::ownership::is_free_for_records(&path) {
            return Err(FileError::Foreign { path });
        }
        let mut append_log = AppendLog::lock(&path, wait)?;
        let contents = append_log.recover()?;
        Ok(Self {
            append_log,
            sweeps: replay(contents.records),
            damage: contents.damage,
        })
    }

    pub fn record(&mut self, sweep: Timestamp, event: Event) -> Result<(), FileError> {
        let format = Version;
        let line = Line {
            format,
            sweep,
            event,
        };
        self.append_log.append(&line)?;
        apply(&mut self.sweeps, line);
        self.append_log.sync()
    }
}

fn replay(lines: Vec<Line>) -> Vec<Sweep> {
    let mut sweeps = Vec::new();
    lines.into_iter().for_each(|line| apply(&mut sweeps, line));
    sweeps
}

fn apply(sweeps: &mut Vec<Sweep>, line: Line) {
    let sweep = sweeps
        .iter_mut()
        .rev()
        .find(|sweep| sweep.started == line.sweep);
    match (line.event, sweep) {
        (Event::Started(circumstances), _) => sweeps.push(Sweep {
            started: line.sweep,
            finished: None,
            circumstances,
            spaces: Vec::new(),
        }),
        (Event::Searched(space), Some(sweep)) => {
            // A resumed sweep goes through its spaces again.
            sweep.spaces.retain(|earlier| earlier.name != space.name);
            sweep.spaces.push(space);
        }
        (Event::Finished(at), Some(sweep)) => sweep.finished = Some(at),
        (_, None) => {}
    }
}

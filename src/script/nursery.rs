//! A nursery: a Python process that has imported a script's libraries, and forks for its trials.
//! `python/autotune_probe/nursery/` is the other side.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::sandbox::Enclosure;

/// In its scratch folder, once it is ready.
pub(super) const SOCKET: &str = "nursery.socket";

/// What a cold trial learnt about how to start one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub(super) python: String,
    /// Only the probe reads these.
    pub(super) steps: String,
}

/// One that is running. It serves one trial at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nursery {
    pub process: i32,
    /// Its trials use it too, because libraries note such paths as they are imported.
    pub(super) scratch: PathBuf,
    pub(super) enclosure: Option<Enclosure>,
    /// Its trials have read whatever it has since then.
    pub(super) began: Timestamp,
    /// The modules that its first trial asked for. A trial that does not ask for one of them has it
    /// all the same, and a cold one would not.
    pub expects: BTreeSet<String>,
}

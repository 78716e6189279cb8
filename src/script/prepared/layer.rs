//! One stored set of prepared data, with the trials that it may serve.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::contents::Contents;
use super::snapshot::{FILES, Snapshot};
use crate::record::Input;
use crate::script::inputs::Uses;
use crate::script::sandbox::Layout;
use crate::script::scratch;
use crate::space::{Config, Value};

const TERMS: &str = "terms.json";
const CONTENTS: &str = "contents.json";
/// Each trial that uses the layer shares a lock on this. Its date is that of the last use.
const LOCK: &str = "in-use";

#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub made: Timestamp,
    /// Those of the trials that wrote this same data.
    pub configs: Vec<Config>,
    /// Where those trials met their first made-up value. One that starts from this data and meets
    /// its own elsewhere has been led another way by it.
    pub places: BTreeSet<String>,
    /// What they read on the way, with its digests.
    pub inputs: BTreeSet<(Input, String)>,
    /// A trial went wrong with this data, and not without it.
    pub has_failed: bool,
    pub layout: Layout,
    pub left_out: BTreeSet<PathBuf>,
    pub bytes: u64,
}

impl Terms {
    /// Whether each knob has a value that those trials had, or a number between two of theirs.
    pub fn covers(&self, config: &Config) -> bool {
        let is_covered = |(knob, value): (&String, &Value)| {
            let mut seen = self.configs.iter().filter_map(|it| it.0.get(knob));
            let numbers = Vec::from_iter(seen.clone().filter_map(Value::as_number));
            let is_between = |number| {
                numbers.iter().any(|it| *it < number) && numbers.iter().any(|it| *it > number)
            };
            seen.any(|it| it == value) || value.as_number().is_some_and(is_between)
        };
        config.0.iter().all(is_covered)
    }

    /// Whether a trial that started from this data wanted something that was left out of it as
    /// mere output, and did not make its own.
    pub fn was_found_lacking(&self, uses: &Uses) -> bool {
        self.left_out
            .iter()
            .any(|path| uses.has_sought_in_vain(path))
    }
}

pub struct Layer {
    folder: PathBuf,
    pub terms: Terms,
    lock: File,
}

impl Layer {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let lock = lock_of(folder)?;
        lock.try_lock_shared()?;
        let mut terms: Terms = read(&folder.join(TERMS))?;
        terms.layout.files = folder.join(FILES);
        let folder = folder.into();
        Ok(Self {
            folder,
            terms,
            lock,
        })
    }

    pub(super) fn create(
        shelf: &Path,
        snapshot: &Snapshot,
        contents: &Contents,
        mut terms: Terms,
    ) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("layer-")
            .tempdir_in(shelf)?;
        let lock = lock_of(folder.path())?;
        lock.try_lock_shared()?;
        terms.layout = Layout {
            removed: contents.removed.clone(),
            roots: contents.roots().cloned().collect(),
            files: folder.path().join(FILES),
        };
        terms.bytes = contents.bytes();
        terms.left_out.extend(contents.left_out.clone());
        snapshot.store(contents, &terms.layout.files)?;
        write(&folder.path().join(CONTENTS), contents)?;
        write(&folder.path().join(TERMS), &terms)?;
        let folder = folder.keep();
        Ok(Self {
            folder,
            terms,
            lock,
        })
    }

    pub(super) fn contents(&self) -> io::Result<Contents> {
        read(&self.folder.join(CONTENTS))
    }

    pub(super) fn save(&self) -> io::Result<()> {
        write(&self.folder.join(TERMS), &self.terms)
    }

    pub(super) fn note_use(&self) {
        let _ = self.lock.set_modified(SystemTime::now());
    }

    pub(super) fn last_use(&self) -> Option<SystemTime> {
        self.lock.metadata().ok()?.modified().ok()
    }

    /// No trial takes it up from now on. Its files go once none is using it.
    pub(super) fn retire(self) {
        let _ = fs::remove_file(self.folder.join(TERMS));
        self.remove_if_unused();
    }

    pub(super) fn remove_if_unused(self) -> bool {
        remove_if_unused(&self.into_folder())
    }

    /// Gives up its lock.
    pub(super) fn into_folder(self) -> PathBuf {
        self.folder
    }
}

pub(super) fn remove_if_unused(folder: &Path) -> bool {
    let lock = lock_of(folder).ok().filter(|it| it.try_lock().is_ok());
    if lock.is_some() {
        // First, so that a removal that is cut short leaves no layer with parts missing.
        let _ = fs::remove_file(folder.join(TERMS));
        scratch::remove(folder);
    }
    lock.is_some()
}

fn lock_of(folder: &Path) -> io::Result<File> {
    let mut options = File::options();
    (options.read(true).append(true).create(true)).open(folder.join(LOCK))
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.with_file_name(""))?;
    draft.write_all(&serde_json::to_vec(value)?)?;
    draft.persist(path)?;
    Ok(())
}

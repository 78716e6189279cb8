//! Keeps the cache under its limit.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::layer::{self, Layer};
use crate::script::cache::{self, Compiled};
use crate::script::scratch;

/// Its date says when the cache was last trimmed.
const TRIMMED: &str = "trimmed";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// What `autotune clean` did.
pub struct Cleaned {
    pub folder: PathBuf,
    pub freed_bytes: u64,
    /// Running trials are using these.
    pub left_bytes: u64,
}

pub fn clean() -> std::io::Result<Cleaned> {
    let (root, compiled) = (cache::part(cache::PREPARED)?, Compiled::new()?);
    let parts = [&compiled.folders()[..], &[&root]].concat();
    let bytes = || parts.iter().map(|part| cache::bytes_in(part)).sum::<u64>();
    let before = bytes();
    scratch::remove_abandoned();
    trim(&root, 0);
    let left_bytes = bytes();
    Ok(Cleaned {
        folder: root.parent().unwrap_or(&root).into(),
        freed_bytes: before.saturating_sub(left_bytes),
        left_bytes,
    })
}

/// Compiled files grow without any layer being added.
pub(super) fn trim_daily(root: &Path, limit: u64) {
    if age(&root.join(TRIMMED)).is_none_or(|age| age > DAY) {
        trim(root, limit);
    }
}

/// Removes what was used longest ago until the rest fits.
pub(super) fn trim(root: &Path, limit: u64) {
    let _ = fs::write(root.join(TRIMMED), "");
    scratch::remove_abandoned_in(root);
    let shelves = Vec::from_iter(folders_in(root, super::SHELF));
    let mut layers = Vec::from_iter(shelves.iter().flat_map(|shelf| layers_on(shelf)));
    layers.sort_by_key(Layer::last_use);
    let compiled = Compiled::new();
    let compiled = Vec::from_iter(compiled.iter().flat_map(Compiled::folders));
    let in_layers: u64 = layers.iter().map(|layer| layer.terms.bytes).sum();
    let mut total = in_layers + compiled.iter().map(|it| cache::bytes_in(it)).sum::<u64>();
    for layer in layers {
        let bytes = layer.terms.bytes;
        if (total > limit || limit == 0) && layer.remove_if_unused() {
            total -= bytes;
        }
    }
    if total > limit {
        // The folders themselves are mounted in running trials.
        let entries = compiled.iter().flat_map(fs::read_dir).flatten().flatten();
        entries.for_each(|entry| scratch::remove(&entry.path()));
    }
    for shelf in shelves {
        let is_bare = folders_in(&shelf, "").next().is_none();
        if is_bare && age(&shelf).is_some_and(|age| age > DAY) {
            scratch::remove(&shelf);
        }
    }
}

/// Also removes those that were retired while in use.
pub(super) fn layers_on(shelf: &Path) -> Vec<Layer> {
    let open = |folder: PathBuf| {
        let layer = Layer::open(&folder);
        layer
            .inspect_err(|_| _ = layer::remove_if_unused(&folder))
            .ok()
    };
    folders_in(shelf, "").filter_map(open).collect()
}

fn folders_in(folder: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(move |it| it.file_name().to_string_lossy().starts_with(prefix));
    named.map(|entry| entry.path()).filter(|path| path.is_dir())
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

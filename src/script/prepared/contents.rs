//! What a script had prepared, as a list, and what two such lists have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Folder,
    File { digest: String, bytes: u64 },
    Link(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub removed: BTreeSet<PathBuf>,
    pub added: BTreeMap<PathBuf, Entry>,
    /// The added files that the script went on to read. They are its data, and not its output.
    pub read: BTreeSet<PathBuf>,
    /// The outermost of what was taken for output.
    pub left_out: BTreeSet<PathBuf>,
}

impl Contents {
    /// The outermost of what was added.
    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        let is_root = |path: &&PathBuf| path.parent().is_none_or(|it| !self.added.contains_key(it));
        self.added.keys().filter(is_root)
    }

    pub fn bytes(&self) -> u64 {
        let bytes = |entry: &Entry| match entry {
            Entry::File { bytes, .. } => *bytes,
            _ => 0,
        };
        self.added.values().map(bytes).sum()
    }

    /// All that two trials wrote alike, unless they differ in anything but their output.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        let all = self.added.keys().chain(other.added.keys());
        let differing = all.filter(|path| self.added.get(*path) != other.added.get(*path));
        let both = Self {
            read: &self.read | &other.read,
            ..self.clone()
        };
        (self.removed == other.removed).then(|| both.without(differing.cloned().collect()))?
    }

    /// Leaves out files that are a run's output, and each new folder that holds nothing else of
    /// use. Gives `None` if the script read one of them, since data is whole or absent.
    pub fn without(mut self, output: BTreeSet<PathBuf>) -> Option<Self> {
        if !output.is_disjoint(&self.read) {
            return None;
        }
        let is_useless = |root: &&PathBuf| {
            let mut entries = self.added.range((*root).clone()..);
            let mut inside = entries.by_ref().take_while(|(it, _)| it.starts_with(root));
            let is_empty = inside.all(|(_, entry)| *entry == Entry::Folder);
            is_empty || has_under(&output, root) && !has_under(&self.read, root)
        };
        let mut dropped = BTreeSet::from_iter(self.roots().filter(is_useless).cloned());
        dropped.extend(output);
        (self.added).retain(|path, _| !path.ancestors().any(|it| dropped.contains(it)));
        let is_outermost =
            |path: &&PathBuf| !path.ancestors().skip(1).any(|it| dropped.contains(it));
        self.left_out
            .extend(dropped.iter().filter(is_outermost).cloned());
        Some(self)
    }
}

fn has_under(paths: &BTreeSet<PathBuf>, folder: &Path) -> bool {
    let first = paths.range(folder.to_owned()..).next();
    first.is_some_and(|path| path.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is `folder/`, `file=contents`, `file=contents*` if it was read, `-removed` or
    /// `!left-out`.
    fn contents(words: &str) -> Contents {
        let mut contents = Contents::default();
        for word in words.split_whitespace() {
            if let Some(path) = word.strip_prefix('-') {
                contents.removed.insert(path.into());
            } else if let Some(path) = word.strip_prefix('!') {
                contents.left_out.insert(path.into());
            } else if let Some((path, text)) = word.split_once('=') {
                let (digest, bytes) = (text.trim_end_matches('*').into(), 1);
                contents
                    .added
                    .insert(path.into(), Entry::File { digest, bytes });
                contents
                    .read
                    .extend(text.ends_with('*').then(|| path.into()));
            } else {
                contents.added.insert(word.into(), Entry::Folder);
            }
        }
        contents
    }

    #[test]
    fn two_trials_share_their_data_and_not_their_output() {
        let data = "data/ data/a=1* data/b=1 data/empty/ done=1 -data.zip";
        let one = contents(&format!(
            "{data} run/ run/code=1 run/args=1 data/log=1 at-1=1"
        ));
        let other = contents(&format!(
            "{data} run/ run/code=1 run/args=2 data/log=2 at-2=1"
        ));
        assert_eq!(
            one.shared_with(&other),
            Some(contents(&format!("{data} !run !data/log !at-1 !at-2")))
        );
    }

    #[test]
    fn data_that_differs_is_not_shared_in_part() {
        let one = contents("data/ data/a=1* data/b=1");
        for other in [
            "data/ data/a=2 data/b=1",
            "data/ data/a=1 data/b=2*",
            "data/ data/b=1",
            "data/ data/a=1 data/b=1 data/c=1*",
            "data/ data/a=1 data/b=1 -raw",
        ] {
            assert_eq!(one.shared_with(&contents(other)), None, "{other}");
        }
    }

    #[test]
    fn new_folders_with_no_file_are_no_data() {
        let kept = contents("out/ out/logs/ outer=1").without(BTreeSet::new());
        assert_eq!(kept, Some(contents("outer=1 !out")));
    }
}

//! A copy of all that a trial had written when it met its first made-up value.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::contents::{Contents, Entry};
use crate::gpu::size::human;
use crate::script::cache;
use crate::script::inputs::Uses;
use crate::script::sandbox::{Sandbox, copy_entry, under};
use crate::script::scratch::{self, Scratch};

/// The place of a program that ended without meeting a made-up value.
pub const AT_THE_END: &str = "the end";
pub(super) const FILES: &str = "files";

pub struct Snapshot {
    /// Holds the copy, unless there was nothing to copy.
    pub(super) draft: Option<Scratch>,
    pub(super) contents: Contents,
    pub(super) place: String,
    /// They were still open for writing.
    unfinished: BTreeSet<PathBuf>,
}

impl Snapshot {
    /// `processes` are the trial's, which are waiting for this.
    pub fn take(sandbox: &Sandbox, place: &str, processes: &[Pid], limit: u64) -> io::Result<Self> {
        let (changes, view) = (sandbox.changes()?, sandbox.view()?);
        let files = changes.added.values().filter(|found| found.is_file());
        let bytes = files.map(Metadata::len).sum();
        if bytes > limit {
            let (bytes, limit) = (human(bytes), human(limit));
            let why = format!("it takes {bytes}, and AUTOTUNE_CACHE_LIMIT is {limit}");
            return Err(io::Error::other(why));
        }
        let mut snapshot = Self {
            draft: None,
            contents: Contents::default(),
            place: place.into(),
            unfinished: BTreeSet::new(),
        };
        if changes.added.is_empty() {
            return Ok(snapshot);
        }
        let draft = Scratch::new(&cache::part(cache::PREPARED)?)?;
        for (path, found) in changes.added {
            let copy = under(&draft.path().join(FILES), &path);
            copy_entry(&under(&view, &path), &copy)?;
            (snapshot.contents.added).insert(path, describe(&copy, &found)?);
        }
        let in_view = |path: PathBuf| match path.strip_prefix(&view) {
            Ok(inside) => Path::new("/").join(inside),
            Err(_) => path,
        };
        snapshot.unfinished = processes
            .iter()
            .flat_map(being_written)
            .map(in_view)
            .collect();
        (snapshot.draft, snapshot.contents.removed) = (Some(draft), changes.removed);
        Ok(snapshot)
    }

    /// Keeps what is data by the trial's `uses` of it. Gives `None` if a later trial would gain
    /// nothing, or would find something half made.
    pub fn sift(mut self, uses: &Uses) -> Option<Self> {
        let mut contents = std::mem::take(&mut self.contents);
        let mut output = std::mem::take(&mut self.unfinished);
        output.retain(|path| contents.added.contains_key(path));
        for (path, entry) in &contents.added {
            if *entry != Entry::Folder && uses.has_read(path) {
                contents.read.insert(path.clone());
            } else if self.place == AT_THE_END && uses.wrote_after_reading_back(path) {
                // Nothing else tells where such a program's preparation ended.
                output.insert(path.clone());
            }
        }
        self.contents = contents.without(output)?;
        let Contents { added, read, .. } = &self.contents;
        let is_wanted = !read.is_empty() || added.keys().any(|path| uses.has_missed(path));
        is_wanted.then_some(self)
    }

    /// The outermost of what it adds or removes.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.contents.roots().chain(&self.contents.removed)
    }

    /// Moves the copies of what is in `contents` to the new folder `files`.
    pub(super) fn store(&self, contents: &Contents, files: &Path) -> io::Result<()> {
        let draft = self.draft.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let draft = draft.path().join(FILES);
        let mut walk = walkdir::WalkDir::new(&draft).min_depth(1).into_iter();
        while let Some(entry) = walk.next().transpose()? {
            let inside = entry
                .path()
                .strip_prefix(&draft)
                .map_err(io::Error::other)?;
            let path = Path::new("/").join(inside);
            let first_under = contents.added.range(path.clone()..).next();
            if first_under.is_none_or(|(kept, _)| !kept.starts_with(&path)) {
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
                scratch::remove(entry.path());
            }
        }
        fs::rename(draft, files)
    }
}

fn describe(copy: &Path, found: &Metadata) -> io::Result<Entry> {
    if found.is_dir() {
        return Ok(Entry::Folder);
    }
    if found.is_symlink() {
        return fs::read_link(copy).map(Entry::Link);
    }
    let mut hasher = blake3::Hasher::new();
    let digest = hasher.update_reader(File::open(copy)?)?.finalize();
    Ok(Entry::File {
        digest: digest.to_hex()[..32].into(),
        bytes: found.len(),
    })
}

fn being_written(process: &Pid) -> impl Iterator<Item = PathBuf> + use<> {
    let links = fs::read_dir(format!("/proc/{process}/fd")).into_iter();
    let is_for_writing =
        |link: &fs::DirEntry| link.metadata().is_ok_and(|it| it.mode() & 0o200 != 0);
    let links = links.flatten().flatten().filter(is_for_writing);
    links.flat_map(|link| fs::read_link(link.path()))
}

//! All that a trial did with each path and variable, from the log that `watch.c` writes.
//!
//! The probe adds four letters to its own: `i` takes back an import's listing, `n` is a module that
//! was not found, `p` a folder that was searched for packages, and `e` a walk of all variables.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use rustc_hash::{FxHashMap, FxHashSet};

/// As `CROWD` in `watch.c`, which notes no more files of one type in a folder.
pub(super) const CROWD: usize = 65;

/// All that a trial did with one path, before it had replaced it.
#[derive(Default)]
pub(super) struct Use {
    pub read: bool,
    pub read_by_a_shell: bool,
    /// It went on to use it under another name.
    pub moved: bool,
    /// Those of imports are taken back.
    pub listings: i32,
    /// It saw its size, its date or where it leads.
    pub measured: bool,
    pub searched_for_packages: bool,
    pub found: bool,
    pub missed: bool,
    pub updated: bool,
    /// It made it in a way that fails if something is there.
    pub created: bool,
    /// These are positions in the log.
    pub replaced_at: Option<usize>,
    read_back_at: Option<usize>,
}

#[derive(Default)]
pub struct Uses {
    /// Absolute, and as the trial spelt them.
    pub(super) paths: FxHashMap<PathBuf, Use>,
    /// Those that the trial made or replaced.
    own: FxHashSet<PathBuf>,
    /// Folders with a type of file, as `data/*.jpg`, of which it used more than were noted. Each
    /// has the letter of that use.
    pub(super) crowds: FxHashSet<(PathBuf, u8)>,
    pub(super) variables: BTreeSet<String>,
    /// The arguments of shells, which may expand variables.
    pub(super) shell_lines: Vec<String>,
    pub(super) went_through_variables: bool,
    resolved: OnceLock<Resolved>,
}

/// The same by real paths, which is how a trial's changes are known.
#[derive(Default)]
struct Resolved {
    read: FxHashSet<PathBuf>,
    missed: BTreeSet<PathBuf>,
    listed: FxHashSet<PathBuf>,
    written: FxHashSet<PathBuf>,
    written_at: FxHashMap<PathBuf, usize>,
    last_read_back: Option<usize>,
}

impl Uses {
    /// `meaning` gives the path that a record is about, unless that is none of the user's.
    pub(super) fn read(log: &[u8], meaning: impl Fn(u8, &Path) -> Option<PathBuf>) -> Self {
        let (mut uses, mut counts) = (Self::default(), FxHashMap::<_, FxHashSet<_>>::default());
        let records = log.split(|&byte| byte == 0).filter_map(<[u8]>::split_first);
        for (position, (&kind, name)) in records.enumerate() {
            match kind {
                b'v' => _ = uses.variables.insert(String::from_utf8_lossy(name).into()),
                b'$' => uses.shell_lines.push(String::from_utf8_lossy(name).into()),
                b'e' => uses.went_through_variables = true,
                _ => {
                    let spelt = Path::new(OsStr::from_bytes(name));
                    let Some(path) = meaning(kind, spelt) else {
                        continue;
                    };
                    let key = (crowd_of(&path), kind);
                    if !b"linptx".contains(&kind) && !uses.crowds.contains(&key) {
                        let members = counts.entry(key.clone()).or_default();
                        members.insert(name);
                        uses.crowds.extend((members.len() >= CROWD).then_some(key));
                    }
                    uses.add(kind, path, position);
                }
            }
        }
        uses
    }

    fn add(&mut self, kind: u8, path: PathBuf, position: usize) {
        let is_own = self.is_own(&path);
        if b"wc".contains(&kind) {
            self.own.insert(path.clone());
        }
        let so_far = self.paths.entry(path).or_default();
        match kind {
            b'w' => _ = so_far.replaced_at.get_or_insert(position),
            b'c' => {
                so_far.created |= !is_own;
                so_far.replaced_at.get_or_insert(position);
            }
            b'x' => so_far.read_by_a_shell = true,
            b'u' => so_far.updated = true,
            b'r' if is_own => _ = so_far.read_back_at.get_or_insert(position),
            _ if is_own => {}
            b'r' => so_far.read = true,
            b't' => so_far.moved = true,
            b'l' => so_far.listings += 1,
            b'p' => so_far.searched_for_packages = true,
            b'i' => so_far.listings -= 1,
            b's' => so_far.measured = true,
            b'm' | b'n' => so_far.missed = true,
            _ => so_far.found = true,
        }
    }

    /// Whether the trial has itself made `path`, or a folder around it.
    pub(super) fn is_own(&self, path: &Path) -> bool {
        !self.own.is_empty() && path.ancestors().any(|at| self.own.contains(at))
    }

    pub fn has_read(&self, path: &Path) -> bool {
        let read = &self.resolved().read;
        read.contains(path) || read.contains(&crowd_of(path))
    }

    /// Whether it looked for `path` before that existed.
    pub fn has_missed(&self, path: &Path) -> bool {
        self.resolved().missed.contains(path)
    }

    /// Whether it looked for `path`, by name or in a listing, and made nothing in its place.
    pub fn has_sought_in_vain(&self, path: &Path) -> bool {
        let (resolved, folder) = (self.resolved(), path.parent());
        let first_missed = resolved.missed.range(path.to_owned()..).next();
        let is_missed = first_missed.is_some_and(|it| it.starts_with(path));
        let is_listed = folder.is_some_and(|it| resolved.listed.contains(it));
        is_missed && !resolved.written.contains(path)
            || is_listed && !resolved.written.iter().any(|it| it.parent() == folder)
    }

    /// Whether it first wrote `path` when it had read all that it would of its own files.
    pub fn wrote_after_reading_back(&self, path: &Path) -> bool {
        let resolved = self.resolved();
        resolved.written_at.get(path).copied() > resolved.last_read_back
    }

    fn resolved(&self) -> &Resolved {
        self.resolved.get_or_init(|| {
            let (mut resolved, mut folders) = (Resolved::default(), FxHashMap::default());
            let mut real = |path: &Path| {
                let (folder, name) = (path.with_file_name(""), path.file_name());
                let folder = folders.entry(folder).or_insert_with_key(|it| real_path(it));
                folder.join(name.unwrap_or_default())
            };
            for (path, used) in &self.paths {
                let path = real(path);
                if used.read || used.read_back_at.is_some() {
                    resolved.read.insert(path.clone());
                }
                resolved
                    .listed
                    .extend((used.listings > 0).then(|| path.clone()));
                let is_written = used.updated || used.replaced_at.is_some();
                resolved.written.extend(is_written.then(|| path.clone()));
                resolved.missed.extend(used.missed.then(|| path.clone()));
                if let Some(at) = used.replaced_at {
                    let first = resolved.written_at.entry(path).or_insert(at);
                    *first = at.min(*first);
                }
                resolved.last_read_back = resolved.last_read_back.max(used.read_back_at);
            }
            let read_crowds = self.crowds.iter().filter(|(_, kind)| *kind == b'r');
            resolved
                .read
                .extend(read_crowds.map(|(path, _)| real(path)));
            resolved
        })
    }
}

/// Without `..`, except after a link, which only the kernel can follow back.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir && tidy.file_name().is_some() && !tidy.is_symlink() {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy
}

/// `data/*.jpg` for `data/1.jpg`.
pub(super) fn crowd_of(path: &Path) -> PathBuf {
    (path.with_file_name("*")).with_extension(path.extension().unwrap_or_default())
}

/// Without links, as far as it exists.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|at| {
        let rest = path.strip_prefix(at).ok()?;
        Some(
            at.canonicalize()
                .ok()?
                .components()
                .chain(rest.components())
                .collect(),
        )
    });
    resolved.unwrap_or_else(|| path.into())
}

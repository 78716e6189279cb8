//! What a trial has changed in its view of the files, and how such changes are put in another's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, FileTimes, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::places::{is_the_kernels, under};
use super::plan::Plan;

/// In each layer's folder: what was written, a link to the folder that it stands for, and the
/// folder that the kernel needs for an overlay.
pub const UPPER: &str = "upper";
pub const LOWER: &str = "lower";
pub const WORK: &str = "work";
/// In the scratch folder: the paths that the probe has hidden, where no overlay does that.
const REMOVED: &str = "removed";

/// Removals come first, so a path may be in both.
#[derive(Default)]
pub struct Changes {
    pub removed: BTreeSet<PathBuf>,
    /// New folders, and files and links that are new or differ.
    pub added: BTreeMap<PathBuf, Metadata>,
}

/// Changes that are stored, for a later trial to start from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    pub removed: BTreeSet<PathBuf>,
    /// The outermost of what was added.
    pub roots: BTreeSet<PathBuf>,
    /// Stands for `/`.
    pub files: PathBuf,
}

impl Layout {
    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|at| self.roots.contains(at))
    }

    /// For a trial whose writes the probe redirects.
    pub(super) fn put_in_shadow(&self, plan: &Plan) -> io::Result<()> {
        let names = self
            .removed
            .iter()
            .map(|it| it.as_os_str().as_encoded_bytes());
        let list = names.flat_map(|name| [name, b"\0"]);
        fs::write(plan.scratch.join(REMOVED), Vec::from_iter(list).concat())?;
        let shadow = plan.shadow();
        let copy = |root: &PathBuf| copy_all(&under(&self.files, root), &under(&shadow, root));
        self.roots.iter().try_for_each(copy)
    }
}

impl Changes {
    /// `view` is the trial's `/`, and `writes` its folder of layers, each as its namespace has it.
    pub(super) fn in_overlays(plan: &Plan, view: &Path, writes: &Path) -> io::Result<Self> {
        let mut finder = Finder::new(plan, view);
        for layer in fs::read_dir(writes)? {
            let layer = layer?.path();
            let Ok(folder) = fs::read_link(layer.join(LOWER)) else {
                continue;
            };
            // A folder that was rebuilt has no marks for what is gone.
            finder.look_in(&layer.join(UPPER), &folder, layer.join(WORK).exists())?;
        }
        Ok(finder.changes)
    }

    pub(super) fn in_shadow(plan: &Plan) -> io::Result<Self> {
        let shadow = plan.shadow();
        let mut finder = Finder::new(plan, &shadow);
        let list = fs::read(plan.scratch.join(REMOVED)).unwrap_or_default();
        let names = list.split(|byte| *byte == 0).filter(|it| !it.is_empty());
        finder.changes.removed = names
            .map(|it| OsString::from_vec(it.into()).into())
            .collect();
        finder.look_in(&shadow, Path::new("/"), true)?;
        Ok(finder.changes)
    }
}

struct Finder<'a> {
    plan: &'a Plan,
    view: &'a Path,
    changes: Changes,
}

impl<'a> Finder<'a> {
    fn new(plan: &'a Plan, view: &'a Path) -> Self {
        let changes = Changes::default();
        Self {
            plan,
            view,
            changes,
        }
    }

    /// `written` has an entry for each name in `folder` that the trial may have changed.
    fn look_in(&mut self, written: &Path, folder: &Path, marks_removals: bool) -> io::Result<()> {
        if !marks_removals {
            for entry in fs::read_dir(folder)? {
                self.note_if_gone(entry?.path());
            }
        }
        for entry in fs::read_dir(written)? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let is_config = self.plan.configs.iter().any(|(at, _)| *at == path);
            if is_config || self.plan.is_writable(&path) || is_the_kernels(&path) {
                continue;
            }
            let Ok(now) = fs::symlink_metadata(under(self.view, &path)) else {
                self.note_if_gone(path);
                continue;
            };
            let is_removed = self.changes.removed.contains(&path);
            match fs::symlink_metadata(&path).ok().filter(|_| !is_removed) {
                Some(real) if real.is_dir() && now.is_dir() => {
                    let is_whole = !marks_removals && written.starts_with(self.view);
                    match is_whole || hides_the_real_one(&entry.path()) {
                        true => self.look_in(&under(self.view, &path), &path, false)?,
                        false => self.look_in(&entry.path(), &path, true)?,
                    }
                }
                Some(real) if self.is_same(&path, &real, &now) => {}
                real => {
                    self.changes.removed.extend(real.map(|_| path.clone()));
                    self.add_all(&path)?;
                }
            }
        }
        Ok(())
    }

    fn is_same(&self, path: &Path, real: &Metadata, now: &Metadata) -> bool {
        let figures = |it: &Metadata| (it.mode(), it.len(), it.modified().ok());
        match fs::read_link(path) {
            Ok(target) => fs::read_link(under(self.view, path)).is_ok_and(|it| it == target),
            Err(_) => !now.is_dir() && figures(real) == figures(now),
        }
    }

    fn note_if_gone(&mut self, path: PathBuf) {
        // Another trial's download may have come since.
        let is_new = |found: Metadata| found.created().is_ok_and(|born| born > self.plan.made);
        let was_there = fs::symlink_metadata(&path).is_ok_and(|found| !is_new(found));
        if was_there && fs::symlink_metadata(under(self.view, &path)).is_err() {
            self.changes.removed.insert(path);
        }
    }

    fn add_all(&mut self, path: &Path) -> io::Result<()> {
        for entry in WalkDir::new(under(self.view, path)).follow_root_links(false) {
            let entry = entry?;
            let found = fs::symlink_metadata(entry.path())?;
            let inside = entry.path().strip_prefix(self.view);
            if found.is_dir() || found.is_file() || found.is_symlink() {
                let path = Path::new("/").join(inside.map_err(io::Error::other)?);
                self.changes.added.insert(path, found);
            }
        }
        Ok(())
    }
}

/// An overlay marks a folder that was made anew, or moved here from elsewhere.
fn hides_the_real_one(upper: &Path) -> bool {
    let marks = [
        "user.overlay.opaque",
        "trusted.overlay.opaque",
        "trusted.overlay.redirect",
    ];
    let has = |mark: &&str| rustix::fs::lgetxattr(upper, *mark, &mut [0_u8; 0]).is_ok();
    marks.iter().any(has)
}

pub(super) fn copy_all(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).follow_root_links(false) {
        let entry = entry?;
        let inside = entry.path().strip_prefix(from).map_err(io::Error::other)?;
        copy_entry(entry.path(), &PathBuf::from_iter(to.iter().chain(inside)))?;
    }
    Ok(())
}

/// Copies a link, a file with its mode and date, or a folder without its contents.
pub fn copy_entry(from: &Path, to: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(from)?;
    if found.is_dir() {
        return fs::create_dir_all(to);
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    if found.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    fs::copy(from, to)?;
    fs::set_times(to, FileTimes::new().set_modified(found.modified()?))
}

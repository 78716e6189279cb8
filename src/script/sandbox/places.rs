//! Which folders a trial really writes in, and which it is likely to want to.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::fs::{Access, access};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::script::embedded::Inherited;

/// Devices and the kernel's own files.
pub const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
pub const SHARED_MEMORY: &str = "/dev/shm";

#[derive(Clone, Serialize, Deserialize)]
pub struct Places {
    /// Where the command runs.
    pub directory: PathBuf,
    /// Writes here are real: autotune's own folders, and those that the space names. Outer folders
    /// come first.
    pub real: BTreeSet<PathBuf>,
    /// The folders that the command names, with all that are above them.
    pub named: BTreeSet<PathBuf>,
}

impl Places {
    pub fn new(directory: &Path, words: &[&String], own: &[&Path], inherited: Inherited) -> Self {
        let home = inherited("HOME").map(PathBuf::from).or_else(env::home_dir);
        let home = home.unwrap_or_default();
        let absolute = |path: &Path| match path.strip_prefix("~") {
            Ok(rest) => directory.join(&home).join(rest),
            Err(_) => directory.join(path),
        };
        let asked = inherited("AUTOTUNE_WRITABLE").unwrap_or_default();
        let asked = env::split_paths(&asked).filter(|path| !path.is_empty());
        let real = (asked.map(|path| absolute(&path))).chain(own.iter().map(PathBuf::from));

        let parts = words.iter().flat_map(|word| word.split(['=', ' ', ',']));
        let inherited_paths = env::vars_os().map(|(_, value)| PathBuf::from(value));
        let named = (parts.map(|part| absolute(Path::new(part))))
            .chain(inherited_paths.filter(|path| path.is_absolute()))
            .chain([directory.into(), home.join(".cache"), env::temp_dir()])
            .filter_map(|path| path.ancestors().find_map(|at| at.canonicalize().ok()))
            .flat_map(|path| Vec::from_iter(path.ancestors().map(PathBuf::from)))
            .filter(|path| path.is_dir() && path.to_str().is_some());
        Self {
            directory: directory.into(),
            real: real.filter_map(made).collect(),
            named: named.collect(),
        }
    }

    /// An ordinary user's overlay cannot copy a file of another user or group, as those in a
    /// team's shared folder are.
    pub fn can_be_copied(&self) -> bool {
        let own = (geteuid().as_raw(), getegid().as_raw());
        geteuid().is_root()
            || !is_writable(&self.directory)
            || fs::metadata(&self.directory).is_ok_and(|found| (found.uid(), found.gid()) == own)
    }
}

pub fn is_writable(path: &Path) -> bool {
    access(path, Access::WRITE_OK).is_ok()
}

pub fn is_the_kernels(path: &Path) -> bool {
    KERNEL_FOLDERS.iter().any(|it| path.starts_with(it)) && !path.starts_with(SHARED_MEMORY)
}

/// `path` as it lies in a tree that stands for `/`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Only what exists can be exempted.
fn made(folder: PathBuf) -> Option<PathBuf> {
    let _ = fs::create_dir_all(&folder);
    folder.canonicalize().ok()
}

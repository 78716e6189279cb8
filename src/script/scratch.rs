//! A folder whose contents last for one trial, or until the next if its job is killed.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use rustix::process::geteuid;

use super::cache;

const PREFIX: &str = "autotune-";
/// Locked for as long as the folder's owner lives. The probe takes its date for the trial's start.
const LOCK: &str = "in-use";
/// Links to what a trial has made in other folders, which goes when this folder does.
const LITTER: &str = "litter";
const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Scratch {
    path: PathBuf,
    tenure: Tenure,
}

enum Tenure {
    Own {
        _lock: File,
    },
    /// A nursery's, which holds on to the folder itself and to the entries named here.
    Lent(&'static [&'static str]),
}

impl Scratch {
    pub fn new(home: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        // It holds rendered configs, and a nursery's socket runs scripts as this user.
        builder.permissions(Permissions::from_mode(0o700));
        let folder = builder.prefix(PREFIX).tempdir_in(home.canonicalize()?)?;
        // The lock gets its name only once it is held, and never if the file system has no locks.
        let lock = tempfile::NamedTempFile::new_in(folder.path())?;
        fs::write(&lock, running_kernel())?;
        let _lock = match lock.as_file().try_lock() {
            Ok(()) => lock.persist(folder.path().join(LOCK))?,
            Err(_) => lock.into_file(),
        };
        let (path, tenure) = (folder.keep(), Tenure::Own { _lock });
        Ok(Self { path, tenure })
    }

    /// Emptied now, since the trial before may have been killed before it could do that.
    pub fn lent(path: &Path, kept: &'static [&'static str]) -> Self {
        empty(path, kept);
        let (path, tenure) = (path.into(), Tenure::Lent(kept));
        Self { path, tenure }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        match self.tenure {
            Tenure::Own { .. } => {
                empty(&self.path, &[]);
                remove(&self.path);
            }
            Tenure::Lent(kept) => empty(&self.path, kept),
        }
    }
}

/// The files outside a scratch folder that are to go with it.
pub struct Litter<'a>(pub &'a Path);

impl Litter<'_> {
    pub fn add(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(self.0.join(LITTER))?;
        if self.has(path) {
            return Ok(());
        }
        symlink(path, self.link(path))
    }

    pub fn has(&self, path: &Path) -> bool {
        self.link(path).is_symlink()
    }

    pub fn forget(&self, path: &Path) {
        let _ = fs::remove_file(self.link(path));
    }

    fn link(&self, path: &Path) -> PathBuf {
        let name = blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex();
        self.0.join(LITTER).join(&name[..32])
    }
}

/// Where a trial's writes might go. Disks come before RAM, because checkpoints are large.
pub fn homes() -> Vec<PathBuf> {
    let homes = [env::temp_dir(), "/var/tmp".into()].into_iter();
    let homes = homes
        .chain(cache::part("trials"))
        .chain(["/dev/shm".into()]);
    let mut homes = Vec::from_iter(homes.filter_map(|home| home.canonicalize().ok()));
    homes.sort_by_cached_key(|home| is_in_ram(home));
    homes
}

pub fn is_in_ram(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC)
}

/// Removes the folders whose owners were killed.
pub fn remove_abandoned() {
    homes().iter().for_each(|home| remove_abandoned_in(home));
}

pub fn remove_abandoned_in(home: &Path) {
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && (entry.metadata()).is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw());
        let path = entry.path();
        if is_ours
            && let Ok(_lock) = File::options().write(true).open(path.join(LOCK))
            && lock_can_tell(&path.join(LOCK))
            && _lock.try_lock().is_ok()
        {
            let tenure = Tenure::Own { _lock };
            drop(Scratch { path, tenure });
        }
    }
}

fn running_kernel() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Some shared file systems show a lock only to the host that holds it. No trial lasts a week.
fn lock_can_tell(lock: &Path) -> bool {
    let age = || fs::metadata(lock).ok()?.modified().ok()?.elapsed().ok();
    fs::read(lock).is_ok_and(|it| it == running_kernel()) || age() > Some(WEEK)
}

/// The lock stays, so that whoever comes next can finish this if it is cut short.
fn empty(folder: &Path, kept: &[&str]) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    for link in entries(&folder.join(LITTER)) {
        fs::read_link(link.path()).iter().for_each(|it| remove(it));
    }
    for entry in entries(folder) {
        if !kept
            .iter()
            .chain([&LOCK])
            .any(|it| entry.file_name() == *it)
        {
            remove(&entry.path());
        }
    }
}

/// A file, a link or a whole folder.
pub fn remove(path: &Path) {
    if fs::remove_file(path).is_err() && fs::remove_dir_all(path).is_err() {
        unlock(path);
        let _ = fs::remove_dir_all(path);
    }
}

/// The kernel leaves folders that nobody may enter, and so may a script.
fn unlock(folder: &Path) {
    if fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir()) {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            unlock(&entry.path());
        }
    }
}

//! Puts embedded files on disk, where another process can load them.
//!
//! They are code, so they go in a folder that only this user can write to, and each is compared
//! with the binary's copy before use. Folders are named by content and files appear by renaming,
//! so parallel trials and different builds do not disturb each other.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::cache::{self, create_private};

/// A relative path and its contents.
pub(super) type File<'a> = (&'a str, &'a [u8]);

/// Looks up the value that a variable would have without us.
pub type Inherited<'a> = &'a dyn Fn(&str) -> Option<OsString>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the phantom GPU needs 64-bit Linux; run this there, or on a card with --device cuda")]
    Unsupported,
    #[error("cannot unpack the probe ({0}); set XDG_CACHE_HOME to a folder of your own")]
    Unpack(String),
}

/// Returns the folder that holds `files`.
pub(super) fn unpack(files: &[File]) -> Result<PathBuf, Error> {
    let mut hasher = blake3::Hasher::new();
    for (name, contents) in files {
        hasher.update(name.as_bytes()).update(contents);
    }
    let name = &hasher.finalize().to_hex()[..16];

    let unpack = |root: &Path| {
        let folder = root.join(name);
        files.iter().try_for_each(|file| place(&folder, file))?;
        Ok(folder)
    };
    cache::use_part("embedded", unpack).map_err(|error| Error::Unpack(error.to_string()))
}

/// Puts `entry` first in a search path.
pub(super) fn prepended(name: &str, entry: &Path, inherited: Inherited) -> (OsString, OsString) {
    let mut value = OsString::from(entry);
    if let Some(rest) = inherited(name).filter(|rest| !rest.is_empty()) {
        value.push(":");
        value.push(rest);
    }
    (name.into(), value)
}

fn place(folder: &Path, (name, contents): &File) -> io::Result<()> {
    let path = folder.join(name);
    if fs::read(&path).is_ok_and(|found| found == *contents) {
        return Ok(());
    }
    let parent = path.parent().unwrap_or(folder);
    create_private(parent)?;
    let mut draft = NamedTempFile::new_in(parent)?;
    draft.write_all(contents)?;
    draft
        .as_file()
        .set_permissions(Permissions::from_mode(0o700))?;
    draft.persist(path)?;
    Ok(())
}

//! Reads and writes files so that a failure names the path and destroys nothing.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Serialize, de::DeserializeOwned};

const TEMPORARY_PREFIX: &str = ".partial-";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot {action} {}: {source}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("cannot read {}: {reason}", path.display())]
    Unreadable { path: PathBuf, reason: String },
    #[error("will not write {}: it is not autotune's", path.display())]
    Foreign { path: PathBuf },
    #[error("interrupted while waiting for another run")]
    Interrupted,
}

impl FileError {
    /// For `map_err`.
    pub fn on(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io {
            action,
            path: path.into(),
            source,
        }
    }

    pub fn unreadable(path: &Path, reason: impl ToString) -> Self {
        Self::Unreadable {
            path: path.into(),
            reason: reason.to_string().trim_end().into(),
        }
    }

    pub fn hint(&self) -> Option<&'static str> {
        use ErrorKind::*;
        match self {
            Self::Io { source, .. } => match source.kind() {
                StorageFull | QuotaExceeded | FileTooLarge => {
                    Some("free some disk space and run the command again; it resumes")
                }
                PermissionDenied | ReadOnlyFilesystem | NotADirectory | AlreadyExists => {
                    Some("name a folder that you can write to with --out")
                }
                _ => None,
            },
            Self::Unreadable { .. } => Some("restore the file, or delete it and search again"),
            Self::Foreign { .. } => Some("name another folder with --out"),
            Self::Interrupted => None,
        }
    }
}

/// Replaces a file in one step, so that a reader or a crash sees the old contents or the new.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<(), FileError> {
    let same_size = fs::metadata(path).is_ok_and(|old| old.len() == contents.len() as u64);
    if same_size && fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let write = || {
        let mut file = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        file.as_file_mut().write_all(contents)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(FileError::on("write", path))
}

/// Removes what a killed writer left. The caller holds the folder's lock.
pub(super) fn remove_partial_files(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.to_string_lossy().starts_with(TEMPORARY_PREFIX) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Turns "not found" into `None`.
pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A text file, if it exists.
pub(super) fn read_text(path: &Path) -> Result<Option<String>, FileError> {
    let bytes = if_present(fs::read(path)).map_err(FileError::on("read", path))?;
    Ok(bytes.map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into()))
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, FileError> {
    let parsed = read_text(path)?.map(|text| serde_json::from_str(&text));
    parsed
        .transpose()
        .map_err(|error| FileError::unreadable(path, error))
}

pub(super) fn write_json(path: &Path, record: &impl Serialize) -> Result<(), FileError> {
    write_atomically(
        path,
        format!("{:#}\n", serde_json::json!(record)).as_bytes(),
    )
}

pub(super) fn remove(path: &Path) -> Result<(), FileError> {
    if_present(fs::remove_file(path)).map_err(FileError::on("remove", path))?;
    Ok(())
}

/// The entries of a folder, sorted.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let paths = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(FileError::on("read", folder))?;
    paths.sort();
    Ok(paths)
}

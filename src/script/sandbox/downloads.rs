//! The one thing that leaves a trial: a finished download, which its library stores under a hash or
//! a URL. The probe names each as it completes, before the script could change it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::changes::copy_entry;
use super::places::under;
use crate::script::scratch::Litter;

/// Makes `files` real, in their order. Nothing is replaced, and each appears whole.
pub fn publish(files: &[PathBuf], view: &Path, litter: Litter) -> io::Result<()> {
    let is_missing = |path: &&PathBuf| fs::symlink_metadata(path).is_err();
    for path in files.iter().filter(is_missing) {
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(folder)?;
        let draft = tempfile::Builder::new()
            .prefix(".autotune-")
            .make_in(folder, |draft| {
                litter.add(draft)?;
                copy_entry(&under(view, path), draft)
            })?;
        // Another trial may have been quicker.
        if let Err(failure) = draft.persist_noclobber(path)
            && is_missing(&path)
        {
            return Err(failure.error);
        }
    }
    Ok(())
}

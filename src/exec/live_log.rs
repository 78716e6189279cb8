//! What a trial has printed so far, in a file that lasts until it ends.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::gpu::size::MIB;

const PREFIX: &str = "running-";
/// The file starts again at this size.
const LONGEST: u64 = 16 * MIB;

pub(super) struct LiveLog {
    path: PathBuf,
    file: Option<File>,
}

impl LiveLog {
    /// Its name is apart from those of other trials, and of other runs.
    pub fn inside(folder: &Path) -> Self {
        remove_abandoned(folder);
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed) + 1;
        let path = folder.join(format!("{PREFIX}{}-{number}.log", process::id()));
        Self { path, file: None }
    }

    pub fn append(&mut self, text: &str) -> io::Result<()> {
        let is_full = |file: &mut File| file.stream_position().is_ok_and(|at| at > LONGEST);
        self.file.take_if(is_full);
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.path.parent().map(fs::create_dir_all).transpose()?;
                let file = none.insert(File::create(&self.path)?);
                // The lock ends with this process, however that ends.
                let _ = file.try_lock();
                file
            }
        };
        file.write_all(text.as_bytes())
    }
}

/// Those of a search that was killed.
fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let numbers = name
            .to_str()
            .and_then(|it| it.strip_circumfix(PREFIX, ".log"));
        if numbers.is_some_and(|it| it.split('-').all(|part| part.parse::<u64>().is_ok()))
            && let Ok(file) = File::options().append(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

impl Drop for LiveLog {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

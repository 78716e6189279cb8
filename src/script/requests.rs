//! What the probe asks of its worker while a trial runs. `worker.py` writes each as a file, and
//! waits until that is gone.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{fs, io};

use serde::Deserialize;

const FOLDER: &str = "requests";
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The script is about to get its first made-up value, at these lines of its own.
    MadeUp(String),
    /// A library has finished a download, which is these files.
    Downloaded(Vec<PathBuf>),
}

pub fn open(scratch: &Path) -> io::Result<()> {
    fs::create_dir(scratch.join(FOLDER))
}

/// Until the other end of `running` is dropped.
pub fn serve(scratch: &Path, running: Receiver<()>, mut grant: impl FnMut(Request)) {
    while running.recv_timeout(BETWEEN_LOOKS) == Err(RecvTimeoutError::Timeout) {
        let entries = fs::read_dir(scratch.join(FOLDER)).into_iter().flatten();
        for path in entries.flatten().map(|entry| entry.path()) {
            // It may be only half written.
            if let Ok(request) = serde_json::from_slice(&fs::read(&path).unwrap_or_default()) {
                grant(request);
                let _ = fs::remove_file(path);
            }
        }
    }
}

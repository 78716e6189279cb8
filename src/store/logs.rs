//! What trials printed.

use std::path::{Path, PathBuf};
use std::{fs, mem};

use jiff::Timestamp;

use super::files::FileError;
use super::ownership;
use crate::record::RunRecord;

pub(super) const FOLDER: &str = "logs";
/// For those of a trial's runs that are not its own log.
const OF_RUNS: &str = "runs";

pub fn logs_in(folder: &Path) -> PathBuf {
    folder.join(FOLDER)
}

/// Keeps a log under `folder`, and gives its path from there.
pub(super) fn keep(folder: &Path, name: &str, log: &str) -> Result<String, FileError> {
    let relative = format!("{FOLDER}/{name}.log");
    write(&folder.join(&relative), log).map(|()| relative)
}

/// Moves what each run printed to a file, unless the `trial`'s own log, with its path, is just that.
pub(super) fn keep_runs(
    folder: &Path,
    name: &str,
    runs: &mut [RunRecord],
    trial: Option<(&str, &str)>,
) -> Result<(), FileError> {
    for (run, number) in runs.iter_mut().zip(1..) {
        let printed = mem::take(&mut run.printed);
        run.log = match trial {
            Some((log, path)) if log == printed => Some(path.into()),
            _ if printed.is_empty() => None,
            _ => {
                let relative = format!("{OF_RUNS}/{name}-{number}.log");
                write(&folder.join(&relative), &printed)?;
                Some(relative)
            }
        };
    }
    Ok(())
}

/// A `check` has no folder of its own, so its logs go beside the spaces' folders. A project may
/// have its own `logs` there.
pub fn check_logs_in(out: &Path) -> PathBuf {
    let is_ours = |name: &String| {
        let rest = name
            .strip_prefix("check-")
            .or(name.strip_prefix("running-"));
        rest.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()) && it.ends_with(".log"))
    };
    let names = ownership::names_in(&logs_in(out));
    match names.is_empty() || names.iter().any(is_ours) {
        true => logs_in(out),
        false => out.join(format!("{FOLDER}--autotune")),
    }
}

pub fn keep_check_log(out: &Path, log: &str) -> Result<PathBuf, FileError> {
    let name = Timestamp::now().strftime("check-%Y%m%dT%H%M%S%.6f.log");
    let path = check_logs_in(out).join(name.to_string());
    write(&path, log).map(|()| path)
}

fn write(path: &Path, log: &str) -> Result<(), FileError> {
    let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, log));
    written.map_err(FileError::on("write", path))
}

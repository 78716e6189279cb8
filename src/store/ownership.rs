//! Tells autotune's files from a project's own, which often has a `results/` too.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::owner::Owner;
use super::{journal, stored, tables};

/// How each line of a journal or a history starts.
const RECORD: &str = r#"{"format":"#;
/// Enough to get past a damaged line or a page's head.
const START_BYTES: u64 = 64 << 10;

/// Whether `folder` is new, empty or holds a search's results.
pub(super) fn is_free_for_results(folder: &Path) -> bool {
    let names = names_in(folder);
    let is_ours = |name: &String| {
        let start = || start_of(&folder.join(name));
        match name.as_str() {
            // It is made first, and empty.
            journal::FILE_NAME => {
                start().contains(r#""setup":{"build""#) || names.len() == 1 && start().is_empty()
            }
            tables::BEST => start().starts_with("gpu_mem,fits,"),
            _ => name.ends_with(".toml") && start().starts_with(stored::HEADER.trim_end()),
        }
    };
    names.is_empty() || names.iter().any(is_ours) || matches!(Owner::read(folder), Ok(Some(_)))
}

/// Whether `path` is missing, empty or holds records of ours.
pub(super) fn is_free_for_records(path: &Path) -> bool {
    let start = start_of(path);
    let is_ours = |line: &str| line.starts_with(RECORD) && line.contains(r#""sweep":"#);
    RECORD.starts_with(&start)
        || start.lines().any(is_ours)
        || start.starts_with(RECORD) && !start.contains('\n')
}

/// Whether `path` is missing or is a report.
pub fn is_free_for_a_report(path: &Path) -> bool {
    !path.is_file() || start_of(path).contains(r#"<meta name="generator" content="autotune"#)
}

/// Leaves out hidden files, such as `.gitkeep`.
pub(super) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| !name.starts_with('.')).collect()
}

fn start_of(path: &Path) -> String {
    let mut start = Vec::new();
    if let Some(Ok(file)) = path.is_file().then(|| File::open(path)) {
        let _ = file.take(START_BYTES).read_to_end(&mut start);
    }
    encoding_rs::UTF_8.decode(&start).0.into()
}

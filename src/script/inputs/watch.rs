//! Loads `watch.c` into a trial's processes, and turns its log into the trial's inputs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use jiff::Timestamp;

use crate::record::{Input, Reads};
use crate::script::embedded::{self, prepended};
use crate::space::Probe;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/watch.so"));
/// More files of one type than this in neighbouring folders are a dataset. `watch.c` notes one more.
const CROWD: usize = 64;
/// Bounds the samples of data, and of looks for files, that one trial keeps.
const MAX_SAMPLES: usize = 4096;
const CODE: [&str; 5] = ["py", "so", "sh", "yaml", "yml"];
const SYSTEM: [&str; 6] = ["/proc", "/sys", "/dev", "/run", "/etc", "/var"];
/// Folders, by the start of their names, whose files follow from other inputs.
const CACHES: [&str; 5] = [".cache", ".triton", ".nv", "torchinductor_", ".git"];

/// One trial's log.
pub struct Watch {
    pub began: Timestamp,
    log: PathBuf,
    directory: PathBuf,
    /// The folders that hold autotune's own files.
    ours: Vec<PathBuf>,
}

/// All that a trial did with one path.
#[derive(Default)]
struct Uses {
    read: bool,
    listed: bool,
    /// It has seen what was there before it.
    found: bool,
    wrote: bool,
}

impl Watch {
    /// Adds to the command's `variables`, unless its space asks that nothing be injected.
    pub fn begin(
        began: Timestamp,
        probe: Probe,
        directory: &Path,
        scratch: &Path,
        variables: &mut Vec<(OsString, OsString)>,
    ) -> Result<Self, String> {
        let (log, mut ours) = (scratch.join("reads"), vec![scratch.to_owned()]);
        if probe != Probe::None && !LIBRARY.is_empty() {
            let folder = embedded::unpack(&[("watch.so", LIBRARY)]).map_err(|e| e.to_string())?;
            fs::write(&log, "").map_err(|e| format!("cannot write {}: {e}", log.display()))?;
            let inherited = |name: &str| {
                let set = variables.iter().rfind(|(each, _)| each == name);
                set.map(|(_, value)| value.clone()).or(env::var_os(name))
            };
            let preload = prepended("LD_PRELOAD", &folder.join("watch.so"), &inherited);
            variables.extend([preload, ("AUTOTUNE_READS".into(), log.clone().into())]);
            ours.extend(folder.parent().map(PathBuf::from));
        }
        Ok(Self {
            began,
            log,
            directory: directory.canonicalize().unwrap_or(directory.into()),
            ours,
        })
    }

    pub fn reads(&self) -> Reads {
        let log = fs::read(&self.log).unwrap_or_default();
        let (mut paths, mut inputs) = (BTreeMap::<PathBuf, Uses>::new(), BTreeSet::new());
        let records = log.split(|&byte| byte == 0);
        for (&kind, name) in records.filter_map(<[u8]>::split_first) {
            // A name that is not text cannot be stored.
            let Ok(name) = str::from_utf8(name) else {
                continue;
            };
            if kind == b'v' {
                inputs.insert(Input::Variable(name.into()));
            } else if let Some((kind, path)) = self.meaning(kind, Path::new(name)) {
                paths.entry(path).or_default().add(kind);
            }
        }
        let is_rewritten = |(_, uses): &(&PathBuf, &Uses)| uses.read && uses.wrote;
        let rewritten = paths.iter().filter(is_rewritten);
        let rewritten = rewritten.map(|(path, _)| path.clone()).collect();
        inputs.extend(classify(&paths));
        Reads {
            began: self.began,
            inputs: (!log.is_empty()).then_some(inputs),
            rewritten,
        }
    }

    /// What a record says about the user's files, if anything.
    fn meaning(&self, kind: u8, path: &Path) -> Option<(u8, PathBuf)> {
        if self.ours.iter().any(|folder| path.starts_with(folder)) {
            return None;
        }
        let path: PathBuf = match path.strip_prefix(&self.directory) {
            Ok(inside) => inside.components().collect(),
            Err(_) if is_of_the_system(path) => return None,
            Err(_) => path.components().collect(),
        };
        if !path.iter().any(|part| part == "__pycache__") {
            return Some((kind, path));
        }
        // Python opens only the compiled copy of a module that it has seen before.
        let module = path.file_name()?.to_str()?.split('.').next()?;
        let source = path.parent()?.with_file_name(format!("{module}.py"));
        (kind == b'r' && path.extension()? == "pyc").then_some((kind, source))
    }
}

impl Uses {
    fn add(&mut self, kind: u8) {
        match kind {
            b'w' => self.wrote = true,
            // From here on it sees its own work.
            _ if self.wrote => {}
            b'm' => {}
            _ => {
                self.found = true;
                self.read |= kind == b'r';
                self.listed |= kind == b'l';
            }
        }
    }
}

fn is_of_the_system(path: &Path) -> bool {
    let holds_users_files = [
        "/dev/shm",
        "/run/media",
        "/var/tmp",
        "/var/home",
        "/var/lib",
    ];
    let is_under = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    is_under(&SYSTEM) && !is_under(&holds_users_files)
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let found = path.extension().and_then(OsStr::to_str);
    found.is_some_and(|found| extensions.contains(&found))
}

fn site_packages(path: &Path) -> Option<&Path> {
    let is_it =
        |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    path.ancestors().find(is_it)
}

fn is_standard_library(path: &Path) -> bool {
    let path = path.to_string_lossy();
    path.contains("/lib/python3") || path.contains("/lib64/python3")
}

fn is_cached(path: &Path) -> bool {
    let mut parts = path.iter().filter_map(OsStr::to_str);
    parts.any(|part| CACHES.iter().any(|cache| part.starts_with(cache)))
}

fn classify(paths: &BTreeMap<PathBuf, Uses>) -> Vec<Input> {
    let is_module = |path: &Path, uses: &Uses| uses.read && has_extension(path, &["py"]);
    // Imports list these, and results and logs come and go in them.
    let modules = paths.iter().filter(|(path, uses)| is_module(path, uses));
    let mut import_folders = BTreeSet::from_iter(modules.flat_map(|(path, _)| path.ancestors()));
    import_folders.insert(Path::new(""));

    let (mut inputs, mut crowds) = (Vec::new(), HashMap::<_, Vec<&PathBuf>>::new());
    for (path, uses) in paths {
        // An extension module is loaded where nothing can watch, just after Python has found it.
        let read = uses.read || uses.found && has_extension(path, &["so"]);
        let packages = site_packages(path);
        inputs.extend(packages.map(|folder| Input::Packages(folder.into())));
        let is_download = || path.iter().any(|part| part == "hub") && !uses.wrote;
        let kind = if packages.is_some() || is_standard_library(path) {
            inputs.extend(read.then(|| Input::Bulk(path.clone())));
            continue;
        } else if is_cached(path) {
            inputs.extend((read && is_download()).then(|| Input::Bulk(path.clone())));
            continue;
        } else if read && has_extension(path, &CODE) {
            inputs.push(Input::File(path.clone()));
            continue;
        } else if read {
            b'r'
        } else if uses.wrote || import_folders.contains(path.as_path()) {
            continue;
        } else if uses.listed {
            b'l'
        } else {
            b'f'
        };
        let neighbours = (kind, path.ancestors().nth(2), path.extension());
        crowds.entry(neighbours).or_default().push(path);
    }

    let mut crowds = Vec::from_iter(crowds);
    crowds.sort_by_key(|(key, members)| (members.len(), *key));
    let samples = crowds.into_iter().flat_map(|((kind, ..), members)| {
        let is_dataset = members.len() > CROWD;
        let sample = members.into_iter().take(CROWD).cloned();
        sample.map(move |path| match kind {
            b'r' if is_dataset => Input::Bulk(path),
            b'r' => Input::File(path),
            b'l' => Input::Listing(path),
            _ => Input::Presence(path),
        })
    });
    inputs.extend(samples.take(MAX_SAMPLES));
    inputs
}

//! Loads `watch.c` into a trial's processes, and turns its log into the trial's inputs.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::uses::{CROWD, Use, Uses, crowd_of, real_path, tidy};
use super::variables::expanded_in;
use crate::gpu::size::MIB;
use crate::record::{Input, Reads};
use crate::script::cache::Compiled;
use crate::script::embedded::{self, prepended};
use crate::space::Probe;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/watch.so"));
const LOG: &str = "reads";
const CODE: [&str; 5] = ["py", "so", "sh", "yaml", "yml"];
/// What lies here describes the running machine, and is another at each look.
const OF_THE_MOMENT: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];
const HOLDS_USERS_FILES: [&str; 2] = ["/dev/shm", "/run/media"];

/// One trial's log.
pub struct Watch {
    pub began: Timestamp,
    /// `None` if nothing is injected.
    log: Option<PathBuf>,
    directory: PathBuf,
    /// The folders that hold autotune's own files.
    ours: Vec<PathBuf>,
    bytecode: PathBuf,
    /// Where the probe redirects writes. It stands for `/`.
    pub shadow: Option<PathBuf>,
}

/// The names under which the trial in `scratch` has looked up `address`, oldest first.
pub fn names_of(scratch: &Path, address: IpAddr) -> Vec<String> {
    let log = fs::read(scratch.join(LOG).with_extension("hosts")).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let records = log.split('\0').filter_map(|record| record.split_once(' '));
    let named = records.filter(|(found, _)| found.parse() == Ok(address));
    named.map(|(_, name)| name.into()).collect()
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
        let mut watch = Self {
            began,
            log: None,
            directory: real_path(directory),
            ours: vec![scratch.to_owned()],
            bytecode: PathBuf::new(),
            shadow: None,
        };
        if probe != Probe::None && !LIBRARY.is_empty() {
            let folder = embedded::unpack(&[("watch.so", LIBRARY)]).map_err(|e| e.to_string())?;
            let compiled = Compiled::new().map_err(|e| e.to_string())?;
            let log = watch.log.insert(scratch.join(LOG));
            fs::write(&log, "").map_err(|e| format!("cannot write {}: {e}", log.display()))?;
            let inherited = |name: &str| {
                let set = variables.iter().rfind(|(each, _)| each == name);
                set.map(|(_, value)| value.clone()).or(env::var_os(name))
            };
            let preload = prepended("LD_PRELOAD", &folder.join("watch.so"), &inherited);
            watch.bytecode = compiled.bytecode.clone();
            variables.extend([
                preload,
                ("AUTOTUNE_READS".into(), log.clone().into()),
                ("AUTOTUNE_BYTECODE".into(), watch.bytecode.clone().into()),
            ]);
            watch.ours.extend(folder.parent().map(PathBuf::from));
            watch.ours.extend(compiled.folders().map(PathBuf::from));
        }
        Ok(watch)
    }

    /// So far. `None` if the trial was not watched, or not all the way.
    pub fn log(&self) -> Option<Vec<u8>> {
        let log = fs::read(self.log.as_ref()?).ok();
        log.filter(|it| !it.is_empty())
    }

    pub fn uses_in(&self, log: &[u8]) -> Uses {
        Uses::read(log, |kind, path| self.meaning(kind, path))
    }

    pub fn uses(&self) -> Option<Uses> {
        self.log().map(|log| self.uses_in(&log))
    }

    /// `laid_out` says whether a path is prepared data, which stands for what its makers read.
    pub fn reads(&self, uses: Option<&Uses>, laid_out: impl Fn(&Path) -> bool) -> Reads {
        let (began, mut written) = (self.began, BTreeSet::new());
        let inputs = self.log.as_ref().map(|_| {
            let Some(uses) = uses else {
                return [Input::Unwatched].into();
            };
            for (path, used) in &uses.paths {
                let is_outermost = !path.parent().is_some_and(|folder| uses.is_own(folder));
                let is_written = used.replaced_at.is_some() || used.updated;
                if is_written && is_outermost && path.to_str().is_some() {
                    written.insert(path.clone());
                }
            }
            self.inputs(uses, laid_out)
        });
        Reads {
            began,
            inputs,
            written,
        }
    }

    fn inputs(&self, uses: &Uses, laid_out: impl Fn(&Path) -> bool) -> BTreeSet<Input> {
        let mut inputs = FxHashSet::from_iter(uses.variables.iter().cloned().map(Input::Variable));
        inputs.extend(uses.went_through_variables.then_some(Input::Environment));
        inputs.extend(uses.shell_lines.iter().flat_map(|line| expanded_in(line)));
        let mut crowds = FxHashSet::default();
        for (crowd, kind) in &uses.crowds {
            let is_data = !is_installed(crowd) && !has_extension(crowd, &CODE);
            if is_data && !b"wcu".contains(kind) && !uses.is_own(crowd) && !laid_out(crowd) {
                if b"rs".contains(kind) {
                    crowds.insert(crowd);
                    inputs.insert(self.input(crowd, Input::Crowd));
                } else {
                    inputs.insert(self.input(&crowd.with_file_name(""), Input::Listing));
                }
            }
        }
        // Files of one type in neighbouring folders are a dataset too, as one for each class is.
        let neighbours = |path: &Path| {
            let around = path.ancestors().nth(2).map(PathBuf::from);
            (around, path.extension().map(OsStr::to_owned))
        };
        let mut counts = FxHashMap::<_, usize>::default();
        for (path, _) in uses.paths.iter().filter(|(_, used)| used.read) {
            *counts.entry(neighbours(path)).or_default() += 1;
        }
        for (path, used) in uses.paths.iter().filter(|(path, _)| !laid_out(path)) {
            inputs.extend(site_packages(path).map(|folder| self.input(folder, Input::Packages)));
            if used.read_by_a_shell
                && fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() < MIB)
            {
                let text = fs::read(path).unwrap_or_default();
                inputs.extend(expanded_in(&String::from_utf8_lossy(&text)));
            }
            if used.searched_for_packages {
                inputs.insert(self.input(path, Input::Packages));
            }
            let in_crowd = crowds.contains(&crowd_of(path));
            let is_dataset = used.read && counts[&neighbours(path)] >= CROWD;
            let kind = kind_of(path, used, is_dataset);
            let kind = kind.filter(|_| !in_crowd || used.listings > 0 || used.moved);
            inputs.extend(kind.map(|kind| self.input(path, kind)));
        }
        inputs.into_iter().collect()
    }

    fn input(&self, path: &Path, kind: fn(PathBuf) -> Input) -> Input {
        // A name that is not text cannot be stored, so a folder around it stands for it.
        let text = path.ancestors().find(|it| it.to_str().is_some());
        let text = text.expect("the root is text");
        let short = text.trim_prefix(&self.directory).into();
        if text == path {
            kind(short)
        } else {
            Input::Tree(short)
        }
    }

    /// Which of the user's files a record is about, if any.
    fn meaning(&self, kind: u8, path: &Path) -> Option<PathBuf> {
        let path = match self.shadow.as_ref().map(|it| path.strip_prefix(it)) {
            // The probe looks for a copy of everything.
            Some(Ok(_)) if !b"rwcux".contains(&kind) => return None,
            // It also copies each folder on the way to a file, which makes none the trial's own.
            Some(Ok(inside)) => Some(Path::new("/").join(inside)).filter(|it| !it.is_dir())?,
            _ => tidy(path),
        };
        let path = match path.strip_prefix(&self.bytecode) {
            Ok(inside) if kind == b'r' => Path::new("/").join(inside),
            // The folders that are made there make none of the user's the trial's own.
            Ok(_) => return None,
            Err(_) => path,
        };
        let is_under = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
        let writes = self.shadow.as_deref().and_then(Path::parent);
        let mut ours = self.ours.iter().map(PathBuf::as_path).chain(writes);
        if ours.any(|folder| path.starts_with(folder))
            || is_under(&OF_THE_MOMENT) && !is_under(&HOLDS_USERS_FILES)
            // Committing an answer must not make it stale.
            || path.iter().any(|part| part == ".git")
        {
            return None;
        }
        if !path.iter().any(|part| part == "__pycache__") {
            return Some(path);
        }
        // Python opens only the compiled copy of a module that it has seen before.
        let module = path.file_name()?.to_str()?.split('.').next()?;
        let source = path.parent()?.with_file_name(format!("{module}.py"));
        (kind == b'r' && path.extension()? == "pyc").then(|| self.meaning(kind, &source))?
    }
}

/// How closely `path` is to be compared, if at all.
fn kind_of(path: &Path, used: &Use, is_dataset: bool) -> Option<fn(PathBuf) -> Input> {
    // An extension module is loaded where nothing can watch, just after Python has found it.
    let read = used.read || used.measured && has_extension(path, &["so"]);
    Some(match used {
        _ if is_installed(path) => read.then_some(Input::Bulk)?,
        Use { moved: true, .. } => Input::Tree,
        Use { listings: 1.., .. } => Input::Listing,
        _ if is_dataset && !has_extension(path, &CODE) => Input::Bulk,
        _ if read => Input::File,
        // The size of a log that it adds to, or of a file that it replaces, is not what it asked.
        Use { measured: true, .. } if !used.updated && used.replaced_at.is_none() => Input::Status,
        _ => (used.measured || used.found || used.missed || used.created)
            .then_some(Input::Presence)?,
    })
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

fn is_installed(path: &Path) -> bool {
    let text = path.to_string_lossy();
    site_packages(path).is_some()
        || text.contains("/lib/python3")
        || text.contains("/lib64/python3")
}

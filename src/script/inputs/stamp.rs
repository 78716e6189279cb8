//! Digests inputs, so that a change in one shows.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use jiff::Timestamp;

use super::uses::{crowd_of, real_path};
use super::variables;
use super::watch::has_extension;
use crate::gpu::size::MIB;
use crate::record::{Input, Reads};
use crate::script::launch::find_program;

/// A larger file, such as a dataset, goes by its size and date.
const LARGEST_READ: u64 = 16 * MIB;
/// A folder with more names goes by its date, and a larger tree is walked only once.
const MANY: usize = 1000;
const ABSENT: &str = "absent";
/// Equals no digest, because nobody knows which version the trial read.
const IN_FLUX: &str = "changed during the trial";

/// Inputs with their digests.
pub type Stamps = BTreeMap<Input, String>;

/// Stamps the inputs of the command that runs in one folder.
pub struct Stamper {
    directory: PathBuf,
    /// Trials change this folder, so it is no part of any tree.
    results: Option<PathBuf>,
    /// Each file's digest, with the time of the change that it followed.
    files: HashMap<PathBuf, Stamp>,
    /// Trees and crowds that take too long to look at for each trial.
    large: HashMap<Input, Stamp>,
    /// What trials have really written, by its real path.
    written: BTreeSet<PathBuf>,
}

#[derive(Clone, Default)]
struct Stamp {
    digest: String,
    /// By the inode's time, which no tool can set back.
    changed: Option<Timestamp>,
}

impl Stamper {
    pub fn new(directory: &Path, results: Option<&Path>) -> Self {
        Self {
            directory: directory.into(),
            results: results.and_then(|it| it.canonicalize().ok()),
            files: HashMap::new(),
            large: HashMap::new(),
            written: BTreeSet::new(),
        }
    }

    /// The digests of `inputs` as the trial of `reads` found them.
    pub fn of_trial(&mut self, inputs: BTreeSet<Input>, reads: &Reads) -> Stamps {
        let is_real = |path: &&PathBuf| {
            fs::symlink_metadata(path).is_ok_and(|it| changed(&it) > Some(reads.began))
        };
        let written = reads.written.iter().filter(is_real);
        // A link counts where it lies, and where it leads.
        let ends = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default();
            [
                real_path(&path.with_file_name("")).join(name),
                real_path(path),
            ]
        };
        self.written.extend(written.flat_map(ends));
        let stamped = inputs.into_iter().filter_map(|input| {
            let stamp = self.stamp(&input);
            if stamp.changed <= Some(reads.began) && input != Input::Unwatched {
                return Some((input, stamp.digest));
            }
            (!self.is_trials_own(&input)).then(|| (input, IN_FLUX.into()))
        });
        stamped.collect()
    }

    /// Whether trials have themselves written it, or something in it.
    fn is_trials_own(&self, input: &Input) -> bool {
        let path = match input {
            Input::Crowd(pattern) => pattern.parent(),
            other => other.path(),
        };
        let path = path.map(|path| real_path(&self.directory.join(path)));
        let is_related =
            |own: &PathBuf, path: &Path| own.starts_with(path) || path.starts_with(own);
        path.is_some_and(|path| self.written.iter().any(|own| is_related(own, &path)))
    }

    pub fn digest(&mut self, input: &Input) -> String {
        self.stamp(input).digest
    }

    /// Whether a file or variable that is missing here would have to count as changed.
    pub fn is_absent(digest: &str) -> bool {
        digest == ABSENT
    }

    /// The part of a file's digest that a copy on another machine shares, so not its date.
    pub fn portable(digest: &str) -> &str {
        digest.split_once(" at ").map_or(digest, |(size, _)| size)
    }

    fn stamp(&mut self, input: &Input) -> Stamp {
        if let Some(known) = self.large.get(input) {
            return known.clone();
        }
        let directory = self.directory.clone();
        let timeless = |digest| Stamp {
            digest,
            changed: None,
        };
        let stamp = match input {
            Input::File(path) => self.file(&directory.join(path)),
            Input::Bulk(path) => fs::metadata(directory.join(path)).ok().map(by_date),
            Input::Tree(path) => self.tree(input, &directory.join(path)),
            Input::Crowd(path) => self.crowd(input, &directory.join(path)),
            Input::Status(path) => status(&directory.join(path)),
            Input::Packages(path) => packages(&directory.join(path)).map(timeless),
            Input::Listing(path) => listing(&directory.join(path)),
            Input::Presence(path) => presence(&directory.join(path)),
            Input::Program(name) => find_program(name, &directory, None).ok().map(|path| {
                let path = path.strip_prefix(&directory).unwrap_or(&path);
                timeless(path.display().to_string())
            }),
            Input::Variable(name) => {
                env::var_os(name).map(|value| timeless(hash(value.as_encoded_bytes())))
            }
            Input::Environment => Some(timeless(hash(&variables::lasting()))),
            Input::Unwatched => None,
        };
        stamp.unwrap_or_else(|| timeless(ABSENT.into()))
    }

    fn file(&mut self, path: &Path) -> Option<Stamp> {
        let found = fs::metadata(path).ok()?;
        // A folder's or a pipe's date says nothing.
        if !found.is_file() {
            return Some(Stamp::default());
        }
        if found.len() > LARGEST_READ {
            return Some(by_date(found));
        }
        let known = self.files.get(path);
        if let Some(known) = known.filter(|known| known.changed == changed(&found)) {
            return Some(known.clone());
        }
        let stamp = Stamp {
            digest: hash(&fs::read(path).ok()?),
            changed: changed(&fs::metadata(path).ok()?),
        };
        self.files.insert(path.into(), stamp.clone());
        Some(stamp)
    }

    fn crowd(&mut self, input: &Input, pattern: &Path) -> Option<Stamp> {
        let folder = pattern.parent()?;
        let paths = names(folder, usize::MAX)?
            .into_iter()
            .map(|it| folder.join(it));
        let (mut digests, mut changed, mut count) = (blake3::Hasher::new(), None, 0);
        for path in paths.filter(|path| crowd_of(path) == pattern) {
            let stamp = status(&path).unwrap_or_default();
            digests.update(format!("{:?} {}\n", path.file_name(), stamp.digest).as_bytes());
            (changed, count) = (changed.max(stamp.changed), count + 1);
        }
        let digest = hash(digests.finalize().as_bytes());
        let stamp = Stamp { digest, changed };
        if count > MANY {
            self.large.insert(input.clone(), stamp.clone());
        }
        Some(stamp)
    }

    fn tree(&mut self, input: &Input, root: &Path) -> Option<Stamp> {
        let (mut waiting, mut entered) = (vec![root.to_owned()], HashSet::new());
        entered.extend(self.results.clone());
        let (mut digests, mut latest, mut count) = (blake3::Hasher::new(), None, 0);
        while let Some(path) = waiting.pop() {
            let Ok(found) = fs::metadata(&path) else {
                continue;
            };
            if !found.is_dir() {
                count += 1;
                let stamp = match count > MANY {
                    true => by_date(found),
                    false => self.file(&path).unwrap_or_default(),
                };
                let name = path.strip_prefix(root).unwrap_or(&path);
                digests.update(format!("{name:?} {}\n", stamp.digest).as_bytes());
                latest = latest.max(stamp.changed);
            } else if !path.ends_with("__pycache__") && entered.insert(path.canonicalize().ok()?) {
                let inside = names(&path, usize::MAX).unwrap_or_default();
                waiting.extend(inside.iter().map(|name| path.join(name)));
            }
        }
        let stamp = Stamp {
            digest: hash(digests.finalize().as_bytes()),
            changed: latest,
        };
        if count > MANY {
            self.large.insert(input.clone(), stamp.clone());
        }
        root.exists().then_some(stamp)
    }
}

fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].into()
}

fn changed(found: &fs::Metadata) -> Option<Timestamp> {
    Timestamp::new(found.ctime(), found.ctime_nsec() as i32).ok()
}

fn by_date(found: fs::Metadata) -> Stamp {
    let (size, seconds, nanoseconds) = (found.len(), found.mtime(), found.mtime_nsec());
    Stamp {
        digest: format!("{size} bytes at {seconds}.{nanoseconds:09}"),
        changed: changed(&found),
    }
}

fn names(folder: &Path, limit: usize) -> Option<BTreeSet<OsString>> {
    let entries = fs::read_dir(folder).ok()?.flatten().take(limit);
    Some(entries.map(|entry| entry.file_name()).collect())
}

fn packages(folder: &Path) -> Option<String> {
    let mut names = names(folder, usize::MAX)?;
    names.retain(|name| has_extension(name.as_ref(), &["dist-info", "egg-info", "pth"]));
    Some(hash(format!("{names:?}").as_bytes()))
}

fn listing(folder: &Path) -> Option<Stamp> {
    let mut names = names(folder, MANY)?;
    let mut stamp = by_date(fs::metadata(folder).ok()?);
    if names.len() < MANY {
        names.remove(&OsString::from("__pycache__"));
        stamp.digest = hash(format!("{names:?}").as_bytes());
    }
    Some(stamp)
}

/// A folder's size and date say nothing.
fn status(path: &Path) -> Option<Stamp> {
    let found = fs::metadata(path).ok();
    let target = found.and_then(|it| {
        if it.is_file() {
            Some(by_date(it))
        } else {
            presence(path)
        }
    });
    let Ok(link) = fs::read_link(path) else {
        return target;
    };
    let target = target.unwrap_or_default();
    let link = hash(link.as_os_str().as_encoded_bytes());
    Some(Stamp {
        digest: format!("link {link} to {}", target.digest),
        changed: target
            .changed
            .max(changed(&fs::symlink_metadata(path).ok()?)),
    })
}

/// A file that was born during a trial may have come before or after the trial looked.
fn presence(path: &Path) -> Option<Stamp> {
    let born = fs::metadata(path).ok()?.created().ok();
    Some(Stamp {
        digest: "present".into(),
        changed: born.and_then(|born| born.try_into().ok()),
    })
}

//! autotune's own cache, which only this user can write to. It holds the probe, what trials have
//! compiled, and their prepared data. Losing any of it costs only time.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;
use walkdir::WalkDir;

use super::embedded::Inherited;
use crate::gpu::size::{GIB, parse_bytes};

pub const PREPARED: &str = "prepared";

const LIMIT_VARIABLE: &str = "AUTOTUNE_CACHE_LIMIT";
const USUAL_LIMIT: u64 = 20 * GIB;

/// The most that compiled files and prepared data may take together.
pub fn limit(inherited: Inherited) -> Result<u64, String> {
    let Some(text) = inherited(LIMIT_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(USUAL_LIMIT);
    };
    match text.to_string_lossy().trim() {
        "0" => Ok(0),
        size => parse_bytes(size).map_err(|why| format!("{LIMIT_VARIABLE} is no size: {why}")),
    }
}

pub fn part(name: &str) -> io::Result<PathBuf> {
    use_part(name, Path::canonicalize)
}

/// The folders of what trials compile. Each tool checks what it finds there against its source.
pub struct Compiled {
    pub bytecode: PathBuf,
    pub extensions: PathBuf,
    pub triton: PathBuf,
    pub cuda: PathBuf,
}

impl Compiled {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            bytecode: part("bytecode")?,
            extensions: part("extensions")?,
            triton: part("triton")?,
            cuda: part("cuda")?,
        })
    }

    pub fn folders(&self) -> [&Path; 4] {
        [&self.bytecode, &self.extensions, &self.triton, &self.cuda]
    }
}

/// Does `work` in the first place for this part of the cache where it succeeds.
pub fn use_part<T>(name: &str, work: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let mut refusals = Vec::new();
    for (private, folder) in places(name) {
        let made = claim(&private).and_then(|()| create_private(&folder));
        match made.and_then(|()| work(&folder)) {
            Ok(done) => return Ok(done),
            Err(error) => refusals.push(format!("{}: {error}", private.display())),
        }
    }
    Err(io::Error::other(refusals.join("; ")))
}

/// Each after the folder around it that must be this user's alone.
fn places(name: &str) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.map(|folder| folder.join("autotune").join(name));
    let temporary = [env::temp_dir(), "/tmp".into()].map(|folder| {
        let private = folder.join(format!("autotune-{}", geteuid().as_raw()));
        (private.clone(), private.join(name))
    });
    (cache.map(|folder| (folder.clone(), folder)).into_iter()).chain(temporary)
}

fn claim(root: &Path) -> io::Result<()> {
    let refuse = |reason| Err(io::Error::other(reason));
    // LD_PRELOAD and PYTHONPATH split their values at these, and have no quoting.
    if root.is_relative() || root.to_string_lossy().contains([' ', ':']) {
        return refuse("the path is relative, or holds a space or a colon");
    }
    create_private(root)?;
    let found = fs::symlink_metadata(root)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return refuse("other users can write to it");
    }
    if statvfs(root)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return refuse("it is mounted noexec");
    }
    Ok(())
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The length of all the files under `folder`.
pub fn bytes_in(folder: &Path) -> u64 {
    let entries = WalkDir::new(folder).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files
        .flat_map(|file| file.metadata())
        .map(|it| it.len())
        .sum()
}

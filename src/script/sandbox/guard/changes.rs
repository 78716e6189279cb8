//! What Landlock leaves open. It does not see a change of a file's mode, owner, dates or length.
//! And it has to allow all of `/dev/shm`, where the C library and NCCL make their shared memory,
//! so here a trial is kept to the entries that it made.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::io::Errno;

use self::Effect::{Alters, AltersLink, Makes, Opens, Removes};
use self::Target::{At, Descriptor, Named};
use super::seccomp::{Call, Flags, Trap};
use crate::script::sandbox::Plan;
use crate::script::sandbox::places::{SHARED_MEMORY, is_the_kernels};
use crate::script::scratch::Litter;

const WRITING: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;
/// How `watch.c` opens its log, once for each file that a trial reads. It can make no file.
const NOTING_A_READ: u32 =
    (libc::O_WRONLY | libc::O_APPEND | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NOFOLLOW) as u32;
/// These are newer than the `libc` crate's tables, and have one number on every machine.
const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;

/// Which arguments name a file.
#[derive(Clone, Copy)]
enum Target {
    Named(usize),
    /// A folder's descriptor, and after it a path.
    At(usize),
    Descriptor,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// For writing, if the flags at this position say so.
    Opens(usize),
    Makes,
    Removes,
    /// In a way that Landlock does not see.
    Alters,
    AltersLink,
}

const CALLS: &[(c_long, &[(Target, Effect)])] = &[
    (libc::SYS_openat, &[(At(0), Opens(2))]),
    (libc::SYS_mkdirat, &[(At(0), Makes)]),
    (libc::SYS_mknodat, &[(At(0), Makes)]),
    (libc::SYS_symlinkat, &[(At(1), Makes)]),
    (libc::SYS_linkat, &[(At(0), AltersLink), (At(2), Makes)]),
    (libc::SYS_unlinkat, &[(At(0), Removes)]),
    (libc::SYS_renameat2, &[(At(2), Makes), (At(0), Removes)]),
    (libc::SYS_truncate, &[(Named(0), Alters)]),
    (libc::SYS_fchmod, &[(Descriptor, Alters)]),
    (libc::SYS_fchmodat, &[(At(0), Alters)]),
    (FCHMODAT2, &[(At(0), Alters)]),
    (libc::SYS_fchown, &[(Descriptor, Alters)]),
    (libc::SYS_fchownat, &[(At(0), Alters)]),
    (libc::SYS_utimensat, &[(At(0), Alters)]),
    (libc::SYS_setxattr, &[(Named(0), Alters)]),
    (libc::SYS_lsetxattr, &[(Named(0), AltersLink)]),
    (libc::SYS_fsetxattr, &[(Descriptor, Alters)]),
    (SETXATTRAT, &[(At(0), Alters)]),
    (libc::SYS_removexattr, &[(Named(0), Alters)]),
    (libc::SYS_lremovexattr, &[(Named(0), AltersLink)]),
    (libc::SYS_fremovexattr, &[(Descriptor, Alters)]),
    (REMOVEXATTRAT, &[(At(0), Alters)]),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, &[(Target, Effect)])] = &[
    (libc::SYS_open, &[(Named(0), Opens(1))]),
    (libc::SYS_creat, &[(Named(0), Makes)]),
    (libc::SYS_mkdir, &[(Named(0), Makes)]),
    (libc::SYS_mknod, &[(Named(0), Makes)]),
    (libc::SYS_symlink, &[(Named(1), Makes)]),
    (libc::SYS_link, &[(Named(0), AltersLink), (Named(1), Makes)]),
    (libc::SYS_unlink, &[(Named(0), Removes)]),
    (libc::SYS_rmdir, &[(Named(0), Removes)]),
    (libc::SYS_rename, &[(Named(1), Makes), (Named(0), Removes)]),
    (libc::SYS_renameat, &[(At(2), Makes), (At(0), Removes)]),
    (libc::SYS_chmod, &[(Named(0), Alters)]),
    (libc::SYS_chown, &[(Named(0), Alters)]),
    (libc::SYS_lchown, &[(Named(0), AltersLink)]),
    (libc::SYS_utime, &[(Named(0), Alters)]),
    (libc::SYS_utimes, &[(Named(0), Alters)]),
    (libc::SYS_futimesat, &[(At(0), Alters)]),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, &[(Target, Effect)])] = &[];

pub fn traps() -> impl Iterator<Item = Trap> {
    let all = CALLS.iter().chain(OLDER_CALLS);
    all.map(|&(number, targets)| Trap {
        number,
        only_if: match targets[0].1 {
            Opens(flags) => Some(Flags {
                position: flags,
                any_of: WRITING,
                except: NOTING_A_READ,
            }),
            _ => None,
        },
    })
}

pub fn judge(call: &Call, plan: &Plan) -> Result<(), Errno> {
    let mut all = CALLS.iter().chain(OLDER_CALLS);
    let found = all.find(|(number, _)| *number == call.number);
    for &(target, effect) in found.map_or(&[][..], |(_, targets)| targets) {
        let path = spelling(call, target)?;
        // Otherwise the name is not the trial's to remove, whoever takes it later.
        if matches!(effect, Opens(flags) if call.int(flags) & libc::O_CREAT == 0) && !path.exists()
        {
            continue;
        }
        // A flag may tell the call not to follow a link, so both ends of one are judged.
        let follows = matches!(effect, Opens(_) | Alters);
        let itself = entry(&path);
        let beyond = path.canonicalize().ok().filter(|_| follows);
        // What cannot be found is a pipe or the like, or makes the call fail by itself.
        for file in itself.into_iter().chain(beyond) {
            permit(&file, effect, plan)?;
        }
    }
    Ok(())
}

fn permit(file: &Path, effect: Effect, plan: &Plan) -> Result<(), Errno> {
    if plan.is_writable(file) {
        return Ok(());
    }
    let exists = fs::symlink_metadata(file).is_ok();
    let shared = Some(Path::new(SHARED_MEMORY));
    let Some(outermost) = file.ancestors().find(|it| it.parent() == shared) else {
        let is_unseen = matches!(effect, Alters | AltersLink) && exists && !is_the_kernels(file);
        return if is_unseen {
            Err(Errno::ACCESS)
        } else {
            Ok(())
        };
    };
    let litter = Litter(&plan.scratch);
    if fs::symlink_metadata(outermost).is_err() {
        if file == outermost && matches!(effect, Opens(_) | Makes) {
            litter.add(outermost).map_err(|_| Errno::NOSPC)?;
        }
    } else if !litter.has(outermost) {
        return Err(Errno::ACCESS);
    } else if file == outermost && effect == Removes && !file.is_dir() {
        // Someone else may take the name next.
        litter.forget(outermost);
    }
    Ok(())
}

/// A path by which the guard finds what the caller means.
fn spelling(call: &Call, target: Target) -> Result<PathBuf, Errno> {
    let (folder, position) = match target {
        Named(position) => (libc::AT_FDCWD, Some(position)),
        At(position) => (call.int(position), Some(position + 1)),
        Descriptor => (call.int(0), None),
    };
    let mut bytes = match position.filter(|&position| call.arguments[position] != 0) {
        Some(position) => call.memory(position, libc::PATH_MAX as usize)?,
        None => Vec::new(),
    };
    bytes.truncate(bytes.iter().take_while(|byte| **byte != 0).count());
    let path = PathBuf::from(OsString::from_vec(bytes));
    let own = [
        ("/proc/self", ""),
        ("/proc/thread-self", ""),
        ("/dev/fd", "fd"),
    ];
    let (start, rest) = (own.iter())
        .find_map(|(prefix, start)| Some((call.about(start), path.strip_prefix(prefix).ok()?)))
        .unwrap_or_else(|| match folder {
            libc::AT_FDCWD => (call.about("cwd"), &path),
            _ => (call.about(format!("fd/{folder}")), &path),
        });
    Ok(start.join(rest).components().collect())
}

/// The real place of `path`, which may be a link or not exist.
fn entry(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

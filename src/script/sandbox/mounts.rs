//! The table of this process's mounts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{fs, io};

use rustix::mount::MountFlags;

pub struct Mount {
    pub flags: MountFlags,
    /// More may be mounted in it at any time.
    pub is_automatic: bool,
}

impl Mount {
    pub fn is_writable(&self) -> bool {
        !self.flags.contains(MountFlags::RDONLY) && !self.is_automatic
    }
}

pub fn all() -> io::Result<BTreeMap<PathBuf, Mount>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let mounts = table.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|byte| *byte == b' ');
        let (path, options) = (fields.nth(4)?, fields.next()?);
        // A user namespace may not clear these, so a remount has to repeat them.
        let flags = options.split(|byte| *byte == b',').map(|name| match name {
            b"ro" => MountFlags::RDONLY,
            b"nosuid" => MountFlags::NOSUID,
            b"nodev" => MountFlags::NODEV,
            b"noexec" => MountFlags::NOEXEC,
            _ => MountFlags::empty(),
        });
        let found = Mount {
            flags: flags.collect(),
            is_automatic: fields.skip_while(|field| *field != b"-").nth(1)? == b"autofs",
        };
        Some((unescaped(path), found))
    });
    Ok(mounts.collect())
}

/// The table writes a space as `\040`.
fn unescaped(path: &[u8]) -> PathBuf {
    let mut parts = path.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (octal, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(octal), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

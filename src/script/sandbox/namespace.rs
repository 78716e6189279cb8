//! Enters a mount namespace, by way of a user namespace where that is needed.

use std::os::fd::AsFd;
use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

use rustix::process::{
    Pid, getegid, geteuid, parent_process_death_signal, set_parent_process_death_signal,
};
use rustix::thread::{
    CapabilitySet, LinkNameSpaceType, UnshareFlags, move_into_link_name_space,
    remove_capability_from_bounding_set,
};

use super::enter;

pub const MAP_PARENT: &str = "--map-parent";

#[derive(Clone, Copy, PartialEq)]
pub enum Privilege {
    /// It may mount, so an overlay can cover a folder that has mounts in it.
    Mounts,
    /// It is in a user namespace, where the kernel locks the mounts that it found together.
    Borrowed,
}

/// The forks of `joined_from` will be able to follow.
pub fn enter(joined_from: Option<i32>) -> io::Result<Privilege> {
    if unshare(UnshareFlags::NEWNS).is_ok() {
        let is_outermost = fs::read_to_string("/proc/self/uid_map")
            .map_or(true, |map| map.contains(&u32::MAX.to_string()));
        return Ok(if is_outermost {
            Privilege::Mounts
        } else {
            Privilege::Borrowed
        });
    }
    let (user, group, on_death) = (geteuid(), getegid(), parent_process_death_signal()?);
    if let Some(process) = joined_from {
        // A process may join only a user namespace that lies inside its own.
        let outer = fs::File::open(format!("/proc/{process}/ns/user"))?;
        move_into_link_name_space(outer.as_fd(), Some(LinkNameSpaceType::User))?;
    }
    let both = UnshareFlags::NEWUSER | UnshareFlags::NEWNS;
    if user.is_root() {
        // Root keeps its hold on everyone's files only if a process outside maps every id.
        let mut mapper = enter::command(Path::new(MAP_PARENT));
        let mut mapper = mapper.stdin(Stdio::piped()).spawn()?;
        let entered = unshare(both);
        let mapped = mapper.wait()?.success();
        entered?;
        if !mapped {
            return Err(io::Error::other("cannot map the users"));
        }
    } else {
        unshare(both)?;
        fs::write("/proc/self/setgroups", "deny")?;
        for (map, id) in [("uid_map", user.as_raw()), ("gid_map", group.as_raw())] {
            fs::write(format!("/proc/self/{map}"), format!("{id} {id} 1"))?;
        }
    }
    set_parent_process_death_signal(on_death)?;
    Ok(Privilege::Borrowed)
}

/// Once its input closes, gives the parent's new namespace every id that this process has.
pub fn map_parent() -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    for name in ["uid_map", "gid_map"] {
        let own = fs::read_to_string(format!("/proc/self/{name}"))?;
        let ranges = own.lines().filter_map(|line| {
            let mut fields = line.split_whitespace();
            let (first, count) = (fields.next()?, fields.nth(1)?);
            Some(format!("{first} {first} {count}\n"))
        });
        let parent = std::os::unix::process::parent_id();
        fs::write(format!("/proc/{parent}/{name}"), String::from_iter(ranges))?;
    }
    Ok(())
}

/// Only root has this to give up.
pub fn give_up_rebooting() {
    let _ = remove_capability_from_bounding_set(CapabilitySet::SYS_BOOT);
}

pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the hazard is in unsharing descriptors between threads, which no caller asks for.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Gives the child in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the enclosing process has one thread, so the child may do all that it could.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(Pid::from_raw(child)),
    }
}

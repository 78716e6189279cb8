//! Finds and signals the processes of a trial.

use std::fs;
use std::process::Command;

use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::process::{Pid, Signal, getpgid, getpid, kill_process, kill_process_group};

/// A trial's processes: all that descend from its root, whoever started that.
#[derive(Clone, Copy)]
pub struct ProcessTree {
    root: Pid,
    /// A nursery, whose forks are the trial's too.
    pub nursery: Option<Pid>,
}

impl ProcessTree {
    pub fn under(root: Pid) -> Self {
        Self {
            root,
            nursery: None,
        }
    }

    /// Makes this process a root. It adopts orphans, so that neither forking twice nor `setsid`
    /// hides them, and leads a session, which keeps the terminal's signals away.
    pub fn root_here() -> Self {
        let _ = rustix::process::setsid();
        let _ = rustix::process::set_child_subreaper(Some(getpid()));
        Self::under(getpid())
    }

    /// Neither the root nor the nursery is among them.
    pub fn members(self) -> Vec<Pid> {
        let states = self.states().into_iter();
        states
            .filter_map(|state| Pid::from_raw(state.pid))
            .collect()
    }

    /// The sum over the members, which is quick to read but counts a shared page for each.
    pub fn resident_pages(self) -> u64 {
        self.states().iter().map(|state| state.rss).sum()
    }

    fn states(self) -> Vec<Stat> {
        let mut others = all();
        let roots = [self.root].into_iter().chain(self.nursery);
        let (mut found, mut parents) = (Vec::new(), Vec::from_iter(roots.map(Pid::as_raw_pid)));
        while let Some(parent) = parents.pop() {
            for child in others.extract_if(.., |process| process.ppid == parent) {
                parents.push(child.pid);
                found.push(child);
            }
        }
        found
    }

    pub fn signal(self, signal: Signal) {
        for member in self.members() {
            let _ = kill_process(member, signal);
        }
    }

    /// Also signals `leader`'s group, and nobody twice: a second signal could end the clean-up that
    /// the first one started, such as a launcher's `scancel`.
    pub fn signal_with_group(self, leader: Pid, signal: Signal) {
        let mut outside = self.members();
        outside.retain(|&member| getpgid(Some(member)) != Ok(leader));
        let _ = kill_process_group(leader, signal);
        for member in outside {
            let _ = kill_process(member, signal);
        }
    }

    /// Kills what is left once the root has died, when only their session still links them.
    pub fn kill_orphans(self) {
        let session = self.root.as_raw_pid();
        let orphans = all()
            .into_iter()
            .filter(|process| process.session == session);
        for orphan in orphans.filter_map(|process| Pid::from_raw(process.pid)) {
            let _ = kill_process(orphan, Signal::KILL);
        }
    }
}

/// A last resort, for when the worker and its parent are killed together.
pub fn signal_when_we_die(command: &mut Command, signal: Signal) {
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        let arm = move || {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                signal,
            ))?)
        };
        std::os::unix::process::CommandExt::pre_exec(command, arm);
    }
}

fn all() -> Vec<Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    let stat = |entry: fs::DirEntry| Stat::from_file(entry.path().join("stat")).ok();
    entries.filter(is_process).filter_map(stat).collect()
}

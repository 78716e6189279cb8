//! Gives a trial process numbers of its own. It then finds no other process, and the kernel ends
//! all of its own when the first one ends.

use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};

use rustix::io::Errno;
use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, getpid, kill_process, set_dumpable_behavior,
    set_parent_process_death_signal, wait,
};
use rustix::thread::UnshareFlags;

use super::namespace::{fork, unshare};

/// The namespace's first process. The kernel keeps signals from it, so the command is its child.
pub struct First(PipeWriter);

/// Returns only in the first process. This one stays outside, and ends as the command does.
pub fn enter() -> io::Result<First> {
    unshare(UnshareFlags::NEWPID)?;
    let (mut reader, writer) = io::pipe()?;
    let Some(first) = fork()? else {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        return Ok(First(writer));
    };
    drop(writer);
    let own = wait_for(first)?;
    let mut told = [0; 4];
    let status = match reader.read_exact(&mut told) {
        Ok(()) => ExitStatus::from_raw(i32::from_ne_bytes(told)),
        Err(_) => own,
    };
    if let Some(number) = status.signal() {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let _ = signal_hook::low_level::emulate_default_handler(number);
        kill_process(getpid(), Signal::KILL)?;
    }
    process::exit(status.code().unwrap_or(1))
}

impl First {
    /// Returns only if the command cannot be started.
    pub fn run(mut self, mut command: Command) -> io::Error {
        // In a group of its own, a script's `kill 0` does not reach the process outside.
        let child = command.process_group(0).spawn();
        let status = child.and_then(|child| wait_for(Pid::from_child(&child)));
        match status.and_then(|it| self.0.write_all(&it.into_raw().to_ne_bytes())) {
            Ok(()) => process::exit(0),
            Err(error) => error,
        }
    }
}

/// Reaps orphans meanwhile.
fn wait_for(child: Pid) -> io::Result<ExitStatus> {
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((ended, status))) if ended == child => {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

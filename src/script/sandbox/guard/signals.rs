//! To a trial that shares the host's process numbers, every other process seems to have gone.

use libc::{SYS_pidfd_send_signal, SYS_setpriority, c_long};
use rustix::io::Errno;

use super::seccomp::{Call, Flags, Trap};
use super::{Family, detail, has_own, state};

/// With the position of the argument that names its target, where 0 is the caller or its group.
pub const TRAPS: [Trap; 10] = [
    naming(libc::SYS_kill, 0),
    naming(libc::SYS_tkill, 0),
    naming(libc::SYS_tgkill, 0),
    naming(libc::SYS_rt_sigqueueinfo, 0),
    naming(libc::SYS_rt_tgsigqueueinfo, 0),
    naming(SYS_pidfd_send_signal, 0),
    naming(libc::SYS_sched_setaffinity, 0),
    naming(libc::SYS_sched_setscheduler, 0),
    naming(libc::SYS_prlimit64, 0),
    naming(SYS_setpriority, 1),
];

const fn naming(number: c_long, position: usize) -> Trap {
    let only_if = Some(Flags::any_at(position));
    Trap { number, only_if }
}

pub fn judge(call: &Call, family: &Family) -> Result<(), Errno> {
    let is_own = match call.int(usize::from(call.number == SYS_setpriority)) {
        // A nursery's fork, which has joined its trial's namespace.
        _ if has_own(call, "pid") => true,
        handle if call.number == SYS_pidfd_send_signal => detail(call, handle, "Pid:")
            .and_then(|process| process.parse().ok())
            .is_some_and(|process| family.includes(process)),
        process @ 1.. => family.includes(process),
        -1 => false,
        group => (family.members().filter_map(state)).any(|it| it.pgrp == group.wrapping_neg()),
    };
    is_own.ok_or(Errno::SRCH)
}

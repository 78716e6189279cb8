//! To a trial that shares the host's process numbers, every other process seems to have gone.

use libc::{
    SYS_kill, SYS_pidfd_send_signal, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_tgkill,
    SYS_tkill, c_long,
};
use rustix::io::Errno;

use super::seccomp::Call;
use super::{Family, detail, has_own, state};

/// Each names its target first.
pub const CALLS: [c_long; 6] = [
    SYS_kill,
    SYS_tkill,
    SYS_tgkill,
    SYS_rt_sigqueueinfo,
    SYS_rt_tgsigqueueinfo,
    SYS_pidfd_send_signal,
];

pub fn judge(call: &Call, family: &Family) -> Result<(), Errno> {
    let is_own = match call.int(0) {
        // A nursery's fork, which has joined its trial's namespace.
        _ if has_own(call, "pid") => true,
        handle if call.number == SYS_pidfd_send_signal => detail(call, handle, "Pid:")
            .and_then(|process| process.parse().ok())
            .is_some_and(|process| family.includes(process)),
        // The caller's own group.
        0 => true,
        process @ 1.. => family.includes(process),
        -1 => false,
        group => (family.members().filter_map(state)).any(|it| it.pgrp == group.wrapping_neg()),
    };
    is_own.then_some(()).ok_or(Errno::SRCH)
}

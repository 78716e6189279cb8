//! The kernel stops chosen system calls, and asks another process whether each may go on.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_USER_NOTIF, c_long, sock_filter,
};
use rustix::io::Errno;

/// The kernel's names for this machine's calling convention.
const ARCHITECTURE: u32 = if cfg!(target_arch = "aarch64") {
    0xC000_00B7
} else {
    0xC000_003E
};

/// A system call to stop.
#[derive(Clone, Copy)]
pub struct Trap {
    pub number: c_long,
    pub only_if: Option<Flags>,
}

/// The argument at `position` has `any_of` these bits, and is not just `except`.
#[derive(Clone, Copy)]
pub struct Flags {
    pub position: usize,
    pub any_of: u32,
    pub except: u32,
}

impl Flags {
    pub const fn any_at(position: usize) -> Self {
        Self {
            position,
            any_of: u32::MAX,
            except: 0,
        }
    }
}

/// Applies to this thread and to all that it starts. Gives the descriptor for a [`Listener`].
pub fn install(traps: &[Trap]) -> io::Result<OwnedFd> {
    rustix::thread::set_no_new_privs(true)?;
    let mut code = filter(traps);
    let program = libc::sock_fprog {
        len: code.len() as u16,
        filter: code.as_mut_ptr(),
    };
    // Without the second flag, older kernels slow the process down against speculation.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // From Linux 5.19, a signal need not interrupt a call that is being judged.
    for flags in [flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, flags] {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: `program` and its code outlive the call, which returns a new descriptor.
        unsafe {
            if let new @ 0.. = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) {
                return Ok(OwnedFd::from_raw_fd(new as i32));
            }
        }
    }
    Err(io::Error::last_os_error())
}

fn filter(traps: &[Trap]) -> Vec<sock_filter> {
    let instruction = |code: u32, k, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    // Offsets are those of `seccomp_data`.
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let [allow, ask] =
        [SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF].map(|it| instruction(BPF_RET, it, 0, 0));
    let is_native = instruction(BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0);
    let mut code = vec![load(4), is_native, allow, load(0)];
    for trap in traps {
        let body = match trap.only_if {
            None => vec![ask],
            Some(Flags {
                position,
                any_of,
                except,
            }) => {
                let is_excepted = instruction(BPF_JMP | BPF_JEQ, except, 2, 0);
                let has_bits = instruction(BPF_JMP | BPF_JSET, any_of, 0, 1);
                vec![
                    load(16 + 8 * position as u32),
                    is_excepted,
                    has_bits,
                    ask,
                    allow,
                ]
            }
        };
        let number = trap.number as u32;
        code.push(instruction(BPF_JMP | BPF_JEQ, number, 0, body.len() as u8));
        code.extend(body);
    }
    code.push(allow);
    code
}

pub struct Listener(pub OwnedFd);

/// A system call that waits for its answer.
pub struct Call<'a> {
    listener: &'a Listener,
    id: u64,
    pub thread: u32,
    pub number: c_long,
    pub arguments: [u64; 6],
}

impl Listener {
    /// `None` if the caller has gone since the listener became ready.
    pub fn next(&self) -> Option<Call<'_>> {
        // SAFETY: it is a structure of integers, which the kernel wants zeroed.
        let mut told: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut told)
            .ok()?;
        Some(Call {
            listener: self,
            id: told.id,
            thread: told.pid,
            number: told.data.nr.into(),
            arguments: told.data.args,
        })
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: each caller in this file passes the structure that its request takes.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
            0.. => Ok(()),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Call<'_> {
    /// Lets it go on, or makes it fail.
    pub fn answer(self, verdict: Result<(), Errno>) {
        let mut reply = libc::seccomp_notif_resp {
            id: self.id,
            val: 0,
            error: verdict.err().map_or(0, |error| -error.raw_os_error()),
            flags: verdict.map_or(0, |()| libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        // It fails only if the caller has gone.
        let _ = (self.listener).control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply);
    }

    /// Puts `file` in the place of one of the caller's descriptors.
    pub fn replace(&self, number: i32, file: BorrowedFd, flags: i32) -> Result<(), Errno> {
        let mut addition = libc::seccomp_notif_addfd {
            id: self.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: (flags & libc::O_CLOEXEC) as u32,
        };
        (self.listener).control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition)
    }

    /// An argument that C declares as an `int`.
    pub fn int(&self, position: usize) -> i32 {
        self.arguments[position] as i32
    }

    /// Up to `length` bytes of what an argument points to.
    pub fn memory(&self, position: usize, length: usize) -> Result<Vec<u8>, Errno> {
        let memory = File::open(self.about("mem")).map_err(|_| Errno::ACCESS)?;
        let mut bytes = vec![0; length];
        let count = memory.read_at(&mut bytes, self.arguments[position]);
        bytes.truncate(count.map_err(|_| Errno::FAULT)?);
        Ok(bytes)
    }

    /// One of the caller's files in `/proc`.
    pub fn about(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }
}

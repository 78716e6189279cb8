//! The process that encloses itself, and then becomes the command.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::{env, fs, io};

use rustix::thread::UnshareFlags;

use super::processes::{self, First};
use super::{Isolation, Plan, guard, handover, namespace, network, rules, view};

/// The hidden subcommand. Its arguments are the scratch folder and then the command, without which
/// it only tries the plan.
pub const ENCLOSE_COMMAND: &str = "__enclose";

/// As `env` and `chroot` report their own failure.
const FAILED: i32 = 125;

pub(super) fn command(first_argument: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(ENCLOSE_COMMAND).arg(first_argument);
    command
}

pub fn enclose() -> ! {
    let code = match become_command(&Vec::from_iter(env::args_os().skip(2))) {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("autotune: {error}");
            FAILED
        }
    };
    process::exit(code)
}

fn become_command(arguments: &[OsString]) -> io::Result<()> {
    let [scratch, command @ ..] = arguments else {
        return Err(io::Error::other("this subcommand is autotune's own"));
    };
    if scratch == namespace::MAP_PARENT {
        return namespace::map_parent();
    }
    let plan: Plan = serde_json::from_slice(&fs::read(Path::new(scratch).join(Plan::FILE))?)?;
    let cannot_isolate = |error| {
        io::Error::other(format!(
            "cannot isolate the trial: {error}; set AUTOTUNE_ISOLATION=landlock to do without mounts"
        ))
    };
    let nothing = File::open("/dev/null")?;
    let (first, mut handles) = restrict(&plan).map_err(cannot_isolate)?;
    let [program, arguments @ ..] = command else {
        return Ok(());
    };
    let mut command = Command::new(program);
    if plan.isolation == Isolation::Namespace {
        // By this the probe knows that it is still inside.
        command.env("AUTOTUNE_NAMESPACE", fs::read_link("/proc/self/ns/mnt")?);
    }
    if plan.is_guarded {
        handles.push(guard::install(&plan).map_err(cannot_isolate)?);
    }
    handover::send(io::stdin().as_fd(), handles)?;
    rustix::stdio::dup2_stdin(nothing)?;
    command.args(arguments).envs(plan.late_variables);
    let error = match first {
        Some(first) => first.run(command),
        None => command.exec(),
    };
    let message = format!("cannot start `{}`: {error}", program.display());
    Err(io::Error::other(message))
}

/// Also gives the handles by which the worker sees what the trial has written.
fn restrict(plan: &Plan) -> io::Result<(Option<First>, Vec<OwnedFd>)> {
    let (mut first, mut handles) = (None, Vec::new());
    match plan.isolation {
        Isolation::Namespace => {
            let privilege = namespace::enter(plan.joined_from)?;
            if plan.has_own_network {
                let interfaces = if_addrs::get_if_addrs()?;
                namespace::unshare(UnshareFlags::NEWNET)?;
                network::set_up(&interfaces)?;
            }
            if plan.has_own_processes {
                namespace::unshare(UnshareFlags::NEWIPC)?;
                first = Some(processes::enter()?);
            }
            handles.extend(view::build(plan, privilege)?);
        }
        Isolation::Landlock => rules::allow_only(&plan.open_to_landlock())?,
        Isolation::None => {}
    }
    namespace::give_up_rebooting();
    Ok((first, handles))
}

//! The subprocess that runs one trial: a Burn workload in itself, or a command as its child.

mod cards;
mod host;
mod runner;
mod runs;
mod start;
mod supervisor;

use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use rustix::process::{Signal, WaitOptions, wait};
use signal_hook::consts::SIGTERM;

pub(super) use self::runs::next_attempt;
use self::supervisor::Supervisor;
pub(super) use self::supervisor::{Cut, MAX_OUTPUT_BYTES};
use super::executable::{build_id, worker_command};
use super::protocol::{Finished, Job, Reply, Request, Runnable};
use super::tree::ProcessTree;
use crate::gpu::local::NVML_ORDER;
use crate::record::{Device, TrialResult};
use crate::script::{phantom, shell_code};
use crate::workload::Catalog;

/// A launcher needs time to cancel its job with the scheduler.
pub(super) const LAUNCHER_GRACE: Duration = Duration::from_secs(10);

pub fn run(catalog: Catalog) -> ! {
    // Named apart from the driver, so that it outlives `killall -9 autotune` and cleans up.
    let _ = rustix::thread::set_name(c"trial-worker");
    let tree = ProcessTree::root_here();
    let code = serve(catalog, tree).unwrap_or_else(|error| {
        eprintln!("autotune: {error}");
        1
    });
    // Listing the processes takes longer than a dry trial, and most trials leave none.
    if wait(WaitOptions::NOHANG).is_ok() {
        tree.signal(Signal::KILL);
    }
    // No exit handlers run: LibTorch's would wait for a step that may never end.
    signal_hook::low_level::exit(code)
}

fn serve(catalog: Catalog, tree: ProcessTree) -> io::Result<i32> {
    let request = Request::receive().map_err(io::Error::other)?;
    let mut supervisor = Supervisor::start(tree)?;
    let finished = if !request.launcher.is_empty() || needs_other_variables(&request.job) {
        match relay(request, &mut supervisor) {
            Ok(code) => return Ok(code),
            Err(error) => Err(error.into()),
        }
    } else if let Runnable::Command(launch) = &request.job.work
        && launch.is_a_nursery()
    {
        start::keep_nursery(launch, &request.job, &mut supervisor)
    } else {
        same_build(&request).and_then(|()| runner::run(&request.job, catalog, &mut supervisor))
    };
    let finished = finished.unwrap_or_else(|report| Finished::from(*report));
    Reply::Finished(Box::new(finished)).send();
    Ok(0)
}

/// A workload runs in this process, whose variables cannot be changed safely.
fn needs_other_variables(job: &Job) -> bool {
    let (order, as_nvml) = NVML_ORDER;
    match (&job.work, job.device) {
        (Runnable::Workload(_), Device::Phantom) => !phantom::is_loaded(),
        (Runnable::Workload(_), Device::Cuda) => {
            env::var_os(order).is_none_or(|set| set != as_nvml)
        }
        _ => false,
    }
}

/// Hands the job to a second worker, which replies in our place: one behind the launcher, or else
/// one with the variables that it needs. Staying here lets us end a launcher that is still queueing
/// when the driver is killed.
fn relay(mut request: Request, supervisor: &mut Supervisor) -> io::Result<i32> {
    let launcher = std::mem::take(&mut request.launcher);
    let mut command = worker_command(&launcher)?;
    if request.job.device == Device::Cuda {
        command.envs([NVML_ORDER]);
    } else if launcher.is_empty() {
        command.envs(phantom::environment(&request.job.card).map_err(io::Error::other)?);
    }
    command.stdin(Stdio::piped());
    let mut child = supervisor::spawn_group(command, Signal::TERM)?;
    request.send(child.stdin.as_mut().expect("stdin is piped"))?;
    Ok(
        match supervisor.see_out(&child, LAUNCHER_GRACE, &mut || {}) {
            Ok(status) => shell_code(status),
            Err(_) => 128 + SIGTERM,
        },
    )
}

fn same_build(request: &Request) -> Result<(), Box<TrialResult>> {
    match &request.build {
        Some(build) if build != build_id()? => Err(TrialResult::crash(
            "the autotune that the launcher started is another build than the one searching",
        )
        .into()),
        _ => Ok(()),
    }
}

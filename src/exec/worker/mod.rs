//! The subprocess that runs one trial: a Burn workload in itself, or a command as its child.

mod cards;
mod command;
mod host;
mod on_card;
mod ranks;
mod start;
mod watch;
mod whole_process;

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use rustix::process::{Signal, WaitOptions, wait};
use signal_hook::consts::SIGTERM;

use self::cards::Cards;
use self::watch::Watch;
pub(super) use self::watch::{Cut, MAX_OUTPUT_BYTES};
use super::executable::{build_id, worker_command};
use super::protocol::{Finished, Job, Reply, Request, Work};
use super::tree::ProcessTree;
use crate::gpu::local::NVML_ORDER;
use crate::record::{Device, Evidence, OomKind, TrialResult};
use crate::script::{phantom, shell_code};
use crate::workload::{Catalog, MeasureError, Target};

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
    let mut watch = Watch::start(tree)?;
    let finished = if !request.launcher.is_empty() || needs_other_variables(&request.job) {
        match relay(request, &mut watch) {
            Ok(code) => return Ok(code),
            Err(error) => Err(error.into()),
        }
    } else if let Work::Command(launch) = &request.job.work
        && launch.is_a_nursery()
    {
        start::keep_nursery(launch, &request.job, &mut watch)
    } else {
        same_build(&request).and_then(|()| on_its_cards(&request.job, catalog, &mut watch))
    };
    let finished = finished.unwrap_or_else(|report| Finished::from(*report));
    Reply::Finished(Box::new(finished)).send();
    Ok(0)
}

/// A workload runs in this process, whose variables cannot be changed safely.
fn needs_other_variables(job: &Job) -> bool {
    let (order, as_nvml) = NVML_ORDER;
    match (&job.work, job.device) {
        (Work::Workload(_), Device::Phantom) => !phantom::is_loaded(),
        (Work::Workload(_), Device::Cuda) => env::var_os(order).is_none_or(|set| set != as_nvml),
        _ => false,
    }
}

/// Hands the job to a second worker, which replies in our place: one behind the launcher, or else
/// one with the variables that it needs. Staying here lets us end a launcher that is still queueing
/// when the driver is killed.
fn relay(mut request: Request, watch: &mut Watch) -> io::Result<i32> {
    let launcher = std::mem::take(&mut request.launcher);
    let mut command = worker_command(&launcher)?;
    if request.job.device == Device::Cuda {
        command.envs([NVML_ORDER]);
    } else if launcher.is_empty() {
        command.envs(phantom::environment(&request.job.card).map_err(io::Error::other)?);
    }
    command.stdin(Stdio::piped());
    let mut child = watch::spawn_group(command, Signal::TERM)?;
    request.send(child.stdin.as_mut().expect("stdin is piped"))?;
    Ok(match watch.see_out(&child, LAUNCHER_GRACE, &mut || {}) {
        Ok(status) => shell_code(status),
        Err(_) => 128 + SIGTERM,
    })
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

/// Runs the job with its cards to itself, and labels the result.
fn on_its_cards(
    job: &Job,
    catalog: Catalog,
    watch: &mut Watch,
) -> Result<Finished, Box<TrialResult>> {
    let cards = (job.device == Device::Cuda).then(|| Cards::take(job, watch));
    let (cards, catalog) = (cards.transpose()?, Arc::new(catalog));

    Reply::Started.send();
    watch.start_clock(job.timeout);
    let mut finished = match (&job.work, &cards) {
        (Work::Workload(name), None) => run_workload(name, job, catalog, watch)?.into(),
        (Work::Workload(name), Some(cards)) => on_card::workload(job, cards, |job| {
            run_workload(name, job, catalog.clone(), watch).map(Finished::from)
        })?,
        (Work::Command(launch), None) => ranks::run(launch, job, watch)?,
        (Work::Command(launch), Some(cards)) => {
            on_card::command(&ranks::on_cards(launch, job)?, job, cards, watch)?
        }
    };
    let report = &mut finished.report;
    report.seconds = watch.elapsed().as_secs_f64();
    if (job.device == Device::Cpu || report.card.is_some()) && !phantom::is_loaded() {
        report.evidence = Evidence::Measured;
    } else {
        report.measurement.timing = None;
    }
    Ok(finished)
}

fn run_workload(
    name: &str,
    job: &Job,
    catalog: Arc<Catalog>,
    watch: &mut Watch,
) -> Result<TrialResult, Box<TrialResult>> {
    let target = match job.device {
        Device::Dry => Target::Dry,
        Device::Cpu => Target::Cpu,
        Device::Cuda => Target::Cuda,
        Device::Phantom => Target::Phantom,
    };
    let (name, config, limits) = (name.to_owned(), job.config.clone(), job.limits);
    let measure = move || match catalog.get(&name) {
        Some(entry) => entry.measure(&config, target, limits),
        None => Err(MeasureError::Failed(format!(
            "no workload is named `{name}`"
        ))),
    };
    Ok(match watch.run_here(measure)? {
        Ok(Some(Ok(measurement))) => TrialResult::of(measurement),
        // It runs again once its own memory is released, and only if the card is then free.
        Ok(Some(Err(MeasureError::CardFull(why)))) => TrialResult::ambiguous(OomKind::Device, why),
        Ok(Some(Err(MeasureError::Failed(reason)))) => TrialResult::crash(reason),
        Ok(None) => TrialResult::crash("the workload panicked"),
        Err(cut) => cut.report(job),
    })
}

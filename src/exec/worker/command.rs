//! Runs a user's command as often as its trial needs.
//!
//! The probe may ask for another run, with a plan that only it reads: to take in full a step that
//! it had coasted through, or to do without a shortcut that the script did not survive.

use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::host::HostMeter;
use super::watch::Watch;
use crate::exec::protocol::{Finished, Job, News, Reply};
use crate::record::{Device, Outcome, TrialResult, Unseen, Warning};
use crate::script::{CommandEnding, Cudnn, Launch, Plans};

/// The probe gives up sooner.
const MOST_RUNS: usize = 8;
/// The share of the timeout after which a rehearsal ends itself, with what it has seen.
const REHEARSAL_CLOCK: f64 = 0.8;

const BETWEEN_NEWS: Duration = Duration::from_millis(250);

type Ran = Result<(Finished, Plans), Box<TrialResult>>;

pub(super) fn run(
    launch: &Launch,
    job: &Job,
    watch: &mut Watch,
) -> Result<Finished, Box<TrialResult>> {
    let Some(work) = job.rehearsal else {
        return Ok(settle(launch, job.device, job, watch)?.0);
    };
    let rehearsing = rehearsing(launch, work, job);
    let (rehearsed, plans) = settle(&rehearsing, job.device, job, watch)?;
    // A script may also hang after its loop, as one that serves its model does.
    let failed = matches!(rehearsed.report.outcome, Outcome::Crash | Outcome::Timeout);
    if failed && plans.used_gpu {
        let (mut short, _) = settle(launch, job.device, job, watch)?;
        if short.report.outcome == Outcome::Fits {
            let detail = rehearsed.report.detail.unwrap_or_default();
            short.report.measurement.unseen = vec![Unseen::RehearsalFailed { detail }.into()];
            short.log = rehearsed.log + &short.log;
        }
        return Ok(short);
    }
    match plans.worst {
        _ if rehearsed.report.outcome != Outcome::Fits => Ok(rehearsed),
        Some(worst) => {
            let worst_steps = rehearsing.following(&worst);
            with_workspaces(rehearsed, plans.cudnn, &worst_steps, job, watch)
        }
        None => with_workspaces(rehearsed, plans.cudnn, &rehearsing, job, watch),
    }
}

/// cuDNN's plans lean high, so they steer nothing. But what fits must fit with them too.
fn with_workspaces(
    mut fitted: Finished,
    cudnn: Option<Cudnn>,
    launch: &Launch,
    job: &Job,
    watch: &mut Watch,
) -> Result<Finished, Box<TrialResult>> {
    let measurement = &mut fitted.report.measurement;
    match cudnn {
        None => measurement.peak_with_workspaces_bytes = measurement.peak_reserved_bytes,
        Some(Cudnn::CannotPlan) => {}
        // Only a close fit is worth a second run, since PyTorch takes a smaller plan where it must.
        Some(Cudnn::CanPlan)
            if measurement.peak_reserved_bytes < Some(job.limits.budget_bytes / 2) => {}
        Some(Cudnn::CanPlan) => {
            let (mut planned, _) = settle(&launch.with_cudnn_plans(), job.device, job, watch)?;
            let second = &mut planned.report.measurement;
            match planned.report.outcome {
                // A script that fails part way has not shown its peak.
                Outcome::Fits if second.unseen.iter().all(|it| it.code != "script_failed") => {
                    measurement.peak_with_workspaces_bytes = second.peak_reserved_bytes;
                }
                Outcome::Oom => {
                    second.warn(Warning::WorkspacesDoNotFit);
                    return Ok(planned);
                }
                _ => fitted.log = planned.log + &fitted.log,
            }
        }
    }
    Ok(fitted)
}

pub(super) fn rehearsing(launch: &Launch, work: Duration, job: &Job) -> Launch {
    launch.rehearsing(work, job.timeout.mul_f64(REHEARSAL_CLOCK))
}

/// Runs the command until the probe asks for no other run.
pub(super) fn settle(launch: &Launch, device: Device, job: &Job, watch: &mut Watch) -> Ran {
    let mut ran = once(launch, device, job, watch)?;
    for _ in 1..MOST_RUNS {
        let Some(plan) = &ran.1.again else { break };
        ran = once(&launch.following(plan), device, job, watch)?;
    }
    Ok(ran)
}

/// Starts a nursery, and sees it out when the driver has no more use for it.
pub(super) fn keep_nursery(
    launch: &Launch,
    job: &Job,
    watch: &mut Watch,
) -> Result<Finished, Box<TrialResult>> {
    Reply::Started.send();
    let prepared = launch.prepare(job.device, &job.card, job.limits);
    let prepared = prepared.map_err(TrialResult::crash)?;
    let mut is_ready = false;
    let (_, log) = watch.run_logged(prepared.command(), |process, _| {
        if !is_ready && let Some(nursery) = prepared.nursery(process.as_raw_pid()) {
            is_ready = true;
            Reply::Serving(nursery).send();
        }
    })?;
    let report = TrialResult::crash("it ended");
    Ok(Finished { report, log })
}

/// One run. If it fails as a fork, that may be why, so a cold one decides.
fn once(launch: &Launch, device: Device, job: &Job, watch: &mut Watch) -> Ran {
    let (mut finished, mut plans) = start(launch, device, job, watch)?;
    let mut why_cold = plans.why_cold.take();
    let is_final = why_cold.is_none() && plans.again.is_none();
    let has_failed = finished.report.outcome == Outcome::Crash && is_final;
    if launch.nursery().is_some() && (has_failed || plans.must_run_cold) {
        (finished, plans) = start(&launch.forked_from(None), device, job, watch)?;
        let only_warm = || "it fails when its libraries are imported ahead of it".into();
        why_cold = why_cold.or(finished.report.has_verdict().then(only_warm));
    }
    let news = why_cold.map(News::Cold).into_iter();
    (news.chain(plans.recipe.take().map(News::Learnt))).for_each(|it| Reply::News(it).send());
    Ok((finished, plans))
}

fn start(launch: &Launch, device: Device, job: &Job, watch: &mut Watch) -> Ran {
    // Each run has the whole timeout.
    Reply::Started.send();
    watch.extend_clock(job.timeout);
    let prepared = launch.prepare(device, &job.card, job.limits);
    let prepared = prepared.map_err(TrialResult::crash)?;
    watch.tree.nursery = launch.nursery().and_then(|it| Pid::from_raw(it.process));
    let host = HostMeter::start(watch.tree, job.limits.host_bytes);
    let (mut told, mut told_bytes) = (Instant::now(), 0);
    let (ended, log) = watch.run_logged(prepared.command(), |_, output| {
        if told.elapsed() > BETWEEN_NEWS {
            let printed = Some(output.since(told_bytes)).filter(|text| !text.is_empty());
            let news = printed.map(News::Printed).into_iter();
            (news.chain(prepared.doing().map(News::Doing))).for_each(|it| Reply::News(it).send());
            (told, told_bytes) = (Instant::now(), output.total_bytes());
        }
    })?;
    let (report, plans) = match ended {
        Ok(status) => {
            let (log, host) = (&log, host.peak());
            let ending = CommandEnding { status, log, host };
            (prepared.interpret(ending), prepared.plans())
        }
        Err(cut) => {
            let plans = Plans {
                again: None,
                ..prepared.plans()
            };
            (cut.report(job), plans)
        }
    };
    Ok((Finished { report, log }, plans))
}

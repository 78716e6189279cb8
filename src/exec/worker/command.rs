//! Runs a user's command as often as its trial needs.
//!
//! The probe may ask for another run, with a plan that only it reads: to take in full a step that
//! it had coasted through, or to do without a shortcut that the script did not survive.

use std::time::Duration;

use super::start::{Ran, start};
use super::watch::Watch;
use crate::exec::protocol::{Finished, Job, News, Reply};
use crate::record::{Device, Outcome, TrialResult, Unseen, Warning};
use crate::script::{Cudnn, Launch};

/// The probe gives up sooner.
const MOST_RUNS: usize = 8;
/// The share of the timeout after which a rehearsal ends itself, with what it has seen.
const REHEARSAL_CLOCK: f64 = 0.8;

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

/// One run. If it fails as a fork, that may be why, so a cold one decides.
fn once(launch: &Launch, device: Device, job: &Job, watch: &mut Watch) -> Ran {
    let (mut finished, mut plans) = start(launch, device, job, watch)?;
    let mut why_cold = plans.why_cold.take();
    let is_final = why_cold.is_none() && plans.again.is_none();
    let has_failed = finished.report.outcome == Outcome::Crash && is_final;
    if let Some(nursery) = launch.nursery() {
        let unasked = nursery.expects.difference(&plans.imported).next().cloned();
        let unasked = unasked.filter(|_| is_final && finished.report.has_verdict());
        Reply::News(News::Imported(plans.imported.clone())).send();
        if has_failed || plans.must_run_cold || unasked.is_some() {
            (finished, plans) = start(&launch.forked_from(None), device, job, watch)?;
            why_cold = why_cold.or(match (unasked, finished.report.outcome) {
                (Some(module), Outcome::Fits) => Some(format!("only some trials import {module}")),
                (None, Outcome::Fits | Outcome::Oom) => {
                    Some("it fails when its libraries are imported ahead of it".into())
                }
                // An OOM may have come before the import.
                _ => None,
            });
        }
    }
    let news = why_cold.map(News::Cold).into_iter();
    (news.chain(plans.recipe.take().map(News::Learnt))).for_each(|it| Reply::News(it).send());
    Ok((finished, plans))
}

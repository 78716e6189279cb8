//! The runs of a user's command, for one choice of ranks and one device.

use std::time::Duration;

use super::{DataUse, History, OrRun, Order, Preparation, Ran};
use crate::exec::protocol::{Finished, Job, News};
use crate::gpu::size::GIB;
use crate::record::{Device, NoReplay, Outcome, Reason, Unseen, UnseenKind, Warning};
use crate::script::{Again, Cudnn, Launch};

/// Plans run out sooner.
const MOST_OBSTACLES: usize = 7;
/// The share of the timeout after which a rehearsal ends itself, with what it has seen.
const REHEARSAL_CLOCK: f64 = 0.8;

/// A short trial or a rehearsal, as the job says.
pub(super) fn trial(reason: Reason, job: &Job, history: &mut History) -> OrRun<Finished> {
    let Some(rehearsal) = rehearsal_of(job) else {
        return Ok(past_obstacles(Order::new(reason, job), history)?.finished);
    };
    let rehearsal = Order::new(reason, &rehearsal);
    let Ran {
        finished, findings, ..
    } = past_obstacles(rehearsal.clone(), history)?;
    let is_roomy = finished.report.measurement.ample_bytes() <= Some(job.limits.budget_bytes);
    match finished.report.outcome {
        // A script may also hang after its loop, as one that serves its model does.
        Outcome::Crash | Outcome::Timeout if findings.ran_a_model => {
            let short = past_obstacles(Order::new(Reason::RehearsalFailed, job), history)?;
            Ok(in_place_of_rehearsal(short.finished, &finished))
        }
        // Only a close fit is worth a second run, since PyTorch takes a smaller plan where it must.
        Outcome::Fits if is_roomy && findings.cudnn.is_some() => Ok(finished),
        Outcome::Fits => {
            let planned = rehearsal.changed(Reason::CudnnPlans, |launch| match &findings.worst {
                Some(worst) => launch.following(worst).with_cudnn_plans(),
                None => launch.with_cudnn_plans(),
            });
            with_workspaces(finished, findings.cudnn, planned, history)
        }
        _ => Ok(finished),
    }
}

/// The job with a probe that follows the script to its end, if it asks for that.
pub(super) fn rehearsal_of(job: &Job) -> Option<Job> {
    let (work, clock) = (job.rehearsal?, job.timeout.mul_f64(REHEARSAL_CLOCK));
    Some(job.with_launch(|launch| launch.rehearsing(work, clock)))
}

pub(super) fn in_place_of_rehearsal(mut short: Finished, failed: &Finished) -> Finished {
    // Under a lower cap the rehearsal may run out before it fails.
    short.report.measurement.distrust_replay(NoReplay::CutShort);
    if short.report.outcome == Outcome::Fits {
        let detail = failed.report.detail.clone().unwrap_or_default();
        short.report.measurement.unseen = vec![Unseen::RehearsalFailed { detail }.into()];
        short.log.insert_str(0, &failed.log);
    }
    short
}

/// cuDNN's plans lean high, so they steer nothing. But what fits must fit with them too.
pub(super) fn with_workspaces(
    mut fitted: Finished,
    cudnn: Option<Cudnn>,
    planned: Order,
    history: &mut History,
) -> OrRun<Finished> {
    let measurement = &mut fitted.report.measurement;
    let cause = match cudnn {
        None => {
            measurement.peak_with_workspaces_bytes = measurement.peak_reserved_bytes;
            return Ok(fitted);
        }
        Some(Cudnn::CannotPlan) => "before 9.8 it cannot plan without a card".into(),
        Some(Cudnn::CanPlan) => {
            let mut planned = past_obstacles(planned, history)?.finished;
            let second = &mut planned.report.measurement;
            let failure = (second.unseen.iter()).find(|it| it.is(UnseenKind::ScriptFailed));
            let detail = match (planned.report.outcome, failure) {
                (Outcome::Oom, _) => {
                    second.warn(Warning::WorkspacesDoNotFit);
                    return Ok(planned);
                }
                (Outcome::Fits, None) => {
                    measurement.peak_with_workspaces_bytes = second.peak_reserved_bytes;
                    return Ok(fitted);
                }
                // A script that fails part way has not shown its peak.
                (_, Some(failure)) => failure.message.clone(),
                (_, None) => planned.report.detail.unwrap_or_default(),
            };
            fitted.log.insert_str(0, &planned.log);
            format!("in the run with its plans, {detail}")
        }
    };
    (measurement.unseen).push(Unseen::WorkspacesNotCounted { cause }.into());
    Ok(fitted)
}

/// Runs the command until the probe meets nothing that another run could get past: a step that it
/// had coasted through, or a shortcut that the script did not survive.
pub(super) fn past_obstacles(order: Order, history: &mut History) -> OrRun<Ran> {
    let mut ran = warm_or_cold(order.clone(), history)?;
    for _ in 0..MOST_OBSTACLES {
        let Some(Again { obstacle, plan }) = &ran.findings.again else {
            break;
        };
        let again = order.changed(Reason::Obstacle(*obstacle), |launch| launch.following(plan));
        let replaced = ran.finished.report.measurement.fits_from_bytes;
        ran = warm_or_cold(again, history)?;
        // Under a lower cap the earlier run may be the one to run out.
        let measurement = &mut ran.finished.report.measurement;
        match (replaced, &mut measurement.fits_from_bytes) {
            (Some(earlier), Some(bytes)) => *bytes = earlier.max(*bytes),
            _ => measurement.distrust_replay(NoReplay::Restarted),
        }
    }
    Ok(ran)
}

/// If a run fails as a fork, that may be why, so a cold one decides.
fn warm_or_cold(order: Order, history: &mut History) -> OrRun<Ran> {
    let mut ran = with_data(order.clone(), history)?;
    let mut why_cold = ran.findings.why_cold.take();
    let is_final = why_cold.is_none() && ran.findings.again.is_none();
    let has_failed = ran.outcome() == Outcome::Crash && is_final;
    if let Some(nursery) = order.job.launch().and_then(Launch::nursery) {
        let imported = &ran.findings.imported;
        let unasked = nursery.expects.difference(imported).next().cloned();
        let unasked = unasked.filter(|_| is_final && ran.finished.report.has_verdict());
        history.news.push(News::Imported(imported.clone()));
        if has_failed || ran.findings.must_run_cold || unasked.is_some() {
            let cold = order.changed(Reason::Cold, |launch| launch.forked_from(None));
            ran = with_data(cold, history)?;
            why_cold = why_cold.or(match (unasked, ran.outcome()) {
                (Some(module), Outcome::Fits) => Some(format!("only some trials import {module}")),
                (None, Outcome::Fits | Outcome::Oom) => {
                    Some("it fails when its libraries are imported ahead of it".into())
                }
                // An OOM may have come before the import.
                _ => None,
            });
        }
    }
    history.news.extend(why_cold.map(News::Cold));
    (history.news).extend(ran.findings.recipe.take().map(News::Learnt));
    Ok(ran)
}

/// If a run goes wrong on the data that other trials prepared, one on its own data decides.
fn with_data(order: Order, history: &mut History) -> OrRun<Ran> {
    let ran = history.run(order.clone())?;
    if may_be_its_datas_fault(&ran) {
        return history.run(Order {
            reason: Reason::OwnData,
            preparation: Preparation::Own,
            ..order
        });
    }
    if matches!(ran.data, DataUse::FirstToPrepare)
        && ran.finished.report.has_verdict()
        && let Some(contrast) = order.job.launch().and_then(Launch::contrast)
    {
        // Its configuration is an extreme one, so it gets only a few times what this trial took.
        let mut job = order.job.with_launch(|_| contrast);
        let patience = Duration::from_secs_f64(history.seconds * 3.0 + 30.0);
        let host = ran.finished.report.measurement.host;
        let host_bytes = 2 * host.map_or(0, |host| host.unique_bytes) + GIB;
        job.timeout = job.timeout.min(patience);
        job.limits.host_bytes = job.limits.host_bytes.or(Some(host_bytes));
        job.device = Device::Dry;
        history.run(Order {
            preparation: Preparation::Only,
            ..Order::new(Reason::Contrast, &job)
        })?;
    }
    Ok(ran)
}

fn may_be_its_datas_fault(ran: &Ran) -> bool {
    let DataUse::Shared {
        went_astray,
        got_past_preparing,
    } = ran.data
    else {
        return false;
    };
    went_astray
        || match ran.outcome() {
            // The probe may have stopped it, to ask for another run.
            Outcome::Crash => ran.findings.again.is_none() && !ran.findings.must_run_cold,
            // It may have been waiting for a lock that it found.
            Outcome::Timeout => !got_past_preparing,
            _ => false,
        }
}

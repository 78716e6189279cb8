//! Starts a user's command, on the data that earlier trials prepared if there is any.

use std::process::ExitStatus;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::host::HostMeter;
use super::watch::{Cut, Watch};
use crate::exec::capture::Capture;
use crate::exec::clock::TICK;
use crate::exec::protocol::{Finished, Job, News, Reply};
use crate::gpu::size::GIB;
use crate::record::{Device, Outcome, TrialResult};
use crate::script::{Attendance, CommandEnding, Data, Launch, Offer, Plans, Run};

const BETWEEN_NEWS: Duration = Duration::from_millis(250);

pub(super) type Ran = Result<(Finished, Plans), Box<TrialResult>>;

struct Ended {
    finished: Finished,
    plans: Plans,
    seen: Attendance,
    offer: Option<Offer>,
}

pub(super) fn start(launch: &Launch, device: Device, job: &Job, watch: &mut Watch) -> Ran {
    let shelf = launch.shelf(&mut || {
        restart_clock(job, watch);
        thread::sleep(TICK);
        watch.check().is_ok()
    });
    watch.check().map_err(|cut| cut.report(job))?;
    let Some(mut shelf) = shelf.map_err(TrialResult::crash)? else {
        let ended = run(launch, device, Data::Own, job, watch)?;
        return Ok((ended.finished, ended.plans));
    };
    let layer = shelf.layer_for(&job.config);
    if let Some(layer) = layer {
        let ended = run(launch, device, Data::From(layer), job, watch)?;
        if !ended.may_be_its_datas_fault() {
            return Ok((ended.finished, ended.plans));
        }
    }
    let (had_to, limit) = (layer.is_some(), shelf.limit);
    let mut ended = run(launch, device, Data::Kept(limit), job, watch)?;
    let works = ended.finished.report.has_verdict();
    let mut kept = shelf.add(ended.offer, had_to && works);
    if works
        && !had_to
        && shelf.wants_a_second_opinion()
        && let Some(contrast) = launch.contrast()
        && let Some(offer) = prepare_only(&contrast, &ended.finished.report, limit, job, watch)?
    {
        kept = shelf.add(Some(offer), false);
    }
    if let Err(error) = kept {
        let remark = format!("autotune could not keep what this trial prepared: {error}\n");
        ended.finished.log.insert_str(0, &remark);
    }
    Ok((ended.finished, ended.plans))
}

/// Its configuration is an extreme one, so it gets only a few times what the `trial` before it took.
fn prepare_only(
    contrast: &Launch,
    trial: &TrialResult,
    limit: u64,
    job: &Job,
    watch: &mut Watch,
) -> Result<Option<Offer>, Box<TrialResult>> {
    let mut job = job.clone();
    job.timeout = job
        .timeout
        .min(watch.elapsed() * 3 + Duration::from_secs(30));
    let host = trial.measurement.host.map_or(0, |host| host.unique_bytes);
    job.limits.host_bytes = job.limits.host_bytes.or(Some(2 * host + GIB));
    Ok(run(contrast, Device::Dry, Data::OnlyKept(limit), &job, watch)?.offer)
}

impl Ended {
    fn may_be_its_datas_fault(&self) -> bool {
        // The probe may have stopped it, to ask for another run.
        let is_final = self.plans.again.is_none() && !self.plans.must_run_cold;
        self.seen.went_astray
            || match self.finished.report.outcome {
                Outcome::Crash => is_final,
                // It may have been waiting for a lock that it found.
                Outcome::Timeout => self.seen.place.is_none(),
                _ => false,
            }
    }
}

/// Each run has the whole timeout.
fn restart_clock(job: &Job, watch: &mut Watch) {
    Reply::Started.send();
    watch.extend_clock(job.timeout);
}

fn run(
    launch: &Launch,
    device: Device,
    data: Data,
    job: &Job,
    watch: &mut Watch,
) -> Result<Ended, Box<TrialResult>> {
    restart_clock(job, watch);
    let run = Run::new(launch, device, &job.card, job.limits, data).map_err(TrialResult::crash)?;
    watch.tree.nursery = launch.nursery().and_then(|it| Pid::from_raw(it.process));
    let host = HostMeter::start(watch.tree, job.limits.host_bytes);
    let (mut told, mut told_bytes) = (Instant::now(), 0);
    let (ended, mut log, mut seen) = attended(&run, watch, |_, output| {
        if told.elapsed() > BETWEEN_NEWS {
            let printed = Some(output.since(told_bytes)).filter(|text| !text.is_empty());
            let news = printed.map(News::Printed).into_iter();
            (news.chain(run.doing().map(News::Doing))).for_each(|it| Reply::News(it).send());
            (told, told_bytes) = (Instant::now(), output.total_bytes());
        }
        true
    })?;
    let mut plans = run.plans();
    let (mut report, offer) = match ended {
        Ok(status) => {
            let (log, host) = (&log, host.peak());
            run.interpret(CommandEnding { status, log, host }, &mut seen)
        }
        Err(cut) => {
            plans.again = None;
            (cut.report(job), None)
        }
    };
    run.annotate(&mut report, &mut log, &seen);
    let finished = Finished { report, log };
    Ok(Ended {
        finished,
        plans,
        seen,
        offer,
    })
}

/// Starts a nursery, and sees it out when the driver has no more use for it.
pub(super) fn keep_nursery(
    launch: &Launch,
    job: &Job,
    watch: &mut Watch,
) -> Result<Finished, Box<TrialResult>> {
    Reply::Started.send();
    let run = Run::new(launch, job.device, &job.card, job.limits, Data::Own);
    let run = run.map_err(TrialResult::crash)?;
    let (_, log, _) = attended(&run, watch, |process, _| {
        // Once it is ready, the requests in its folder are its trials'.
        let nursery = run.nursery(process.as_raw_pid());
        nursery.map(|it| Reply::Serving(it).send()).is_none()
    })?;
    let report = TrialResult::crash("it ended");
    Ok(Finished { report, log })
}

/// Runs the command, and grants the probe's requests until `each_tick` says no, which is
/// then its last call.
fn attended(
    run: &Run,
    watch: &mut Watch,
    mut each_tick: impl FnMut(Pid, &Capture) -> bool,
) -> std::io::Result<(Result<ExitStatus, Cut>, String, Attendance)> {
    let (tree, (running, ended)) = (watch.tree, mpsc::channel());
    let mut running = Some(running);
    thread::scope(|scope| {
        let attendant = scope.spawn(move || run.attend(ended, || tree.members()));
        let logged = run.command().and_then(|command| {
            watch.run_logged(command, |process, output| {
                running.take_if(|_| !each_tick(process, output));
            })
        });
        drop(running);
        let seen = attendant.join().expect("attending does not panic");
        logged.map(|(ended, log)| (ended, log, seen))
    })
}

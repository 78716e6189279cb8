//! Makes the runs that [`next_run`] asks for, and tells the driver of each.

use std::sync::Arc;

use super::cards::{Baseline, Cards};
use super::runs::{Next, Order, Preparation, Ran, next_run};
use super::start::start;
use super::supervisor::Supervisor;
use crate::exec::protocol::{Finished, Job, News, Reply, Runnable};
use crate::record::{Device, Evidence, OomKind, Reason, TrialResult};
use crate::script::{Shelf, phantom};
use crate::workload::{Catalog, MeasureError, Target};

/// Runs the job with its cards to itself, and labels the result.
pub(super) fn run(
    job: &Job,
    catalog: Catalog,
    supervisor: &mut Supervisor,
) -> Result<Finished, Box<TrialResult>> {
    let cards = (job.device == Device::Cuda).then(|| Cards::take(job, supervisor));
    let cards = cards.transpose()?;
    let described = cards.as_ref().map(|cards| cards.described(job));
    let job = &job.with_launch(|launch| launch.for_ranks(job.overhead_bytes));

    Reply::Started.send();
    supervisor.start_clock(job.timeout);
    let mut runner = Runner {
        catalog: Arc::new(catalog),
        cards,
        baseline: None,
        shelf: None,
        supervisor,
    };
    let mut history = Vec::new();
    let mut finished = loop {
        match next_run(job, described.as_ref(), &history) {
            Next::Run(order) => history.push(runner.run(*order)?),
            Next::End(finished, news) => {
                news.into_iter().for_each(|it| Reply::News(it).send());
                break *finished;
            }
        }
    };
    let report = &mut finished.report;
    report.seconds = runner.supervisor.elapsed().as_secs_f64();
    if (job.device == Device::Cpu || report.card.is_some()) && !phantom::is_loaded() {
        report.evidence = Evidence::Measured;
    } else {
        report.measurement.timing = None;
    }
    Ok(finished)
}

struct Runner<'a> {
    catalog: Arc<Catalog>,
    cards: Option<Cards>,
    baseline: Option<Baseline>,
    shelf: Option<Shelf>,
    supervisor: &'a mut Supervisor,
}

impl Runner<'_> {
    /// An error ends the trial.
    fn run(&mut self, order: Order) -> Result<Ran, Box<TrialResult>> {
        Reply::News(News::Running(order.reason)).send();
        let (mut job, began) = (order.job, self.supervisor.elapsed());
        let is_on_cards = job.device == Device::Cuda;
        if let Some(cards) = self.cards.as_ref().filter(|_| is_on_cards) {
            let before = match &mut self.baseline {
                Some(before) => before,
                none => none.insert(cards.baseline(&job)?),
            };
            let taken_bytes = before.display_bytes + order.excess_bytes;
            job = job.with_launch(|launch| launch.on_cards(&before.cards));
            job.limits.budget_bytes = job.limits.budget_bytes.saturating_sub(taken_bytes);
        }
        let mut ran = self.start(&job, order.reason, order.preparation)?;
        let Finished { report, log } = &mut ran.finished;
        report.seconds = (self.supervisor.elapsed() - began).as_secs_f64();
        Reply::Ran {
            outcome: report.outcome,
            seconds: report.seconds,
            log: log.clone(),
        }
        .send();
        if let (Some(cards), Some(before), true) = (&self.cards, &self.baseline, is_on_cards) {
            ran.card = cards.use_since(before, &job)?;
        }
        Ok(ran)
    }

    fn start(
        &mut self,
        job: &Job,
        reason: Reason,
        preparation: Preparation,
    ) -> Result<Ran, Box<TrialResult>> {
        match &job.work {
            Runnable::Command(launch) => {
                start(launch, job, preparation, &mut self.shelf, self.supervisor)
            }
            Runnable::Workload(name) => {
                let report =
                    run_workload(name, job, reason, self.catalog.clone(), self.supervisor)?;
                Ok(Finished::from(report).into())
            }
        }
    }
}

fn run_workload(
    name: &str,
    job: &Job,
    reason: Reason,
    catalog: Arc<Catalog>,
    supervisor: &mut Supervisor,
) -> Result<TrialResult, Box<TrialResult>> {
    let target = match job.device {
        Device::Dry => Target::Dry,
        Device::Cpu => Target::Cpu,
        Device::Cuda => Target::Cuda,
        Device::Phantom if reason == Reason::CudnnPlans => Target::PhantomWithPlans,
        Device::Phantom => Target::Phantom,
    };
    let (name, config, limits) = (name.to_owned(), job.config.clone(), job.limits);
    let measure = move || match catalog.get(&name) {
        Some(entry) => entry.measure(&config, target, limits),
        None => Err(MeasureError::Failed(format!(
            "no workload is named `{name}`"
        ))),
    };
    Ok(match supervisor.run_here(measure)? {
        Ok(Some(Ok(measurement))) => TrialResult::of(measurement),
        // It runs again once its own memory is released, and only if the card is then free.
        Ok(Some(Err(MeasureError::CardFull(why)))) => TrialResult::ambiguous(OomKind::Device, why),
        Ok(Some(Err(MeasureError::Failed(reason)))) => TrialResult::crash(reason),
        Ok(None) => TrialResult::crash("the workload panicked"),
        Err(cut) => cut.report(job),
    })
}

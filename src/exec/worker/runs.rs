//! Decides what a trial runs next, from the runs so far. Nothing here starts or reads anything.
//!
//! Each rule is written as if it made its runs itself. [`History::run`] answers with what such a
//! run showed, and the first that has not been made ends the rule, as its error. So a rule may
//! depend on nothing but the trial and those answers.

mod command;
mod on_card;
mod ranks;
#[cfg(test)]
mod tests;
mod whole_process;

use std::slice;

use super::cards::CardUse;
use crate::exec::protocol::{Finished, Job, News, Runnable};
use crate::record::{Device, Outcome, Reason, Unseen};
use crate::script::{Cudnn, Findings, Launch};

/// Of a job that is lost each time.
const MOST_ATTEMPTS: usize = 5;

/// The real cards of a trial.
pub(super) struct LocalCards {
    pub name: String,
    /// The card that the trial answers for, if these would choose other kernels than it does.
    pub stand_in_for: Option<String>,
}

/// One run to make.
#[derive(Clone)]
pub(super) struct Order {
    pub reason: Reason,
    pub job: Job,
    pub preparation: Preparation,
    /// On a real card: what comes off the budget for memory outside the allocator.
    pub excess_bytes: u64,
}

/// How a run comes by the data that its script prepares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Preparation {
    /// From earlier trials, if they left any.
    Shared,
    Own,
    /// It prepares its own, and is then stopped.
    Only,
}

/// What one run showed.
#[derive(Clone)]
pub(super) struct Ran {
    pub finished: Finished,
    pub findings: Findings,
    pub data: DataUse,
    pub card: CardUse,
}

#[derive(Clone, Copy, Default)]
pub(super) enum DataUse {
    #[default]
    Own,
    /// It prepared its own, and no other configuration has yet.
    FirstToPrepare,
    Shared {
        /// The data led the script another way, or lacked something.
        went_astray: bool,
        got_past_preparing: bool,
    },
}

pub(super) enum Next {
    Run(Box<Order>),
    /// With what the runs have shown about warm trials.
    End(Box<Finished>, Vec<News>),
}

pub(super) fn next_run(job: &Job, cards: Option<&LocalCards>, runs: &[Ran]) -> Next {
    if let Some(lost) = lost(runs) {
        return Next::End(lost.into(), Vec::new());
    }
    let mut history = History {
        runs: runs.iter(),
        is_empty: runs.is_empty(),
        seconds: 0.0,
        gpus: 0,
        ran_a_model: false,
        news: Vec::new(),
    };
    let ended = match (&job.work, cards) {
        (Runnable::Workload(_), None) => workload(job, &mut history),
        (Runnable::Workload(_), Some(cards)) => on_card::workload(job, cards, &mut history),
        (Runnable::Command(launch), None) => ranks::run(launch, job, &mut history),
        (Runnable::Command(launch), Some(cards)) => {
            on_card::command(launch, job, cards, &mut history)
        }
    };
    match ended {
        Ok(finished) => Next::End(finished.into(), history.news),
        Err(order) => Next::Run(order),
    }
}

fn workload(job: &Job, history: &mut History) -> OrRun<Finished> {
    let first = history.run(Order::new(Reason::First, job))?;
    if job.device != Device::Phantom || first.outcome() != Outcome::Fits {
        return Ok(first.finished);
    }
    let planned = Order::new(Reason::CudnnPlans, job);
    command::with_workspaces(first.finished, Some(Cudnn::CanPlan), planned, history)
}

/// A run that is taken away says nothing of the script, so no rule may make a verdict of it. The
/// trial ends with the figures of its last fit, if it had one.
fn lost(runs: &[Ran]) -> Option<Finished> {
    let last = runs.last().filter(|ran| ran.outcome() == Outcome::Lost)?;
    let mut lost = last.finished.clone();
    if let Some(fit) = runs.iter().rfind(|ran| ran.outcome() == Outcome::Fits) {
        lost.report.measurement = fit.finished.report.measurement.clone();
        lost.report.measurement.unseen.push(Unseen::CutShort.into());
    }
    Some(lost)
}

/// Why a job whose workers ended so is given to another, if it is. A worker cannot decide this,
/// since it may be what was lost.
pub fn next_attempt(outcomes: &[Outcome]) -> Option<Reason> {
    match outcomes.split_last()? {
        // One kill may be anyone's doing, so it takes a second to count as a sign of an OOM.
        (last @ Outcome::AmbiguousOom, earlier) if !earlier.contains(last) => {
            Some(Reason::Ambiguous)
        }
        (Outcome::Lost, _) if outcomes.len() < MOST_ATTEMPTS => Some(Reason::Lost),
        _ => None,
    }
}

/// What a rule comes to, or else the run that it waits for.
type OrRun<T> = Result<T, Box<Order>>;

struct History<'a> {
    /// Those that no rule has asked for yet.
    runs: slice::Iter<'a, Ran>,
    is_empty: bool,
    /// What the others took.
    seconds: f64,
    /// The most that any of them used, and whether any got past its start-up.
    gpus: u32,
    ran_a_model: bool,
    news: Vec<News>,
}

impl History<'_> {
    fn run(&mut self, mut order: Order) -> OrRun<Ran> {
        if self.is_empty {
            order.reason = Reason::First;
        }
        let ran = self.runs.next().ok_or(order)?;
        self.seconds += ran.finished.report.seconds;
        self.gpus = self.gpus.max(ran.findings.gpus);
        self.ran_a_model |= ran.findings.ran_a_model;
        Ok(ran.clone())
    }
}

impl Order {
    fn new(reason: Reason, job: &Job) -> Self {
        Self {
            reason,
            job: job.clone(),
            preparation: Preparation::Shared,
            excess_bytes: 0,
        }
    }

    /// The same run, with its command changed.
    fn changed(&self, reason: Reason, change: impl FnOnce(&Launch) -> Launch) -> Self {
        let job = self.job.with_launch(change);
        Self {
            reason,
            job,
            ..*self
        }
    }
}

impl From<Finished> for Ran {
    fn from(finished: Finished) -> Self {
        Self {
            finished,
            findings: Findings::default(),
            data: DataUse::default(),
            card: CardUse::default(),
        }
    }
}

impl Ran {
    fn outcome(&self) -> Outcome {
        self.finished.report.outcome
    }
}

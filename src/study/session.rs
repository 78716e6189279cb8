//! One space's trials: those that its journal already holds, and those that are run and added.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::inputs::{self, Inputs};
use super::optimize::Done;
use super::venue::{Size, Venue, Venues};
use super::{Context, DeviceChoice, Error};
use crate::exec;
use crate::exec::{Attempt, Job, Pool, Warming};
use crate::record::{OomKind, Outcome, TrialResult};
use crate::script::Launch;
use crate::search::{self, Search};
use crate::space::{Axis, Config, Space, Subject, Value};
use crate::store::{Folder, Setup, Trial, Version, folder_name, logs_in};

pub struct Study<'a> {
    pub space: &'a Space,
    pub context: &'a Context<'a>,
    pub folder: Folder,
    pub trials_run: usize,
    pub trials_reused: usize,
    /// The error of each trial that ended without a verdict and did not stop the search.
    pub setbacks: Vec<Error>,
    pub(super) searches: Vec<Done>,
    pub inputs: Option<Inputs<'a>>,
    executor: Arc<Warming>,
    build: String,
    subject: String,
    /// Set for a sweep or `--fresh`, which reuses only its own trials.
    afresh: Option<Timestamp>,
    /// For each venue's setup, the positions in the journal of the trials that speak for it.
    usable: Vec<(Setup, Vec<usize>)>,
    /// Copies of trials that also speak for another card. The journal does not hold them.
    borrowed: Vec<Trial>,
}

impl<'a> Study<'a> {
    pub fn open(
        space: &'a Space,
        venues: &Venues,
        context: &'a Context,
        sweep: Option<Timestamp>,
    ) -> Result<Self, Error> {
        let options = &context.options;
        inputs::check_declared(space)?;
        let subject = match &space.subject {
            Subject::Workload(name) => (*name).to_owned(),
            Subject::Command(command) => command.identity(),
        };
        let variant = variant(space, options.device);
        let wait = &mut context.waiter();
        let folder = Folder::claim(&options.out, space, &variant, wait)?;
        folder
            .remarks
            .iter()
            .for_each(|remark| context.observer.warn(remark));
        if folder.name() != folder_name(&space.path, &[]) {
            let path = folder.path.display();
            context.observer.note(&format!(
                "this is a side experiment, so its results go to {path}"
            ));
        }
        if let Subject::Command(command) = &space.subject
            && let names = Vec::from_iter(command.secrets.names()).join(", ")
            && !names.is_empty()
        {
            context.observer.note(&format!(
                "results leave the command's secrets out, and take them from these variables: {names}"
            ));
        }
        let mut study = Self {
            space,
            context,
            trials_run: 0,
            trials_reused: 0,
            setbacks: Vec::new(),
            executor: Warming::over(context.executor.clone()).into(),
            searches: Vec::new(),
            build: exec::build_id()?.into(),
            subject,
            afresh: sweep.or_else(|| options.search.fresh.then(Timestamp::now)),
            usable: Vec::new(),
            borrowed: Vec::new(),
            inputs: Inputs::new(space, &folder.path)?,
            folder,
        };
        venues.all().for_each(|venue| study.admit(venue));
        Ok(study)
    }

    /// Finds the trials in the journal that speak for `venue`.
    pub fn admit(&mut self, venue: &Venue) {
        let setup = self.setup(venue);
        if self.usable.iter().any(|(each, _)| *each == setup) {
            return;
        }
        let trials = &self.folder.trials;
        let mut positions = reusable(trials, &setup, self.afresh);
        if let Some(inputs) = &mut self.inputs {
            positions.retain(|&position| inputs.still_hold(&trials[position]));
        }
        self.usable.push((setup, positions));
    }

    /// Lets `trials` speak for `venue`, except where it has its own.
    pub fn borrow(&mut self, venue: &Venue, trials: Vec<Trial>) {
        let setup = self.setup(venue);
        for mut trial in trials {
            if self
                .find(venue, &trial.config, trial.budget_bytes)
                .is_none()
            {
                trial.setup = setup.clone();
                self.borrowed.push(trial);
            }
        }
    }

    fn pool(&self, venue: &Venue) -> Pool<'a> {
        let mut pool = venue.pool(self.space, self.context);
        pool.executor = self.executor.clone();
        self.context.listening(pool, logs_in(&self.folder.path))
    }

    /// A short trial's whole peak aims the search, whether it fits or not.
    fn job(&self, venue: &Venue, config: &Config, size: &Size) -> Result<Job, Error> {
        let job = venue.job(self.space, config, size, self.context)?;
        let contrast = self.space.contrast(config);
        let contrast = contrast
            .map(|it| Launch::new(self.space, &it))
            .transpose()?;
        let job = job.with_launch(|it| it.afresh(self.afresh).with_contrast(contrast.flatten()));
        Ok(match job.rehearsal {
            None => job.with_launch(|launch| launch.going_past_oom()),
            Some(_) => job,
        })
    }

    fn setup(&self, venue: &Venue) -> Setup {
        Setup {
            build: self.build.clone(),
            subject: self.subject.clone(),
            device: venue.device,
            hardware: venue.hardware.clone(),
            rehearsal: venue.rehearsal,
            no_weights: self.context.options.no_weights && self.inputs.is_some(),
            host_limit_bytes: self.context.host_limit(self.space),
        }
    }

    /// The trials that speak for `venue`, oldest first.
    pub fn known(&self, venue: &Venue) -> impl DoubleEndedIterator<Item = &Trial> {
        let setup = self.setup(venue);
        let of_venue = self.usable.iter().find(|(each, _)| *each == setup);
        let positions = of_venue.into_iter().flat_map(|(_, positions)| positions);
        let borrowed = self.borrowed.iter().filter(move |it| it.setup == setup);
        borrowed.chain(positions.map(|&position| &self.folder.trials[position]))
    }

    fn usable_positions(&self) -> impl Iterator<Item = usize> {
        (self.usable.iter()).flat_map(|(_, positions)| positions.iter().copied())
    }

    /// The trials that would speak for `venue`, but for the card that they ran on.
    pub fn known_on_any_hardware(&self, venue: &Venue) -> impl Iterator<Item = &Trial> {
        let trials = self.usable_positions().map(|at| &self.folder.trials[at]);
        trials.filter(|it| (it.setup.device, it.setup.rehearsal) == (venue.device, venue.rehearsal))
    }

    /// How many of the journal's first `count` trials can be reused and have one of `budgets`.
    pub fn count_usable(&self, count: usize, budgets: &[u64]) -> usize {
        let is_chosen = |&at: &usize| budgets.contains(&self.folder.trials[at].budget_bytes);
        let earlier = self.usable_positions().filter(|&at| at < count);
        earlier.filter(is_chosen).count()
    }

    /// What is left of `--max-trials`.
    pub fn trials_left(&self) -> Option<usize> {
        let limit = self.context.options.search.max_trials?;
        Some(limit.saturating_sub(self.trials_run))
    }

    /// The lists of what the chosen trials read, on any venue.
    pub fn lists_read(&self, is_chosen: impl Fn(&Trial) -> bool) -> BTreeSet<String> {
        let trials = self.usable_positions().map(|at| &self.folder.trials[at]);
        let trials = trials.chain(&self.borrowed);
        let chosen = trials.filter(|trial| is_chosen(trial));
        chosen.flat_map(|trial| trial.inputs.clone()).collect()
    }

    pub fn find(&self, venue: &Venue, config: &Config, budget_bytes: u64) -> Option<&TrialResult> {
        let is_it = |trial: &&Trial| trial.budget_bytes == budget_bytes && trial.config == *config;
        self.known(venue).rfind(is_it).map(|trial| &trial.result)
    }

    /// As `replay`, for a search of trials that have been counted already.
    pub fn inform(&self, venue: &Venue, search: &mut Search) {
        for trial in self.known(venue) {
            search.tell(
                &trial.config,
                trial.budget_bytes,
                as_evidence(&trial.result),
            );
        }
    }

    /// Tells `search` what the journal knows.
    pub fn replay(&mut self, venue: &Venue, search: &mut Search) {
        let mut reused = 0;
        for trial in self.known(venue) {
            let is_in_space = search.tell(
                &trial.config,
                trial.budget_bytes,
                as_evidence(&trial.result),
            );
            let is_asked_for = venue
                .sizes
                .iter()
                .any(|size| size.budget_bytes == trial.budget_bytes);
            reused += usize::from(is_asked_for && is_in_space);
        }
        self.trials_reused += reused;
    }

    /// Runs the trials that `search` asks for, until it is satisfied.
    pub fn satisfy(&mut self, venue: &Venue, search: &mut Search) -> Result<(), Error> {
        let mut pool = self.pool(venue);
        let ended = self.feed(venue, search, &mut pool);
        // A trial that finished while the search was stopping is still worth keeping.
        pool.cancel();
        while let Ok(Some(attempt)) = pool.next() {
            let _ = self.record(venue, &attempt);
        }
        ended
    }

    fn feed(&mut self, venue: &Venue, search: &mut Search, pool: &mut Pool) -> Result<(), Error> {
        loop {
            while pool.has_room()
                && let Some(ask) = search.ask()?
            {
                let size = venue
                    .sizes
                    .iter()
                    .find(|size| size.budget_bytes == ask.budget_bytes);
                let size = size.expect("a search asks only about its own budgets");
                pool.add(self.job(venue, &ask.config, size)?);
            }
            let Some(attempt) = pool.next()? else {
                let is_cut_short = self.context.interrupt.is_set();
                return if is_cut_short {
                    Err(Error::Interrupted)
                } else {
                    Ok(())
                };
            };
            let failure = self.record(venue, &attempt)?;
            let (job, report) = (&attempt.job, &attempt.finished.report);
            match failure {
                Some(failure) if self.may_need_two_samples(&attempt) => self.setbacks.push(failure),
                Some(failure) => self.go_on_after(venue, report.outcome, failure)?,
                None => {}
            }
            if attempt.is_last {
                search.tell(&job.config, job.limits.budget_bytes, as_evidence(report));
            }
        }
    }

    /// Batch norm and `squeeze()` make many a sound script raise at a batch of 1, where ranges start.
    fn may_need_two_samples(&self, attempt: &Attempt) -> bool {
        let is_single = |axis: &Axis| {
            axis.name == "batch_size" && attempt.job.config.0[&axis.name] == Value::Int(1)
        };
        let has_raised = attempt.finished.log.contains("Traceback (most recent call");
        let has_crashed = has_raised && attempt.finished.report.outcome == Outcome::Crash;
        has_crashed && self.setbacks.is_empty() && self.space.searched().any(is_single)
    }

    /// Once something has fitted, the subject works, and the search goes around what fails.
    fn go_on_after(
        &mut self,
        venue: &Venue,
        outcome: Outcome,
        failure: Error,
    ) -> Result<(), Error> {
        match (outcome, self.something_fits(venue)) {
            (Outcome::AmbiguousOom, true) => {}
            (Outcome::AmbiguousOom, false) | (Outcome::Timeout | Outcome::Crash, true) => {
                self.setbacks.push(failure);
            }
            _ => return Err(failure),
        }
        Ok(())
    }

    fn something_fits(&self, venue: &Venue) -> bool {
        self.known(venue)
            .any(|trial| trial.result.outcome == Outcome::Fits)
    }

    /// The trial of one configuration, run now unless the journal has it. It may be ambiguous.
    pub fn obtain(
        &mut self,
        venue: &Venue,
        config: &Config,
        size: &Size,
    ) -> Result<TrialResult, Error> {
        if let Some(report) = self.find(venue, config, size.budget_bytes) {
            return Ok(report.clone());
        }
        let mut pool = self.pool(venue);
        pool.add(self.job(venue, config, size)?);
        while let Some(attempt) = pool.next()? {
            match self.record(venue, &attempt)? {
                Some(failure) if attempt.finished.report.outcome != Outcome::AmbiguousOom => {
                    return Err(failure);
                }
                _ if attempt.is_last => return Ok(attempt.finished.report),
                _ => {}
            }
        }
        Err(Error::Interrupted)
    }

    /// Journals an attempt. If it was its job's last and gave no verdict, also describes that.
    fn record(&mut self, venue: &Venue, attempt: &Attempt) -> Result<Option<Error>, Error> {
        let Attempt {
            job,
            finished,
            is_last,
        } = attempt;
        let report = &finished.report;
        if report.outcome == Outcome::Interrupted {
            return Ok(Some(Error::Interrupted));
        }
        let mut result = report.clone();
        let inputs = match (&mut self.inputs, result.reads.take()) {
            (Some(inputs), Some(reads)) => inputs.keep(&job.config, *reads)?,
            _ => Vec::new(),
        };
        let trial = Trial {
            format: Version,
            at: Timestamp::now(),
            setup: self.setup(venue),
            afresh: self.afresh,
            config: job.config.clone(),
            budget_bytes: job.limits.budget_bytes,
            result,
            inputs,
            log: None,
        };
        let log_file = self
            .folder
            .record(trial, attempt.log_to_keep())?
            .log
            .clone();
        let setup = self.setup(venue);
        for (_, positions) in self.usable.iter_mut().filter(|(each, _)| *each == setup) {
            positions.extend(is_telling(report).then_some(self.folder.trials.len() - 1));
        }
        self.context.observer.trial_ended(self.space, job, report);
        self.trials_run += usize::from(*is_last);
        let log_file = log_file.map(|file| self.folder.path.join(file));
        let failure = || Error::trial(self.space, &job.config, finished, log_file.as_deref());
        Ok((*is_last && !report.has_verdict()).then(failure))
    }
}

/// The positions of the trials that a run may reuse: a fresh run only its own, and any other
/// those since the last fresh run began.
fn reusable(trials: &[Trial], setup: &Setup, afresh: Option<Timestamp>) -> Vec<usize> {
    let (mut positions, mut last_fresh_run) = (Vec::new(), None);
    for (position, trial) in trials.iter().enumerate() {
        if trial.setup != *setup || afresh.is_some() && trial.afresh != afresh {
            continue;
        }
        if trial.afresh.is_some() && trial.afresh != last_fresh_run {
            last_fresh_run = trial.afresh;
            positions.clear();
        }
        let is_lasting = trial.result.has_verdict() && !is_the_machines_fault(trial);
        positions.extend(is_lasting.then_some(position));
    }
    positions
}

/// A lack of host memory that no limit of ours explains, such as a neighbour's appetite, may be gone
/// by the next run. So may the cause of any ambiguous failure, such as a small `/dev/shm`, and what
/// a display held of the card.
fn is_the_machines_fault(trial: &Trial) -> bool {
    let measured = &trial.result.measurement;
    let against_limit = measured.host.zip(trial.setup.host_limit_bytes);
    let was_shared = measured.warnings.iter().any(|it| it.code == "card_shared");
    measured.oom.is_some_and(|oom| match oom.kind {
        OomKind::Host => against_limit.is_none_or(|(host, limit)| host.unique_bytes <= limit),
        OomKind::Device => was_shared,
    })
}

fn is_telling(report: &TrialResult) -> bool {
    report.has_verdict() || report.outcome == Outcome::AmbiguousOom
}

/// What sets a run apart from the space's ordinary search.
fn variant(space: &Space, device: DeviceChoice) -> Vec<String> {
    let overrides = space.overrides.0.iter();
    let mut variant: Vec<_> = overrides
        .map(|(knob, value)| format!("{knob}={value}"))
        .collect();
    variant.sort();
    match device {
        DeviceChoice::Cpu => variant.insert(0, "cpu".into()),
        DeviceChoice::Phantom => variant.insert(0, "phantom".into()),
        _ => {}
    }
    variant
}

fn as_evidence(report: &TrialResult) -> search::Outcome<'_> {
    match report.outcome {
        Outcome::Fits | Outcome::Oom => search::Outcome::Measured(&report.measurement),
        Outcome::AmbiguousOom => search::Outcome::AmbiguousOom,
        _ => search::Outcome::Failed,
    }
}

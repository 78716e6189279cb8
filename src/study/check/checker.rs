//! Gives the verdicts that a check asks for, and runs no trial that an earlier one answers.

use std::cmp::Ordering;
use std::path::PathBuf;

use crate::exec::Finished;
use crate::record::{Device, OomKind, Outcome, Peaks, TrialResult};
use crate::space::{Config, Space, Trend};
use crate::store;
use crate::study::venue::{Size, Venue, is_probed};
use crate::study::{Context, Error, label};

pub struct Checker<'a> {
    pub space: &'a Space,
    pub context: &'a Context<'a>,
    /// The required budget that was found from a trial with these peaks.
    pub requirements: Vec<(Peaks, u64)>,
    trials: Vec<Known>,
}

struct Known {
    venue: Venue,
    config: Config,
    budget_bytes: u64,
    /// The error is the trial's, in words.
    result: Result<TrialResult, String>,
}

impl<'a> Checker<'a> {
    pub fn new(space: &'a Space, context: &'a Context) -> Self {
        Self {
            space,
            context,
            requirements: Vec::new(),
            trials: Vec::new(),
        }
    }

    /// Whether it may try other budgets and values than those that were asked for.
    pub fn explores(&self, venue: &Venue) -> bool {
        let is_simulated = matches!(venue.device, Device::Dry | Device::Phantom);
        let has_a_cap = venue.is_cheap(self.space) || is_probed(self.space);
        is_simulated && has_a_cap && !self.context.options.verdict_only
    }

    /// The space as its file has it, with the ranges that `--set` has fixed.
    pub fn whole_space(&self) -> Option<Space> {
        Space::load(&self.space.path, &self.context.schemas, &[]).ok()
    }

    /// For a card that the user named. It may rest on the trial of another card.
    pub fn asked_verdict(
        &mut self,
        venue: &Venue,
        size: &Size,
        config: &Config,
    ) -> Result<TrialResult, Error> {
        let is_shared = matches!(venue.device, Device::Dry | Device::Phantom);
        let alike = self.alike(venue, config);
        let mut alike = alike.filter(|_| is_shared && !venue.is_cheap(self.space));
        match alike.find_map(|known| known.implies(size.budget_bytes)) {
            Some(Ok(result)) => Ok(result),
            Some(Err(message)) => Err(Error::Trial {
                message,
                excerpt: String::new(),
                hint: None,
            }),
            None => {
                drop(alike);
                self.try_and_keep(venue, size, config, true)
            }
        }
    }

    /// A trial at this very budget.
    pub fn verdict(
        &mut self,
        venue: &Venue,
        size: &Size,
        config: &Config,
    ) -> Result<TrialResult, Error> {
        let is_it = |known: &&Known| known.budget_bytes == size.budget_bytes;
        let known = self.alike(venue, config).find(is_it);
        match known.and_then(|known| known.result.clone().ok()) {
            Some(result) => Ok(result),
            None => self.try_and_keep(venue, size, config, false),
        }
    }

    /// The same for a trial that nobody asked for, whose failure is no error.
    pub fn explore(
        &mut self,
        venue: &Venue,
        size: &Size,
        config: &Config,
    ) -> Result<Option<TrialResult>, Error> {
        match self.verdict(venue, size, config) {
            Err(Error::Trial { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Of the trials that fitted, the one with the largest budget.
    pub fn roomiest_fit(&self, venue: &Venue, config: &Config) -> Option<(u64, TrialResult)> {
        let with_budget = |known: &Known| Some((known.budget_bytes, known.result.clone().ok()?));
        let trials = self.alike(venue, config).filter_map(with_budget);
        let fits = trials.filter(|(_, result)| result.outcome == Outcome::Fits);
        fits.max_by_key(|(budget_bytes, _)| *budget_bytes)
    }

    fn alike(&self, venue: &Venue, config: &Config) -> impl Iterator<Item = &Known> {
        self.trials.iter().filter(move |known| {
            let result = known.result.as_ref();
            let is_universal = result.is_ok_and(|it| it.measurement.any_architecture);
            (known.venue.device, &known.config) == (venue.device, config)
                && (known.venue.hardware == venue.hardware || is_universal)
        })
    }

    fn try_and_keep(
        &mut self,
        venue: &Venue,
        size: &Size,
        config: &Config,
        was_asked_for: bool,
    ) -> Result<TrialResult, Error> {
        let tried = self.try_it(venue, size, config, was_asked_for);
        // A failure at a budget of our own choosing says nothing of the cards.
        if was_asked_for || tried.is_ok() {
            self.trials.push(Known {
                venue: venue.clone(),
                config: config.clone(),
                budget_bytes: size.budget_bytes,
                result: tried.as_ref().map_err(Error::to_string).cloned(),
            });
        }
        tried
    }

    /// A fit or an OOM. An ambiguous failure is an OOM only if the smallest configuration passes.
    fn try_it(
        &self,
        venue: &Venue,
        size: &Size,
        config: &Config,
        was_asked_for: bool,
    ) -> Result<TrialResult, Error> {
        let (finished, log_file) = self.run(venue, size, config)?;
        if finished.report.has_verdict() {
            if let Some(file) = log_file.filter(|_| was_asked_for) {
                let note = format!("its log is {}", file.display());
                self.context.observer.note(&note);
            }
            return Ok(finished.report);
        }
        if finished.report.outcome == Outcome::AmbiguousOom
            && let Some(smaller) = self.smaller(config)
            && self.run(venue, size, &smaller)?.0.report.outcome == Outcome::Fits
        {
            let passed = format!("{} passed", label(self.space, &smaller));
            return Ok(finished.report.into_inferred_oom(&passed));
        }
        let log_file = log_file.as_deref();
        Err(Error::trial(self.space, config, &finished, log_file))
    }

    /// `config` with each knob of known trend at the light end of the range in the space file.
    fn smaller(&self, config: &Config) -> Option<Config> {
        let mut smaller = config.clone();
        for axis in self.whole_space()?.searched() {
            let (lightest, lighter) = match axis.trend {
                Trend::Grows => (axis.value(0), Ordering::Less),
                Trend::Falls => (axis.value(axis.count() - 1), Ordering::Greater),
                Trend::Any => continue,
            };
            let value = smaller.0.get_mut(&axis.name)?;
            if lightest.as_number().partial_cmp(&value.as_number()) == Some(lighter) {
                *value = lightest;
            }
        }
        (smaller != *config).then_some(smaller)
    }

    fn run(
        &self,
        venue: &Venue,
        size: &Size,
        config: &Config,
    ) -> Result<(Finished, Option<PathBuf>), Error> {
        let (out, observer) = (&self.context.options.out, self.context.observer);
        let mut pool = (self.context).listening(
            venue.pool(self.space, self.context),
            store::check_logs_in(out),
        );
        pool.add(venue.job(self.space, config, size, self.context)?);
        while let Some(attempt) = pool.next()? {
            let report = &attempt.finished.report;
            if !attempt.is_last {
                observer.trial_ended(self.space, &attempt.job, report);
                continue;
            }
            let log = attempt.log_to_keep();
            let kept = log.map(|log| store::keep_check_log(out, log));
            let warn = |error: &store::FileError| observer.warn(&error.to_string());
            let log_file = kept.and_then(|kept| kept.inspect_err(warn).ok());
            return Ok((attempt.finished, log_file));
        }
        Err(Error::Interrupted)
    }
}

impl Known {
    /// What a card of the same architecture would show. A fit speaks only for larger budgets, since
    /// a rehearsal looks more closely as the budget nears.
    fn implies(&self, budget_bytes: u64) -> Option<Result<TrialResult, String>> {
        let Ok(result) = &self.result else {
            return Some(self.result.clone());
        };
        let trial = &result.measurement;
        let fits = result.outcome == Outcome::Fits;
        let lacks_ram = trial.oom.is_some_and(|oom| oom.kind == OomKind::Host);
        if budget_bytes == self.budget_bytes
            || lacks_ram
            || fits && budget_bytes > self.budget_bytes
        {
            return Some(Ok(result.clone()));
        }
        (fits && trial.whole_peak() > Some(budget_bytes)).then(|| {
            let mut failed = result.clone().into_oom(OomKind::Device);
            failed.measurement.ran_past_oom = true;
            failed.measurement.unseen.clear();
            Ok(failed)
        })
    }
}

//! Runs trials, journals each, and decides which failures end a search.

use jiff::Timestamp;

use super::Trials;
use crate::exec::{Attempt, Job, News, Pool};
use crate::record::{Outcome, Recommendation, TrialResult};
use crate::script::Launch;
use crate::search::{Foreseen, Search};
use crate::space::{Axis, Config, Value};
use crate::store::{Trial, Version};
use crate::study::Error;
use crate::study::found::recommendation;
use crate::study::venue::{Size, Venue};

impl<'a> Trials<'a> {
    /// One trial, whatever the journal has. It may be ambiguous.
    pub fn run(
        &mut self,
        venue: &Venue,
        config: &Config,
        size: &Size,
    ) -> Result<TrialResult, Error> {
        let mut pool = self.pool(venue);
        pool.add(self.job(venue, config, size, !self.wants_breakdowns)?);
        while let Some(attempt) = pool.next()? {
            let report = &attempt.finished.report;
            if report.is_partial() {
                self.tell_so_far(venue, config, size, report);
            }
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

    /// So that the user has something, should the work stop here.
    pub fn tell_so_far(&self, venue: &Venue, config: &Config, size: &Size, report: &TrialResult) {
        self.context.observer.answer_so_far(Recommendation {
            config: Some(config.clone()),
            ..recommendation(self.space, venue, size, report.clone(), self.context)
        });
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
        let size_of = |budget_bytes: u64| {
            let size = (venue.sizes.iter()).find(|size| size.budget_bytes == budget_bytes);
            size.expect("a search asks only about its own budgets")
        };
        loop {
            while pool.has_room()
                && let Some(ask) = search.ask()?
            {
                let size = size_of(ask.budget_bytes);
                let venue = match search.foreseen(&ask.config, ask.budget_bytes) {
                    Some(Foreseen::Winner) => self.for_a_winner(venue),
                    _ => venue.clone(),
                };
                pool.add(self.asked_job(&venue, &ask.config, size)?);
            }
            let Some(mut attempt) = pool.next()? else {
                return match self.context.interrupt.is_set() {
                    true => Err(Error::Interrupted),
                    false => Ok(()),
                };
            };
            let (job, report) = (&attempt.job, &mut attempt.finished.report);
            report.measurement.foreseen = matches!(
                (
                    search.foreseen(&job.config, job.limits.budget_bytes),
                    report.outcome
                ),
                (Some(Foreseen::Winner), Outcome::Fits) | (Some(Foreseen::Wall), Outcome::Oom)
            );
            let failure = self.record(venue, &attempt)?;
            let (job, report) = (&attempt.job, &attempt.finished.report);
            match failure {
                Some(Error::Interrupted) => return Err(Error::Interrupted),
                // A rehearsal that fails does not tell how its short trial would end.
                _ if job.rehearsal != venue.rehearsal && report.outcome != Outcome::Fits => {
                    if attempt.is_last {
                        let size = size_of(job.limits.budget_bytes);
                        pool.add(self.asked_job(venue, &job.config, size)?);
                    }
                    continue;
                }
                Some(failure) if self.may_need_two_samples(&attempt) => self.setbacks.push(failure),
                Some(failure) => self.go_on_after(venue, report.outcome, failure)?,
                None => {}
            }
            if attempt.is_last {
                search.tell(&job.config, job.limits.budget_bytes, report.into());
                self.lend_traces(venue, search);
            }
        }
    }

    /// It would be rehearsed next, so that is its only trial, unless rehearsals have been failing.
    fn for_a_winner(&self, venue: &Venue) -> Venue {
        let rehearsing = venue.rehearsing(venue.winners_rehearsal);
        let fits = |trial: &Trial| trial.result.outcome == Outcome::Fits;
        match self.known_anywhere(&rehearsing).all(fits) {
            true => rehearsing.clone(),
            false => venue.clone(),
        }
    }

    fn asked_job(&self, venue: &Venue, config: &Config, size: &Size) -> Result<Job, Error> {
        let contrast = self.space.contrast(config);
        let contrast = contrast.map(|it| Launch::new(self.space, &it));
        let contrast = contrast.transpose()?.flatten();
        let job = self.job(venue, config, size, true)?;
        Ok(job.with_launch(|launch| launch.clone().with_contrast(contrast)))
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
        let works = (self.known(venue)).any(|trial| trial.result.outcome == Outcome::Fits);
        match (outcome, works) {
            (Outcome::AmbiguousOom, true) => {}
            (Outcome::AmbiguousOom, false) | (Outcome::Timeout | Outcome::Crash, true) => {
                self.setbacks.push(failure);
            }
            _ => return Err(failure),
        }
        Ok(())
    }

    fn pool(&self, venue: &Venue) -> Pool<'a> {
        let (mut pool, observer) = (venue.pool(self.space, self.context), self.context.observer);
        pool.executor = self.executor.clone();
        pool.live_logs = Some(self.journal.live_logs());
        pool.on_news = Box::new(|news| match news {
            News::Running(reason) => observer.run_started(reason),
            News::Doing(doing) => observer.trial_is(&doing),
            News::Glimpsed(news) => observer.trial_shows(&news.0, &news.1, news.2),
            News::Cold(why) => observer.note(&format!(
                "each trial imports the script's libraries anew, which is slower, because {why}"
            )),
            News::Printed(_) | News::Learnt(_) | News::Imported(_) => {}
        });
        pool
    }

    /// A short trial that `aims` a search gives its whole peak, fit or not, and no breakdown.
    fn job(&self, venue: &Venue, config: &Config, size: &Size, aims: bool) -> Result<Job, Error> {
        let job = venue.job(self.space, config, size, self.context)?;
        let precedent = self.precedent_for(venue, config);
        let job = job.with_launch(|launch| launch.afresh(self.afresh).after(precedent));
        let only_steers = venue.winners_rehearsal.is_some();
        Ok(match job.rehearsal {
            None if aims => job.with_launch(|it| it.going_past_oom().only_steering(only_steers)),
            _ => job,
        })
    }

    /// Journals an attempt. If it was its job's last and gave no verdict, also describes that.
    fn record(&mut self, venue: &Venue, attempt: &Attempt) -> Result<Option<Error>, Error> {
        let (job, report) = (&attempt.job, &attempt.finished.report);
        if report.outcome == Outcome::Interrupted && !report.is_partial() {
            return Ok(Some(Error::Interrupted));
        }
        let (mut result, setup) = (report.clone(), self.setup(&venue.rehearsing(job.rehearsal)));
        let lessons = result.lessons.take().unwrap_or_default();
        let stamps = match (&mut self.inputs, result.reads.take()) {
            (Some(inputs), Some(reads)) => Some(inputs.stamp(&job.config, *reads)?),
            _ => None,
        };
        let trial = Trial {
            format: Version,
            at: Timestamp::now(),
            setup: setup.clone(),
            afresh: self.afresh,
            config: job.config.clone(),
            budget_bytes: job.limits.budget_bytes,
            result,
            inputs: Vec::new(),
            log: None,
        };
        let position = self.journal.trials().len();
        self.journal.record(trial, stamps, attempt.log_to_keep())?;
        self.learn(position, *lessons);
        if report.has_verdict() || report.outcome == Outcome::AmbiguousOom {
            match self.usable.iter_mut().find(|(each, _)| *each == setup) {
                Some((_, positions)) => positions.push(position),
                None => self.usable.push((setup, vec![position])),
            }
        }
        self.context.observer.trial_ended(self.space, job, report);
        self.run_count += usize::from(attempt.is_last);
        let log = self.journal.log_of(&self.journal.trials()[position]);
        let failure = || Error::trial(self.space, &job.config, &attempt.finished, log.as_deref());
        Ok((attempt.is_last && !report.has_verdict()).then(failure))
    }
}

//! Chooses the short trials. A *line* is the configurations that differ only in the main knob.
//! Each line gets a search of its own for the most that fits, where speed is usually highest.

use super::{Entry, Race};
use crate::search::{self, Stop};
use crate::space::{Axis, Config};
use crate::study::Error;
use crate::study::venue::Venue;

/// Up to this many lines are all visited, and every value of a knob that has no more than `FEW`.
const LINES_IF_CHEAP: u128 = 64;
const LINES_OTHERWISE: u128 = 16;
const FEW: u64 = 6;
/// For each size, unless `--max-trials` says otherwise.
const TRIALS_IF_CHEAP: usize = 2_000;
const TRIALS_OTHERWISE: usize = 200;

struct Explorer<'r, 'a, 'b> {
    race: &'r mut Race<'a, 'b>,
    /// For this size alone.
    venue: Venue,
    /// The trials's count of trials at which to stop.
    last_trial: usize,
    /// Each line's lightest configuration, with the index of the most that fits on it.
    visited: Vec<(Config, Option<u64>)>,
    /// Whether every configuration on those lines was tried or ruled out.
    are_settled: bool,
}

impl Race<'_, '_> {
    pub(super) fn explore(&mut self, venue: &Venue, start: &Config) -> Result<Stop, Error> {
        let (space, options) = (self.trials.space, &self.trials.context.options.search);
        let (most_lines, most_trials) = match venue.is_cheap(space) {
            _ if options.exhaustive => (u128::MAX, TRIALS_IF_CHEAP),
            true => (LINES_IF_CHEAP, TRIALS_IF_CHEAP),
            false => (LINES_OTHERWISE, TRIALS_OTHERWISE),
        };
        let lines = space.point_count() / self.main.map_or(1, |at| space.axes[at].count().into());
        let setbacks = self.trials.setbacks.len();
        let trials = self.trials.left().unwrap_or(most_trials);
        let mut explorer = Explorer {
            venue: venue.only(&self.size),
            last_trial: self.trials.run_count.saturating_add(trials),
            race: self,
            visited: Vec::new(),
            are_settled: true,
        };
        explorer.visit(start)?;
        if lines <= most_lines {
            (0..lines).try_for_each(|number| explorer.visit(&explorer.numbered_line(number)))?;
        }
        explorer.climb()?;
        Ok(match explorer.are_settled && lines <= most_lines {
            _ if explorer.race.trials.setbacks.len() > setbacks => Stop::FailedTrials,
            true => Stop::Proven,
            false if explorer.trials_left() == 0 => Stop::TrialLimit,
            false => Stop::NothingFasterNearby,
        })
    }
}

impl Explorer<'_, '_, '_> {
    fn trials_left(&self) -> usize {
        self.last_trial.saturating_sub(self.race.trials.run_count)
    }

    fn best(&self) -> Result<Entry, Error> {
        Ok(self.race.ranking(&self.venue)?.swap_remove(0))
    }

    fn main_axis(&self) -> Option<&Axis> {
        self.race.main.map(|at| &self.race.trials.space.axes[at])
    }

    fn numbered_line(&self, number: u128) -> Config {
        let space = self.race.trials.space;
        let count = |at: usize| match self.race.main {
            Some(main) if main == at => 1,
            _ => u128::from(space.axes[at].count()),
        };
        space.config_at(|at| (number / (0..at).map(count).product::<u128>() % count(at)) as u64)
    }

    /// The index of the most that fits on the line through `config`.
    fn top_of(&mut self, config: &Config) -> Result<Option<u64>, Error> {
        let (space, main) = (self.race.trials.space, self.main_axis().cloned());
        let lightest = main
            .as_ref()
            .map_or(config.clone(), |it| with(config, it, 0));
        if let Some((_, top)) = self.visited.iter().find(|(each, _)| *each == lightest) {
            return Ok(*top);
        }
        let line = self.race.line(config);
        // A search refuses a line that `require` excludes.
        let options = search::Options {
            max_trials: Some(self.trials_left()),
            ..self.venue.plain_options(space)
        };
        let search = (self.race.trials).search(&line, &self.venue, options, |_| true);
        let is_wanted = space.may_match(&line, &self.best()?.score);
        let mut top = None;
        if let Some(mut search) = search.ok().filter(|_| is_wanted) {
            self.race.trials.satisfy(&self.venue, &mut search)?;
            let answer = search.answer(self.race.size.budget_bytes)?;
            self.are_settled &= answer.proven;
            top = answer.best.and_then(|best| index_in(&best, main.as_ref()?));
        }
        self.visited.push((lightest, top));
        Ok(top)
    }

    /// Tries both ends of the line through `config`, or all of a short one.
    fn visit(&mut self, config: &Config) -> Result<(), Error> {
        let (Some(top), Some(main)) = (self.top_of(config)?, self.main_axis().cloned()) else {
            return Ok(());
        };
        let below = if top < FEW { top } else { 1 };
        (0..below).try_for_each(|index| self.try_one(&with(config, &main, index)))?;
        let is_settled = |index| self.needs_no_trial(&with(config, &main, index));
        self.are_settled = self.are_settled && (0..top).all(is_settled);
        Ok(())
    }

    fn needs_no_trial(&self, config: &Config) -> bool {
        let (trials, budget_bytes) = (&self.race.trials, self.race.size.budget_bytes);
        trials.find(&self.venue, config, budget_bytes).is_some()
            || !matches!(trials.space.exclusion(config), Ok(None))
    }

    fn try_one(&mut self, config: &Config) -> Result<(), Error> {
        if self.trials_left() == 0 || self.needs_no_trial(config) {
            return Ok(());
        }
        match (self.race.trials).obtain(&self.venue, config, &self.race.size) {
            Err(failure @ Error::Trial { .. }) => self.race.trials.setbacks.push(failure),
            other => drop(other?),
        }
        Ok(())
    }

    /// Changes one knob of the best at a time, until no change helps.
    fn climb(&mut self) -> Result<(), Error> {
        let space = self.race.trials.space;
        loop {
            let before = self.best()?.config;
            for axis in space.searched() {
                self.vary(axis)?;
            }
            if self.best()?.config == before {
                return Ok(());
            }
        }
    }

    /// Takes strides that halve, and stops once they make no difference that an estimate can show.
    fn vary(&mut self, axis: &Axis) -> Result<(), Error> {
        let is_main = self.main_axis() == Some(axis);
        let start = self.best()?.config;
        let last = match is_main {
            true => self.top_of(&start)?.unwrap_or(0),
            false => axis.count() - 1,
        };
        let step = |this: &mut Self, config: &Config| match is_main {
            true => this.try_one(config),
            false => this.visit(config),
        };
        if last < FEW || !axis.is_numeric() {
            return (0..=last).try_for_each(|index| step(self, &with(&start, axis, index)));
        }
        let mut stride = last;
        while stride > 0 {
            let best = self.best()?;
            let at = index_in(&best.config, axis).unwrap_or(0).min(last);
            let others = [at.saturating_sub(stride), (at + stride).min(last)];
            let others = others.map(|index| with(&best.config, axis, index));
            others.iter().try_for_each(|other| step(self, other))?;
            let ranking = self.race.ranking(&self.venue)?;
            let ties = |other: &Config| {
                (ranking.iter()).any(|it| it.config == *other && self.race.tie(it, &best))
            };
            if ranking[0].config == best.config {
                stride = if others.iter().all(ties) {
                    0
                } else {
                    stride / 2
                };
            }
        }
        Ok(())
    }
}

fn with(config: &Config, axis: &Axis, index: u64) -> Config {
    let mut changed = config.clone();
    changed.0.insert(axis.name.clone(), axis.value(index));
    changed
}

fn index_in(config: &Config, axis: &Axis) -> Option<u64> {
    axis.index_of(config.0.get(&axis.name)?)
}

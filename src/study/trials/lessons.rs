//! Hands what one trial learnt on to the next: traces that aim a search, and a rehearsal's course.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Trials;
use crate::gpu::requests::Requests;
use crate::record::{Ground, Lessons, Outcome, Precedent};
use crate::search::Search;
use crate::space::{Axis, Config, Trend};
use crate::study::Error;
use crate::study::venue::{Size, Venue};

/// Only the latest are kept, which are those near the answers.
const MOST_TRACES: usize = 32;

/// Each with the position of its trial in the journal.
#[derive(Default)]
pub struct Learnt {
    traces: VecDeque<(usize, Arc<Requests>)>,
    precedents: Vec<(usize, Precedent)>,
    /// From a variant of the command whose run takes the same course.
    inherited: Option<Precedent>,
}

impl Trials<'_> {
    pub(super) fn learn(&mut self, position: usize, lessons: Lessons) {
        let (result, learnt) = (&self.journal.trials()[position].result, &mut self.learnt);
        let measured = &result.measurement;
        if let Some((requests, _)) = lessons.requests.zip(measured.fits_from_bytes) {
            learnt.traces.push_front((position, requests.into()));
            learnt.traces.truncate(MOST_TRACES);
        }
        // Growth is measured over the very steps that a precedent leaves out.
        let has_grown = (measured.skips.iter()).any(|it| it.ground == Ground::Extrapolated);
        let is_sound = result.outcome == Outcome::Fits && measured.is_complete() && !has_grown;
        let precedent = lessons.precedent.filter(|_| is_sound);
        (learnt.precedents).extend(precedent.map(|it| (position, it)));
    }

    /// Gives `search` the traces that hold on `venue`.
    pub(super) fn lend_traces(&self, venue: &Venue, search: &mut Search) {
        if self.learnt.traces.is_empty() {
            return;
        }
        for (position, trial) in self.of_venue(venue) {
            if let Some((_, requests)) = self.learnt.traces.iter().find(|it| it.0 == position) {
                search.trace(&trial.config, requests.clone());
            }
        }
    }

    /// Whether the short trial of `config` has run out at `size`, or should by fitted traces.
    pub fn expects_an_oom(
        &mut self,
        venue: &Venue,
        config: &Config,
        size: &Size,
    ) -> Result<bool, Error> {
        if let Some(known) = self.find(venue, config, size.budget_bytes) {
            return Ok(known.outcome == Outcome::Oom);
        }
        let mut search = super::guide(self.space, [].into_iter())?;
        self.lend_traces(venue, &mut search);
        Ok(search.foresees_an_oom(config, size.budget_bytes))
    }

    pub fn inherit(&mut self, precedent: Option<Precedent>) {
        self.learnt.inherited = precedent;
    }

    /// From the longest rehearsal of a configuration that differs only in how large things are.
    pub fn precedent_for(&self, venue: &Venue, config: &Config) -> Option<Precedent> {
        let is_alike = |other: &Config| {
            let is_same = |axis: &Axis| config.0.get(&axis.name) == other.0.get(&axis.name);
            let mut axes = self.space.axes.iter();
            axes.all(|axis| axis.trend != Trend::Any && axis.is_numeric() || is_same(axis))
        };
        let venue = &venue.rehearsing(venue.rehearsal.or(venue.winners_rehearsal));
        let alike = (self.on_any_hardware(venue)).filter(|(_, trial)| is_alike(&trial.config));
        let of_trial = |(position, _)| self.learnt.precedents.iter().find(|it| it.0 == position);
        let precedents = alike.filter_map(of_trial).map(|(_, precedent)| precedent);
        (precedents.chain(&self.learnt.inherited))
            .max_by_key(|it| it.steps)
            .filter(|_| venue.is_simulated())
            .cloned()
    }
}

//! Tries variants of one command on one card. Each has its own trials. They share its imports,
//! and what the first rehearsal learnt of its course, which no remedy changes.

use std::mem;
use std::sync::Arc;

use super::found::{ROOMIER, recommendation};
use super::trials::Trials;
use super::venue::{Venues, is_probed};
use super::{Context, Error, label, or_unknown};
use crate::exec::Warming;
use crate::gpu::size::CardSize;
use crate::record::{Measurement, OomKind, Outcome, Precedent, Recommendation, TrialResult};
use crate::space::Space;
use crate::store::Checks;

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Short,
    /// A rehearsal, unless those are turned off.
    ToTheEnd,
}

pub struct Variants<'a> {
    context: &'a Context<'a>,
    venues: Venues,
    imports: Option<Arc<Warming>>,
    precedent: Option<Precedent>,
    has_rehearsed: bool,
}

impl<'a> Variants<'a> {
    /// On the first of `sizes`.
    pub fn of(space: &Space, sizes: &[CardSize], context: &'a Context) -> Result<Self, Error> {
        if !is_probed(space) {
            let message = format!("{} does not run a PyTorch script", space.path.display());
            let hint = "`autotune check` says which values of its knobs would fit";
            return Err(Error::refused(message, hint));
        }
        Ok(Self {
            context,
            venues: Venues::new(space, &sizes[..sizes.len().min(1)], context)?,
            imports: None,
            precedent: None,
            has_rehearsed: false,
        })
    }

    pub fn card(&self) -> &CardSize {
        &self.venues.sizes[0].card
    }

    /// The default configuration of `space`, with its whole peak whether it fits or not. One that
    /// does not `share_imports` starts a Python of its own.
    pub fn measure(
        &mut self,
        space: &Space,
        depth: Depth,
        share_imports: bool,
    ) -> Result<Recommendation, Error> {
        let (context, size) = (self.context, &self.venues.sizes[0]);
        let rehearsing = self.venues.rehearsing.first();
        let venue = rehearsing.filter(|_| depth == Depth::ToTheEnd);
        let venue = venue.unwrap_or(self.venues.steering(size));
        let (config, warn) = (space.default_config(), |it: &str| context.observer.warn(it));
        let mut journal = Checks::open(&context.options.out, space, &warn);
        let mut trials = Trials::open(space, context, &mut journal, None)?;
        if share_imports {
            trials.share_imports(&mut self.imports);
        }
        trials.inherit(self.precedent.clone());
        let roomy = size.with_budget(size.budget_bytes.saturating_mul(ROOMIER));
        // The first rehearsal is the long one. With room it gets to the end, and shortens the rest.
        let short = trials.find(self.venues.steering(size), &config, size.budget_bytes);
        let is_replayed = short.is_some_and(|it| it.measurement.fits_from_bytes.is_some());
        let is_first = venue.rehearsal.is_some() && !mem::replace(&mut self.has_rehearsed, true);
        let stays_within =
            |it: TrialResult| it.measurement.peak_reserved_bytes <= Some(size.budget_bytes);
        let is_settled = is_first
            && is_replayed
            && or_unknown(trials.obtain(venue, &config, &roomy))?.is_some_and(stays_within);
        let mut report = match is_settled {
            true => trials.verdict(venue, &config, size)?,
            false => trials.obtain(venue, &config, size)?,
        };
        if !report.has_verdict() {
            let (name, detail) = (label(space, &config), report.detail.unwrap_or_default());
            let message = format!("the trial of {name} gave no verdict: {detail}");
            return Err(Error::Trial {
                summary: message.clone(),
                message,
                excerpt: String::new(),
                hint: Some("`autotune check` shows its log"),
            });
        }
        let reached = &mut report.measurement;
        let needs_room = reached.oom.is_some_and(|oom| oom.kind == OomKind::Device);
        if needs_room && !reached.is_whole() && venue.is_simulated() {
            let roomy = or_unknown(trials.obtain(venue, &config, &roomy))?;
            if let Some(whole) = roomy.filter(|it| it.outcome == Outcome::Fits) {
                *reached = Measurement {
                    ran_past_oom: true,
                    oom: reached.oom,
                    oom_site: reached.oom_site.take(),
                    unseen: Vec::new(),
                    ..whole.measurement
                };
            }
        }
        self.precedent = trials.precedent_for(venue, &config);
        Ok(Recommendation {
            config: Some(config),
            ..recommendation(space, venue, size, report, context)
        })
    }
}

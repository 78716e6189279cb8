//! Finds the smallest budget in which a configuration runs: by replay, or else by trials near it.

use std::iter::successors;

use super::Check;
use crate::record::{Measurement, NoReplay, OomKind, Outcome, Peaks, TrialResult};
use crate::search::first_where;
use crate::study::found::ROOMIER;
use crate::study::venue::{Size, Venue};
use crate::study::{Error, or_unknown};

/// Each budget that is tried is this share of the one above it.
const RUNG: f64 = 0.98;
/// How often a simulated card is made larger, for a configuration that keeps running out.
const ENLARGEMENTS: usize = 3;

impl Check<'_> {
    /// Also gives `report` its whole peaks, if an OOM cut them short.
    pub(super) fn required_budget(
        &mut self,
        venue: &Venue,
        size: &Size,
        report: &mut TrialResult,
    ) -> Result<Option<u64>, Error> {
        let fits = report.outcome == Outcome::Fits;
        let agrees = |bytes: &u64| fits == (*bytes <= size.budget_bytes);
        if let Some(bytes) = report.measurement.fits_from_bytes.filter(agrees) {
            return Ok(Some(bytes));
        }
        let Some((enough, roomy)) = self.roomy_fit(venue, size, report)? else {
            return Ok(None);
        };
        if !report.measurement.is_whole() {
            take_peaks(&mut report.measurement, &roomy);
        }
        let peaks = Peaks::from(&roomy);
        let alike = self
            .requirements
            .iter()
            .filter(|(known, _)| *known == peaks);
        let known = roomy
            .fits_from_bytes
            .into_iter()
            .chain(alike.map(|it| it.1));
        if let Some(bytes) = { known }.find(agrees) {
            return Ok(Some(bytes));
        }
        let Some((tensors, reserved)) = peaks.peak_tensor_bytes.zip(peaks.peak_reserved_bytes)
        else {
            return Ok(None);
        };
        let mut too_small = tensors.max(if fits { 0 } else { size.budget_bytes });
        let likely = roomy.likely_fits_from_bytes;
        if let (Some(bytes), Some(NoReplay::CudnnPlans)) = (likely, roomy.no_replay) {
            too_small = too_small.max(bytes.min(enough).saturating_sub(1));
        }
        // What it reserved when it had room is nearly always enough.
        let budgets = [too_small, likely.unwrap_or(reserved), enough];
        let bytes = self.bisect(venue, size, budgets, likely.is_some())?;
        self.requirements.extend(bytes.map(|bytes| (peaks, bytes)));
        Ok(bytes)
    }

    /// Where the guess `is_close`, it and the budget just below it are tried first.
    fn bisect(
        &mut self,
        venue: &Venue,
        size: &Size,
        [mut too_small, guess, enough]: [u64; 3],
        is_close: bool,
    ) -> Result<Option<u64>, Error> {
        let (mut top, mut rise) = (guess.max(too_small + 1).min(enough), 1.0 / RUNG);
        loop {
            let rungs = successors(Some(top), |&above| Some((above as f64 * RUNG) as u64));
            let rungs = Vec::from_iter(rungs.take_while(|&bytes| bytes > too_small));
            let mut without_verdict = None;
            let mut fails = |at| {
                let size = size.with_budget(rungs[at as usize]);
                without_verdict.is_some()
                    || match or_unknown(self.trials.obtain(venue, &self.config, &size)) {
                        Ok(Some(tried)) if tried.has_verdict() => tried.outcome == Outcome::Oom,
                        other => {
                            without_verdict = Some(other);
                            true
                        }
                    }
            };
            let count = rungs.len() as u64;
            let near = count.min(if is_close { 2 } else { 0 });
            let fitted = match first_where(0, near, &mut fails) {
                at if at == near => first_where(near, count, &mut fails),
                at => at,
            } as usize;
            if let Some(tried) = without_verdict {
                return tried.map(|_| None);
            }
            if let Some(&bytes) = rungs[..fitted].last().or((top == enough).then_some(&top)) {
                return Ok(Some(bytes));
            }
            (too_small, top) = (top, enough.min((top as f64 * rise).ceil() as u64));
            rise *= rise;
        }
    }

    /// The least of ever larger budgets in which it fits, with that trial.
    fn roomy_fit(
        &mut self,
        venue: &Venue,
        size: &Size,
        report: &TrialResult,
    ) -> Result<Option<(u64, Measurement)>, Error> {
        let (mut budget_bytes, mut tried) = (size.budget_bytes, Some(report.clone()));
        for _ in 0..ENLARGEMENTS {
            let oom = tried.as_ref().and_then(|result| result.measurement.oom);
            if oom.is_none_or(|oom| oom.kind != OomKind::Device) {
                break;
            }
            budget_bytes = budget_bytes.saturating_mul(ROOMIER);
            let roomy = size.with_budget(budget_bytes);
            tried = or_unknown(self.trials.verdict(venue, &self.config, &roomy))?;
        }
        let fit = tried.filter(|result| result.outcome == Outcome::Fits);
        Ok(fit.map(|result| (budget_bytes, result.measurement)))
    }
}

fn take_peaks(failed: &mut Measurement, whole: &Measurement) {
    *failed = Measurement {
        ran_past_oom: true,
        oom: failed.oom,
        oom_site: failed.oom_site.take(),
        warnings: std::mem::take(&mut failed.warnings),
        unseen: Vec::new(),
        ..whole.clone()
    };
}

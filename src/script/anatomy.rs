//! Where a script's memory went, from the trace and the steps of its fullest process.

use std::collections::BTreeMap;

use super::probe::ProbeRecord;
use super::trace::Trace;
use crate::record::{Anatomy, Breakdown, Moment, Phase};

/// A description that is further than this share from the peak is of another card or moment.
const MISMATCH: f64 = 0.02;
/// By then the optimizer has its state, and the step before has left what it leaves.
const FIRST_STEPS: u64 = 3;
const NOTABLE_RISE: f64 = 1.02;
const STRETCHES_OF_A_RUN: u64 = 32;

pub fn at_peak(
    records: &[ProbeRecord],
    traces: &[Trace],
    peak_bytes: Option<u64>,
) -> Option<(Breakdown, Anatomy)> {
    let peak_bytes = peak_bytes?;
    let described = traces.iter().filter_map(|it| it.described.as_ref());
    let described = described.max_by_key(|it| it.breakdown.total())?;
    let fullest = |it: &&ProbeRecord| it.progress.cards.iter().map(|card| card.tensor_bytes).max();
    let record = records.iter().max_by_key(fullest)?;
    let mut breakdown = described.breakdown;
    let allowed = record.progress.workspace_bytes + (peak_bytes as f64 * MISMATCH) as u64;
    if breakdown.total().abs_diff(peak_bytes) > allowed {
        return None;
    }
    let lasting_bytes = breakdown.total() - breakdown.activations_bytes;
    breakdown.activations_bytes = peak_bytes.checked_sub(lasting_bytes)?;
    let anatomy = Anatomy {
        run: thinned(moments(record)),
        ..described.anatomy.clone()
    };
    Some((breakdown, anatomy))
}

fn moments(record: &ProbeRecord) -> Vec<Moment> {
    let (mut moments, mut highest) = (Vec::new(), 0);
    for (step, site) in record.steps.iter().zip(&record.sites) {
        let is_early = step.phase == Phase::Train && site.training_step <= Some(FIRST_STEPS);
        let is_notable = step.peak_bytes as f64 > highest as f64 * NOTABLE_RISE;
        moments.push(Moment {
            site: site.clone(),
            phase: step.phase,
            peak_bytes: step.peak_bytes,
            is_late_peak: is_notable && !is_early && highest > 0,
        });
        highest = highest.max(step.peak_bytes);
    }
    moments
}

/// Keeps the highest training and validation of each stretch, and the late peaks.
fn thinned(moments: Vec<Moment>) -> Vec<Moment> {
    let step = |moment: &Moment| moment.site.training_step.unwrap_or(0);
    let length = moments.iter().map(step).max().unwrap_or(0) + 1;
    let mut highest = BTreeMap::new();
    for (position, moment) in moments.iter().enumerate() {
        let stretch = step(moment).saturating_mul(STRETCHES_OF_A_RUN) / length;
        let key = (stretch, moment.phase == Phase::Validation);
        let best = highest.entry(key).or_insert(position);
        if moment.peak_bytes > moments[*best].peak_bytes {
            *best = position;
        }
    }
    let is_kept = |(position, moment): &(usize, Moment)| {
        moment.is_late_peak || highest.values().any(|best| best == position)
    };
    let kept = moments.into_iter().enumerate().filter(is_kept);
    kept.map(|(_, moment)| moment).collect()
}

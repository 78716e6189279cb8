//! Holds a run on a real card to its size with all that it takes, in the allocator or beside it.

use super::{LocalCards, OrRun, Order, Ran};
use crate::exec::protocol::Finished;
use crate::exec::worker::cards::{CardUse, DRIFT_BYTES};
use crate::gpu::size::human;
use crate::record::{OomKind, Outcome, Reason, TrialResult, Warning};

/// What a run takes beside the allocator differs a little from one run to the next.
const MOST_RUNS: usize = 3;

/// What a run holds beyond the overhead comes off its budget. Its reserved peak does not show
/// whether it would fit what is left, since PyTorch gives up its cache under a lower cap. So a run
/// that went too high runs again under that cap.
pub(super) fn measure(
    mut order: Order,
    cards: &LocalCards,
    mut run: impl FnMut(Order) -> OrRun<Ran>,
) -> OrRun<Finished> {
    let (job, mut outside_bytes, mut runs) = (order.job.clone(), None, 0);
    loop {
        let Ran {
            mut finished, card, ..
        } = run(order.clone())?;
        runs += 1;
        let report = &mut finished.report;
        let measured = report.measurement.outside_allocator_bytes;
        outside_bytes = outside_bytes.max(measured.map(|bytes| bytes + card.released_bytes));
        let excess = outside_bytes.map_or(0, |bytes| bytes.saturating_sub(job.overhead_bytes));
        let cap_bytes = (job.limits.budget_bytes).saturating_sub(card.display_bytes + excess);

        let went_too_high = report.outcome == Outcome::Fits
            && report.measurement.peak_reserved_bytes > Some(cap_bytes);
        let ran_out = matches!(report.outcome, Outcome::Oom | Outcome::AmbiguousOom);
        if let Some(why) = blame(&card, ran_out, went_too_high) {
            *report = TrialResult::lost(why);
            return Ok(finished);
        }
        if went_too_high && runs < MOST_RUNS {
            (order.reason, order.excess_bytes) = (Reason::LowerCap, excess);
            continue;
        }
        if went_too_high {
            *report = report.clone().into_oom(OomKind::Device);
        }
        report.card = Some(cards.name.clone());
        let measurement = &mut report.measurement;
        measurement.outside_allocator_bytes = outside_bytes;
        if excess > 0 {
            let bytes = excess + job.overhead_bytes;
            measurement.warn(Warning::OutsideAllocator { bytes, excess });
        }
        if card.display_bytes > 0 {
            let bytes = card.display_bytes;
            measurement.warn(Warning::CardShared { bytes });
        }
        return Ok(finished);
    }
}

/// What another process did that may explain the result.
fn blame(card: &CardUse, ran_out: bool, went_too_high: bool) -> Option<String> {
    let taken = human(card.taken_bytes);
    let inflated = (went_too_high && card.taken_bytes > DRIFT_BYTES)
        .then(|| format!("another process took {taken} of the card during the trial"));
    card.crowding.clone().filter(|_| ran_out).or(inflated)
}

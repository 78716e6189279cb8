//! Says when a trace speaks for other budgets than its own: nothing in the run may go by the budget.

use super::{Replay, Trace};
use crate::record::{Measurement, NoReplay};
use crate::script::probe::ProbeRecord;
use crate::script::tenants;
use crate::script::verdict::Judge;

/// One that gives what its own run reserved. There may still be a [`doubt`] about other budgets.
pub(in crate::script) fn replay(
    judge: &Judge,
    found: &Measurement,
    traces: &[Trace],
) -> Result<Replay, NoReplay> {
    let cards = judge.records.iter().flat_map(|it| &it.progress.cards);
    let is_shared = found.ranks.is_some() || tenants::largest_crowd(&judge.records).is_some();
    if is_shared || cards.filter(|card| card.reserved_bytes > 0).count() > 1 {
        return Err(NoReplay::SeveralCards);
    }
    if !ran_to_its_end(judge, found) {
        return Err(NoReplay::CutShort);
    }
    if let Some(reason) = told(judge).find(|reason| is_beyond_the_model(*reason)) {
        return Err(reason);
    }
    let trace = traces
        .iter()
        .filter(|it| it.end() > 0)
        .max_by_key(|it| it.end());
    let (trace, reserved_bytes) = trace
        .zip(found.peak_reserved_bytes)
        .ok_or(NoReplay::NotRecorded)?;
    trace.replay(judge.limits.budget_bytes, reserved_bytes)
}

/// `read_size` is for what only the phantom or the watch on inputs saw.
pub(in crate::script) fn doubt(judge: &Judge, read_size: bool) -> Option<NoReplay> {
    // A fit must also hold in a second run, under the budgets that it is close to.
    let plans = judge.rehearses && judge.records.iter().any(|it| it.findings.cudnn.is_some());
    (told(judge).next())
        .or(read_size.then_some(NoReplay::ReadsMemory))
        .or(plans.then_some(NoReplay::CudnnPlans))
}

fn told<'a>(judge: &'a Judge) -> impl Iterator<Item = NoReplay> + 'a {
    judge.records.iter().flat_map(|it| &it.no_replay).copied()
}

/// As `Measurement::went_by_budget`, whatever else keeps its trace from being replayed.
pub(in crate::script) fn went_by_budget(judge: &Judge, read_size: bool) -> bool {
    read_size
        || told(judge).any(|it| matches!(it, NoReplay::ReadsMemory | NoReplay::SteeredByBudget))
}

/// Whether it fitted, or else lacked nothing but room on the card.
fn ran_to_its_end(judge: &Judge, found: &Measurement) -> bool {
    let against_limit = found.host.zip(judge.limits.host_bytes);
    let lacks_ram = against_limit.is_some_and(|(host, limit)| host.unique_bytes > limit);
    let stopped_kernel = |record: &ProbeRecord| record.stopped_kernel;
    let succeeded = judge.ending.status.success() || judge.records.iter().any(stopped_kernel);
    found.oom.is_none() || found.ran_past_oom && succeeded && !lacks_ram
}

fn is_beyond_the_model(reason: NoReplay) -> bool {
    use NoReplay::{AllocatorSettings, SeveralPools, TooLong};
    matches!(reason, AllocatorSettings | SeveralPools | TooLong)
}

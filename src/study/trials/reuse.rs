//! Which of a journal's trials still count.

use jiff::Timestamp;

use crate::record::{OomKind, UnseenKind, WarningKind};
use crate::store::{Setup, Trial};

/// The positions of the trials that a run may reuse: a fresh run only its own, and any other
/// those since the last fresh run began.
pub fn reusable(trials: &[Trial], setup: &Setup, afresh: Option<Timestamp>) -> Vec<usize> {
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
/// by the next run. So may the cause of any ambiguous failure, such as a small `/dev/shm`, what a
/// display held of the card, and whatever ended a rehearsal before its allowance did.
fn is_the_machines_fault(trial: &Trial) -> bool {
    let measured = &trial.result.measurement;
    let against_limit = measured.host.zip(trial.setup.host_limit_bytes);
    let was_shared = (measured.warnings.iter()).any(|it| it.is(WarningKind::CardShared));
    let cuts = [
        UnseenKind::OutOfTime,
        UnseenKind::OutOfRam,
        UnseenKind::RehearsalFailed,
    ];
    let was_cut = measured
        .unseen
        .iter()
        .any(|it| cuts.iter().any(|cut| it.is(*cut)));
    was_cut
        || measured.oom.is_some_and(|oom| match oom.kind {
            OomKind::Host => against_limit.is_none_or(|(host, limit)| host.unique_bytes <= limit),
            OomKind::Device => was_shared,
        })
}

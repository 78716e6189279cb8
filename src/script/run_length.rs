//! How many steps and validations a script's real run has, with those that its trial left out.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::costs::Tally;
use super::probe::{End, ProbeRecord};
use crate::record::{RunLength, Skipped, Unseen};

/// As `speed/validation.py` reports them.
#[derive(Deserialize)]
pub struct Validations {
    /// One call of each kind.
    kinds: Vec<Tally>,
    rounds: Vec<Round>,
    /// The steps of the real run before each stretch that was left out.
    skips_after: Vec<u64>,
}

#[derive(Deserialize)]
struct Round {
    /// The steps of the real run before it.
    step: u64,
    is_in_epoch: bool,
    /// Of each kind.
    calls: Vec<u64>,
}

/// `None` unless the process was followed to the script's own end.
pub(super) fn of(record: &ProbeRecord) -> Option<RunLength> {
    let is_cut = record.skips.iter().any(|it| {
        let is_open = |reason: &Unseen| matches!(reason, Unseen::UnknownLength { .. });
        it.skip.what == Skipped::Rest || it.reasons.iter().any(is_open)
    });
    if is_cut || record.end != Some(End::Finished) {
        return None;
    }
    let (validations, steps) = (record.validations.as_ref()?, record.progress.steps);
    let calls = validations.calls(steps, record.progress.epochs.is_some());
    let kinds = validations.kinds.iter().zip(calls);
    let validation = kinds.map(|(tally, count)| Some((tally.work()?, count)));
    Some(RunLength {
        steps,
        validation: validation.collect::<Option<_>>()?,
    })
}

impl Validations {
    /// Of each kind, in a run of `steps`.
    fn calls(&self, steps: u64, has_epochs: bool) -> Vec<u64> {
        // No epoch is left out, so each validation between two of them was seen.
        let may_repeat = |round: &&Round| round.is_in_epoch || !has_epochs;
        let (periodic, others): (Vec<_>, Vec<_>) = self.rounds.iter().partition(may_repeat);
        let seen = Vec::from_iter(periodic.iter().map(|it| it.step));
        let periodic = periodic.into_iter().zip(self.repeats(&seen, steps));
        let mut calls = vec![0; self.kinds.len()];
        for (round, repeats) in periodic.chain(others.into_iter().map(|it| (it, 0))) {
            for (total, count) in calls.iter_mut().zip(&round.calls) {
                *total += count * (1 + repeats);
            }
        }
        calls
    }

    /// How often each validation comes again unseen, before the next one that was seen. The interval
    /// is the one that explains most gaps, unless the steps that ran speak against it.
    fn repeats(&self, seen: &[u64], steps: u64) -> Vec<u64> {
        // The start only stands in for a second validation.
        let start = (seen.len() == 1).then_some(&0);
        let marks = Vec::from_iter(start.into_iter().chain(seen).copied());
        let gaps = marks.array_windows().map(|&[a, b]| b.saturating_sub(a));
        let gaps = Vec::from_iter(gaps.filter(|&gap| gap > 0));
        let mut intervals = Vec::from_iter(BTreeSet::from_iter(gaps.iter().copied()));
        intervals.sort_by_cached_key(|&it| gaps.iter().filter(|&gap| gap % it != 0).count());
        for interval in intervals {
            // A script that validates before its first step, and in time, has none after its last.
            let leads = seen.first() == Some(&0) && gaps.first() == Some(&interval);
            let last = steps.saturating_sub(leads.into());
            let ends = seen.iter().skip(1).map(|next| next.saturating_sub(1));
            let (mut repeats, mut missed) = (Vec::new(), 0);
            for (&from, to) in seen.iter().zip(ends.chain([last])) {
                let due_by = |step: u64| step.min(to).saturating_sub(from) / interval;
                // After a skip the script's own count may lag, so its silence proves nothing.
                let next_skip = self.skips_after.partition_point(|&step| step < from);
                let watched = due_by(self.skips_after.get(next_skip).copied().unwrap_or(to));
                missed += watched;
                repeats.push(due_by(to) - watched);
            }
            if missed < gaps.iter().filter(|&&gap| gap == interval).count() as u64 {
                return repeats;
            }
        }
        vec![0; seen.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(seen: &[u64], skips_after: &[u64], has_epochs: bool) -> u64 {
        let round = |&step| Round {
            step,
            is_in_epoch: false,
            calls: vec![1],
        };
        let validations = Validations {
            kinds: vec![Tally::default()],
            rounds: seen.iter().map(round).collect(),
            skips_after: skips_after.into(),
        };
        validations.calls(1000, has_epochs)[0]
    }

    #[test]
    fn validations_go_on_at_their_interval_through_steps_that_were_left_out() {
        assert_eq!(rounds(&[100, 200, 700], &[210, 720], false), 10);
        assert_eq!(rounds(&[100], &[150], false), 10);
        assert_eq!(rounds(&[0, 100, 200], &[210], false), 10);
    }

    #[test]
    fn those_between_epochs_and_one_that_did_not_come_again_hide_no_others() {
        assert_eq!(rounds(&[100, 200, 1000], &[5, 105, 205], true), 3);
        assert_eq!(rounds(&[100], &[250], false), 1);
        assert_eq!(rounds(&[0], &[5], false), 1);
    }

    #[test]
    fn an_extra_validation_at_the_start_or_the_end_sets_no_interval() {
        assert_eq!(rounds(&[0, 1, 101, 201], &[250], false), 11);
        assert_eq!(rounds(&[0, 300, 900, 1000], &[150, 310], false), 5);
    }
}

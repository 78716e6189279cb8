//! Warnings that no single trial can give.

use super::trials::Trials;
use super::venue::{Size, Venue};
use super::{Error, label, or_unknown};
use crate::diagnose::ignored_knob;
use crate::record::{Outcome, Warning};
use crate::space::{Axis, Config, Subject, Trend, Value};
use crate::store::Trial;

/// About the winner at `size`. `steering` ran the short trials that led to it.
pub(super) fn about(
    trials: &mut Trials,
    [steering, deciding]: [&Venue; 2],
    best: &Config,
    size: &Size,
) -> Result<Vec<Warning>, Error> {
    let space = trials.space;
    let is_ambiguous = |trial: &&Trial| {
        trial.budget_bytes == size.budget_bytes && trial.result.outcome == Outcome::AmbiguousOom
    };
    let rival = (trials.known(steering).chain(trials.known(deciding))).find(is_ambiguous);
    let mut warnings = Vec::from_iter(rival.map(|trial| Warning::AmbiguousRival {
        config: label(space, &trial.config),
        detail: trial.result.detail.clone().unwrap_or_default(),
    }));
    if let Subject::Command(_) = space.subject {
        for axis in space.searched() {
            for other in other_values(axis, &best.0[&axis.name]) {
                let mut twins = |venue| twins_agree(trials, venue, axis, &other, best, size);
                // A knob may matter only late in the run, which a short trial cannot show.
                if twins(steering)?.is_some()
                    && let Some(warning) = twins(deciding)?
                {
                    warnings.push(warning);
                    break;
                }
            }
        }
    }
    Ok(warnings)
}

/// For a quantity, its smallest value, and the one below in case it has stopped growing on the
/// way. For a switch, its other position.
fn other_values(axis: &Axis, value: &Value) -> Vec<Value> {
    let Some(at) = axis.index_of(value) else {
        return Vec::new();
    };
    let mut indices = match axis.trend {
        _ if is_switch(axis) => vec![1 - at],
        Trend::Grows if at > 0 => vec![0, at - 1],
        _ => Vec::new(),
    };
    indices.dedup();
    indices.into_iter().map(|index| axis.value(index)).collect()
}

fn is_switch(axis: &Axis) -> bool {
    axis.count() == 2 && !axis.is_numeric()
}

/// Compares the winner with its twin that has `other` for one knob. A quantity that has no effect
/// is pushed to the end of its range, and only then is the twin worth a trial of its own.
fn twins_agree(
    trials: &mut Trials,
    venue: &Venue,
    axis: &Axis,
    other: &Value,
    best: &Config,
    size: &Size,
) -> Result<Option<Warning>, Error> {
    let value = &best.0[&axis.name];
    let mut twin = best.clone();
    twin.0.insert(axis.name.clone(), other.clone());
    let latest = |config: &Config| {
        let is_it = |trial: &&Trial| trial.config == *config && trial.result.has_verdict();
        let at_size = trials.find(venue, config, size.budget_bytes);
        at_size
            .or_else(|| Some(&trials.known(venue).rfind(is_it)?.result))
            .cloned()
    };
    let Some(winner) = latest(best).filter(|trial| trial.measurement.peak_tensor_bytes.is_some())
    else {
        return Ok(None);
    };
    let is_suspect = match is_switch(axis) {
        true => {
            !winner.measurement.phases.is_empty()
                || axis.trend == Trend::Grows && axis.index_of(value) == Some(1)
        }
        false => *value == axis.value(axis.count() - 1),
    };
    let is_worth_a_trial = is_suspect
        && trials.context.options.search.max_trials.is_none()
        && trials.space.unmet_requirement(&twin)?.is_none();
    let twin = match latest(&twin) {
        None if is_worth_a_trial => or_unknown(trials.obtain(venue, &twin, size))?,
        known => known,
    };
    let winner = (value, &winner.measurement);
    Ok(twin.and_then(|twin| ignored_knob(&axis.name, (other, &twin.measurement), winner)))
}

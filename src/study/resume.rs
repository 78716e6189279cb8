//! Tests whether the trials of a sweep's earlier night still speak for tonight.

use super::trials::Trials;
use super::venue::Venues;
use super::{Error, or_unknown};
use crate::record::{Outcome, TrialResult};
use crate::space::Subject;

/// Runs each size's fullest fit again, since a command can change in ways that no input shows.
pub fn still_stands(trials: &mut Trials, venues: &Venues) -> Result<bool, Error> {
    if matches!(trials.space.subject, Subject::Workload(_)) {
        return Ok(true);
    }
    let gist = |result: &TrialResult| (result.outcome, result.measurement.peak_tensor_bytes);
    for venue in &venues.searching {
        for size in &venue.sizes {
            let at_size = trials
                .known(venue)
                .filter(|trial| trial.budget_bytes == size.budget_bytes);
            let fits = at_size.filter(|trial| trial.result.outcome == Outcome::Fits);
            let Some(fullest) = fits.max_by_key(|trial| gist(&trial.result).1) else {
                continue;
            };
            let (config, before) = (fullest.config.clone(), gist(&fullest.result));
            let now = or_unknown(trials.run(venue, &config, size))?;
            if now.as_ref().map(gist) != Some(before) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

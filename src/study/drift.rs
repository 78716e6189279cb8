//! Holds a space to its accepted baseline, so that neither creep nor an old regression is forgotten.

use std::path::Path;
use std::slice;

use super::Error;
use super::compare::{compare, has_grown};
use super::found::Found;
use super::trials::Trials;
use super::venue::Venues;
use crate::record::json::{Best, Comparison};
use crate::store::FileError;
use crate::store::baseline::{self, Baseline, Reported};
use crate::store::history::SweptSize;

/// Compares one size with the last sweep and with its baseline, and brings `baselines` up to date.
pub fn assess(
    trials: &mut Trials,
    venues: &Venues,
    found: &Found,
    earlier: &[Best],
    baselines: &mut Vec<Baseline>,
    threshold: f64,
) -> Result<SweptSize, Error> {
    let mut size = SweptSize {
        best: Best::from(&found.recommendation),
        comparison: compare(trials, venues, found, earlier, threshold)?,
        baseline: None,
        is_reported: false,
    };
    let is_swept = |each: &Baseline| {
        let mut devices = venues.venues_of(&found.size).map(|venue| venue.device);
        each.accepted.gpu_mem == size.best.gpu_mem && devices.any(|it| it == each.accepted.device)
    };
    let position = baselines.iter().position(is_swept);
    let mut reported = None;
    if let Some(stored) = position.map(|position| baselines.remove(position)) {
        let accepted = slice::from_ref(&stored.accepted);
        size.baseline = compare(trials, venues, found, accepted, threshold)?;
        reported = stored.reported;
    }
    let against = size.baseline.as_ref().or(size.comparison.as_ref());
    if let Some(now) = against.filter(|now| is_behind(now)) {
        let reported = reported.filter(|_| now.regression.is_some());
        let is_no_worse = |then: Reported| {
            let peaks = then.peak_tensor_bytes.zip(now.peak_tensor_bytes);
            (now.still_fits || !then.still_fits) && !has_grown(peaks, threshold)
        };
        size.is_reported = reported.is_some_and(is_no_worse);
        let accepted = now.previous.clone();
        let place = position.unwrap_or(baselines.len());
        baselines.insert(place, Baseline { accepted, reported });
    }
    Ok(size)
}

fn is_behind(now: &Comparison) -> bool {
    let peaks = now.previous.peak_tensor_bytes.zip(now.peak_tensor_bytes);
    !now.still_fits || has_grown(peaks, 0.0)
}

/// Notes that the user has heard of these sizes' regressions, or has accepted them.
pub fn acknowledge(folder: &Path, sizes: &[SweptSize], accepts: bool) -> Result<(), FileError> {
    let mut baselines = baseline::read(folder)?;
    for size in sizes {
        let Some(now) = size.baseline.as_ref().or(size.comparison.as_ref()) else {
            continue;
        };
        if accepts {
            baselines.retain(|each| !each.is_for(&now.previous));
        } else if now.regression.is_some() && size.regression().is_some() {
            let own = baselines.iter_mut().find(|each| each.is_for(&now.previous));
            own.into_iter()
                .for_each(|own| own.reported = Some(now.into()));
        }
    }
    baseline::write(folder, baselines)
}

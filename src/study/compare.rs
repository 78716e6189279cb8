//! Tries the previous sweep's recommendations again, to see whether they got worse.

use super::found::{Found, whole_peak};
use super::trials::Trials;
use super::venue::Venues;
use super::{Error, label};
use crate::gpu::size::human;
use crate::record::json::{Best, Comparison};
use crate::record::{OomKind, Outcome};
use crate::space::{Config, Space};

/// Compares with the first of `earlier` that is for this size and a device of this sweep.
pub fn compare(
    trials: &mut Trials,
    venues: &Venues,
    found: &Found,
    earlier: &[Best],
    threshold: f64,
) -> Result<Option<Comparison>, Error> {
    let (space, size) = (trials.space, &found.size);
    let mut for_size = earlier
        .iter()
        .filter(|best| best.gpu_mem == size.card.label);
    let venue_of = |best: &Best| {
        venues
            .venues_of(size)
            .find(|venue| venue.device == best.device)
    };
    let baseline = for_size.find_map(|best| Some((best, venue_of(best)?)));
    let Some((
        previous @ Best {
            config: Some(old), ..
        },
        venue,
    )) = baseline
    else {
        return Ok(None);
    };
    let config = carried_over(space, old);
    if space.refusal(&config).is_some() {
        return Ok(None);
    }
    let report = trials.obtain(venue, &config, size)?;
    let still_fits = report.outcome == Outcome::Fits;
    let peak = whole_peak(trials, venue, &config, size, &report)?;
    let peaks = previous.peak_tensor_bytes.zip(peak);
    let grew_too_much = has_grown(peaks, threshold);
    let lacks_ram = report
        .measurement
        .oom
        .is_some_and(|oom| oom.kind == OomKind::Host);
    let config = label(space, &config);
    let regression = match (still_fits, peaks.map(change)) {
        (true, Some(change)) if grew_too_much => Some(format!("the peak of {config} {change}")),
        (true, _) => None,
        _ if lacks_ram => Some(format!("{config} no longer fits in host RAM")),
        (false, Some(change)) => Some(format!("{config} no longer fits: its peak {change}")),
        (false, None) => Some(format!("{config} no longer fits")),
    };
    let budgets = (previous.budget_bytes, size.budget_bytes);
    let regression = regression.map(|what| match budgets {
        (before, now) if before != now => format!("{what}; the budget {}", change(budgets)),
        _ => what,
    });
    Ok(Some(Comparison {
        previous: previous.clone(),
        still_fits,
        peak_tensor_bytes: peak,
        regression,
    }))
}

/// Whether the second of `peaks` is above the first by more than the fraction `threshold`.
pub fn has_grown(peaks: Option<(u64, u64)>, threshold: f64) -> bool {
    peaks.is_some_and(|(before, now)| now as f64 > before as f64 * (1.0 + threshold))
}

/// What someone who follows the old recommendation runs today: its values for the knobs that
/// are searched, and the space's present values for those that are fixed.
fn carried_over(space: &Space, old: &Config) -> Config {
    let mut config = space.default_config();
    for axis in space.searched() {
        let old = old.0.get(&axis.name);
        if let Some(value) = old.filter(|value| axis.is_numeric() || axis.index_of(value).is_some())
        {
            config.0.insert(axis.name.clone(), value.clone());
        }
    }
    config
}

fn change((before, now): (u64, u64)) -> String {
    if now <= before {
        return format!("is {}, and was {}", human(now), human(before));
    }
    let percent = (now - before) as f64 / before.max(1) as f64 * 100.0;
    let growth = human(now - before);
    format!(
        "grew by {percent:.1}% ({growth}), from {} to {}",
        human(before),
        human(now)
    )
}

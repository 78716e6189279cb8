//! Trials that are expected to fit.

use super::best::best_within;
use super::guided::{Guided, Planned, Purpose};
use super::outlook::Outlook;
use super::{Choice, Heuristic};
use crate::search::Effort;
use crate::search::grid::Region;
use crate::search::proof::Proof;
use crate::search::proof::observations::Finding;
use crate::search::proof::open::Goal;

/// After this many OOMs the model hardly moves, and aiming before every trial would be slow.
const DEEP_IN_A_PROOF: usize = 32;
/// From then on, one choice in this many looks for an aim.
const AIM_INTERVAL: usize = 8;
/// An OOM is unexpected where the model put the peak below this share of the budget.
const UNEXPLAINED: f64 = 0.95;
/// So is a second in a row within the budget, at this logarithmic distance from every peak.
const FAR: f64 = 0.7;
/// How much heavier than the best the model may put a tie that is tried early, as a factor.
const ABOUT_AS_LIGHT: f64 = 1.001;

impl Guided {
    pub fn plan_advance(&mut self, proof: &Proof<'_>) -> Planned {
        let is_free = |&goal: &Goal| goal != Goal::Tie && !self.is_aiming();
        let Some(goal) = self.goal.filter(is_free) else {
            return Ok(None);
        };
        self.refit(proof);
        let aim = |point| (point, Purpose::Aim);
        if proof.has_given_up {
            return Ok(salvage(proof, &self.outlook(proof))?.map(aim));
        }
        if let Some(point) = first_look(proof, &self.outlook(proof))? {
            return Ok(Some(aim(point)));
        }
        let (grid, open) = (proof.grid, proof.open_after_pending(goal));
        if let Some(mut climb) = self.climb.take()
            && let Some(point) = climb.next(grid, &open)?
        {
            self.climb = Some(climb);
            return Ok(Some((point, Purpose::Climb)));
        }
        let outlook = self.outlook(proof);
        if let Some(point) = backtrack(proof, &outlook)? {
            return Ok(Some((point, Purpose::Look)));
        }
        let ooms = proof.bounds.refuted.len();
        let is_refuting = !self.pool.points.is_empty()
            && ooms > DEEP_IN_A_PROOF
            && !ooms.is_multiple_of(AIM_INTERVAL);
        let is_blind = proof.bounds.passes.is_empty() && !outlook.model.knows_bytes;
        if is_refuting || is_blind {
            return Ok(None);
        }
        if let Some(point) = best_within(&open, &outlook.safe, &outlook.likely())? {
            return Ok(Some(aim(point)));
        }
        // Settling a tie before the long proof gives a search that is cut short the same answer.
        let is_proving =
            goal == Goal::Better && proof.options.effort == Effort::Prove && proof.start.is_none();
        let best = proof.bounds.best.as_ref();
        let Some(best) = best.filter(|best| is_proving && best.peak.is_some()) else {
            return Ok(None);
        };
        let ties = proof.open_after_pending(Goal::Tie);
        let about_as_light = outlook.up_to(ABOUT_AS_LIGHT * outlook.level(&best.point));
        let tie = best_within(&ties, &grid.whole(), &about_as_light)?;
        Ok(tie.map(|point| (point, Purpose::Survey)))
    }
}

/// A trial that confirms an earlier winner, or shows that an ambiguous OOM was one.
fn first_look(proof: &Proof<'_>, outlook: &Outlook<'_>) -> Choice {
    let grid = proof.grid;
    if let Some((start, _)) = proof.start
        && outlook.may_fit(start)
        && proof.may_try(start)?
    {
        return Ok(Some(start.clone()));
    }
    for (point, verdict) in &proof.bounds.failures {
        let smallest = grid.class_region(point).low;
        if *verdict == Finding::Ambiguous && proof.may_try(&smallest)? {
            return Ok(Some(smallest));
        }
    }
    Ok(None)
}

/// An OOM that the model did not expect, and that gave no peak, teaches it nothing. A trial on the
/// way there does.
fn backtrack(proof: &Proof<'_>, outlook: &Outlook<'_>) -> Choice {
    let (grid, bounds) = (proof.grid, proof.bounds);
    let mut latest = proof.observations.latest_at(bounds.budget);
    let (Some((miss, record)), Some(best)) = (latest.next(), &bounds.best) else {
        return Ok(None);
    };
    let share = outlook.level(miss) / bounds.budget as f64;
    let is_repeated = (latest.next()).is_some_and(|(before, record)| {
        record.peak.is_none() && outlook.level(before) <= bounds.budget as f64
    });
    let mut peaks = proof.observations.peaks();
    let mut is_far = || peaks.all(|(known, _)| grid.log_distance(known, miss) > FAR);
    let is_unexplained = record.verdict == Finding::OutOfMemory
        && record.peak.is_none()
        && outlook.model.knows_bytes
        && (share < UNEXPLAINED || share <= 1.0 && is_repeated && is_far());
    if !is_unexplained || grid.ordered.len() < 2 || !proof.options.uses(Heuristic::Backtracking) {
        return Ok(None);
    }
    let mut halfway = miss.clone();
    for &dim in grid
        .ordered
        .iter()
        .filter(|&&dim| best.point[dim] < miss[dim])
    {
        halfway[dim] = grid.halfway(dim, best.point[dim], miss[dim]);
    }
    let is_news = bounds.wall_under(grid, &halfway).is_none() && proof.may_try(&halfway)?;
    Ok(is_news.then_some(halfway))
}

/// After too many crashes, the best point that is no larger than one that worked at any budget.
/// A crash there too is the end.
fn salvage(proof: &Proof<'_>, outlook: &Outlook<'_>) -> Choice {
    let (grid, open) = (proof.grid, proof.open(Goal::Better));
    let worked = || proof.observations.anywhere(Finding::Fits);
    let mut failures = proof.bounds.failures.iter();
    if failures.any(|(failure, _)| worked().any(|pass| grid.at_most(failure, pass))) {
        return Ok(None);
    }
    let mut best = None;
    for pass in worked() {
        let below = Region {
            low: grid.class_region(pass).low,
            high: pass.clone(),
        };
        if let Some(point) = best_within(&open, &below, &outlook.likely())? {
            let ranked = Some((grid.score(&point)?, point));
            best = if ranked > best { ranked } else { best };
        }
    }
    let best = best.map(|(_, point)| point);
    Ok(best.filter(|point| !proof.pending.contains(point)))
}

//! What a search has found for one budget.

use super::Proof;
use super::observations::Finding;
use super::open::Goal;
use crate::search::Ask;
use crate::search::grid::Point;
use crate::space::{Config, SpaceError, Value};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Conclusion {
    /// It passed its own trial at this very budget.
    pub best: Option<Config>,
    /// Trials rule out everything better or, without a `best`, everything.
    pub proven: bool,
    pub stop: Stop,
    /// One entry for each searched numeric knob of `best`.
    pub next_up: Vec<NextUp>,
    /// When nothing fits, the trial of the configuration that came closest.
    pub smallest: Option<Ask>,
    /// When asked for, the largest configurations that passed, best first.
    pub frontier: Vec<Config>,
    /// When `frontier` was asked for, whether trials rule out everything that it lacks.
    pub frontier_complete: Option<bool>,
}

/// Why the search went no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Proven,
    /// Better points are untried, but the model expects none of them to fit.
    ModelSeesNothingBetter,
    TrialLimit,
    /// A better point crashed or timed out.
    FailedTrials,
    /// The objective or `require` is too irregular to bound over a space this large.
    TooIrregular,
    /// The objective uses the speed, which no trial bounds for another configuration.
    NothingFasterNearby,
}

/// One step further along one knob, in the direction of more memory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NextUp {
    pub knob: String,
    /// `None` at the end of the range.
    pub value: Option<Value>,
    pub barrier: Barrier,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Barrier {
    EndOfRange,
    /// The `require` or the workload's constraint that forbids it.
    Excluded(String),
    /// Its own trial ran out of memory.
    OutOfMemory(Ask),
    /// This trial, of a configuration no larger or at another budget, needed too much.
    RuledOutBy(Ask),
    /// It fits, and is no better.
    NoGain,
    /// Its trial crashed or timed out.
    Failed,
    Untried,
}

impl Proof<'_> {
    pub fn conclusion(&self, out_of_trials: bool) -> Result<Conclusion, SpaceError> {
        let grid = self.grid;
        let stop = self.stop(Goal::Better, out_of_trials)?;
        let mut next_up = Vec::new();
        for (dim, next) in self.neighbours() {
            next_up.push(NextUp {
                knob: grid.axis(dim).name.clone(),
                value: next
                    .as_ref()
                    .map(|next| grid.axis(dim).value(grid.index(dim, next[dim]))),
                barrier: next.map_or(Ok(Barrier::EndOfRange), |next| self.barrier(&next))?,
            });
        }
        let mut frontier = Vec::new();
        for point in self
            .bounds
            .frontier
            .iter()
            .filter(|_| self.options.frontier)
        {
            frontier.push((grid.score(point)?, point));
        }
        frontier.sort_by(|a, b| b.partial_cmp(a).expect("a score is never NaN"));
        let stop_of_frontier = || self.stop(Goal::Frontier, out_of_trials);
        let frontier_stop = self.options.frontier.then(stop_of_frontier);
        Ok(Conclusion {
            best: self
                .bounds
                .best
                .as_ref()
                .map(|best| grid.config(&best.point)),
            proven: stop == Stop::Proven,
            stop,
            next_up,
            smallest: self
                .bounds
                .best
                .is_none()
                .then(|| self.smallest())
                .flatten(),
            frontier: frontier
                .into_iter()
                .map(|(_, point)| grid.config(point))
                .collect(),
            frontier_complete: frontier_stop.transpose()?.map(|stop| stop == Stop::Proven),
        })
    }

    fn stop(&self, goal: Goal, out_of_trials: bool) -> Result<Stop, SpaceError> {
        let open = self.open(goal).minimal(1)?;
        let is_hidden = self.has_hiding_failure(goal)?;
        Ok(match (open.points.is_empty(), is_hidden) {
            (false, _) if self.has_given_up => Stop::FailedTrials,
            (false, _) if out_of_trials => Stop::TrialLimit,
            (_, true) => Stop::FailedTrials,
            (false, _) => Stop::ModelSeesNothingBetter,
            (true, _) if open.complete => Stop::Proven,
            (true, _) => Stop::TooIrregular,
        })
    }

    fn barrier(&self, point: &Point) -> Result<Barrier, SpaceError> {
        let grid = self.grid;
        let config = grid.config(point);
        if let Some(reason) = grid.space.exclusion(&config)? {
            return Ok(Barrier::Excluded(reason));
        }
        let verdict = self
            .observations
            .at(point, self.bounds.budget)
            .map(|record| record.verdict);
        Ok(match (verdict, self.bounds.wall_under(grid, point)) {
            (Some(Finding::Fits), _) => Barrier::NoGain,
            (Some(Finding::OutOfMemory), _) => Barrier::OutOfMemory(Ask {
                config,
                budget_bytes: self.bounds.budget,
            }),
            (_, Some(wall)) => Barrier::RuledOutBy(self.trial_of(wall)),
            (Some(_), None) => Barrier::Failed,
            (None, None) => Barrier::Untried,
        })
    }

    /// The trial that shows what a wall or a hole needs: at this budget, if there is one.
    fn trial_of(&self, point: &Point) -> Ask {
        let budget = self.bounds.budget;
        let telling = self
            .observations
            .of(point)
            .iter()
            .filter(|record| record.needs > budget || record.budget == budget);
        let record =
            telling.min_by_key(|record| (record.peak.is_none(), record.budget.abs_diff(budget)));
        Ask {
            config: self.grid.config(point),
            budget_bytes: record.map_or(budget, |record| record.budget),
        }
    }

    fn smallest(&self) -> Option<Ask> {
        let peak = |point| {
            self.observations
                .of(point)
                .iter()
                .filter_map(|record| record.peak)
                .min()
                .unwrap_or(u64::MAX)
        };
        let host_need = |point| {
            self.observations
                .of(point)
                .iter()
                .filter_map(|record| record.host_need)
                .min()
        };
        let refuted = self.bounds.walls.iter().chain(&self.bounds.holes);
        let admitted = refuted.filter(|point| self.grid.admits(point).unwrap_or(false));
        admitted
            .min_by_key(|&point| (host_need(point), peak(point), point))
            .map(|point| self.trial_of(point))
    }
}

//! What a search is asked to do, and what it may spend.

use super::choose::Heuristic;
use crate::record::Inference;

/// How far to go for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Until trials rule out everything better.
    Prove,
    /// Until the model sees nothing better, and the proof would be long.
    Economical,
    /// Every point at every budget.
    Exhaustive,
}

/// The kind of a search's trials. It stands for their cost, so that no clock decides an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cost {
    /// Dry trials of a built-in workload. They are so quick that fit need not be taken as monotone.
    BuiltIn,
    /// Short trials of a script on the phantom GPU.
    Simulated,
    /// Rehearsals, trials on real hardware, and commands that run to their end.
    Costly,
}

impl Cost {
    pub fn inference(self) -> Inference {
        match self {
            Self::BuiltIn => Inference::Strict,
            Self::Simulated | Self::Costly => Inference::Monotone,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub effort: Effort,
    pub cost: Cost,
    /// Also finds every largest configuration that fits.
    pub frontier: bool,
    /// Also tries the next value up of each knob, so that the answer can say what it would need.
    pub neighbours: bool,
    /// The most trials to ask for, over all budgets. The default depends on the effort.
    pub max_trials: Option<usize>,
    /// The benchmark switches off one heuristic at a time.
    pub without: Option<Heuristic>,
}

impl Options {
    pub fn new(effort: Effort, cost: Cost) -> Self {
        Self {
            effort,
            cost,
            frontier: false,
            neighbours: false,
            max_trials: None,
            without: None,
        }
    }

    pub(super) fn trial_limit(&self, budgets: usize, knobs: usize) -> usize {
        let for_each_budget: usize = match self.effort {
            Effort::Prove => 2_000,
            Effort::Economical => (40 * knobs).clamp(100, 200),
            Effort::Exhaustive => usize::MAX,
        };
        let for_frontier = if self.frontier { 5 } else { 1 };
        self.max_trials
            .unwrap_or(for_each_budget.saturating_mul(budgets * for_frontier))
    }

    /// An economical search finishes a proof that should take no more trials than this.
    pub(super) fn short_proof(&self) -> usize {
        match self.cost {
            Cost::BuiltIn | Cost::Simulated => 24,
            Cost::Costly => 8,
        }
    }

    pub(super) fn uses(&self, heuristic: Heuristic) -> bool {
        self.without != Some(heuristic)
    }
}

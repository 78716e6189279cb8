//! Chooses trials. A poor choice costs time, and cannot make an answer wrong.

mod advance;
mod best;
mod checks;
mod climb;
mod crashes;
mod guided;
mod listing;
mod luck;
mod outlook;
mod presuming;
mod refute;
mod settle;

use guided::Guided;
use listing::Listing;
use presuming::Presuming;

use super::grid::{Grid, Point};
use super::proof::Proof;
use super::{Effort, Options};
use crate::space::SpaceError;

/// With no more classes than this, each can be searched in its own right.
const FEW_CLASSES: u64 = 12;

/// A point that `Proof::may_try` allows, or nothing for now.
pub(super) type Choice = Result<Option<Point>, SpaceError>;

/// Chooses the trials of one budget.
pub(super) trait Chooser {
    /// A trial that is likely to improve the answer. Every budget gets these first.
    fn advance(&mut self, proof: &Proof<'_>) -> Choice;

    /// A trial that settles what is still open. `None` with no trial running ends the search.
    fn settle(&mut self, _: &Proof<'_>) -> Choice {
        Ok(None)
    }

    /// The proof has just taken in a trial of `point`, at this budget or another.
    fn observe(&mut self, _: &Proof<'_>, _point: &Point, _budget: u64) {}
}

pub(super) fn suited_to(grid: &Grid, options: &Options) -> Box<dyn Chooser> {
    if options.effort == Effort::Exhaustive {
        return Box::new(Listing::new(grid));
    }
    match Presuming::new(grid) {
        Some(presuming) => Box::new(presuming),
        None => Box::new(Guided::default()),
    }
}

/// The rules of thumb that the benchmark weighs, by switching each off in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::EnumIter))]
pub(crate) enum Heuristic {
    /// The first peak sets the size of the second trial.
    FirstStride,
    /// Aims leave room for what the allocator reserves.
    ReservedRoom,
    /// After a miss, the aim backs off by about the model's error.
    Retreat,
    /// Gallops when trials keep fitting against the model's expectation.
    Climbing,
    /// An unexpected OOM with no peak is followed by a trial halfway there.
    Backtracking,
    /// One OOM is placed so as to rule out many points.
    Broadening,
    /// Before the model is believed, it is tested with more and with less of each knob.
    Flanking,
    /// It must also foretell some OOMs, far from other trials.
    SpotChecks,
    /// The model may be the larger of two curves.
    TwoPhases,
    /// Without peaks, a curve separates the fits from the OOMs.
    VerdictCurve,
    /// A class borrows the shape of the others.
    Borrowing,
    /// Peaks near the budget weigh most.
    Nearness,
    /// A few trials look past an OOM whose tensors fitted.
    SecondChances,
}

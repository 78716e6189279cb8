//! Where one budget's edge is thought to lie in each class, in the model's levels.

use rustc_hash::FxHashMap;

use super::best::Allowance;
use super::crashes::Crashes;
use super::{FEW_CLASSES, Heuristic};
use crate::search::grid::{Class, Grid, Point, Region};
use crate::search::model::Model;
use crate::search::proof::Proof;
use crate::search::proof::observations::{Finding, Observation};
use crate::search::{Cost, Options};

/// The second trial grows by the room that the first left, to this power. Memory is at most
/// proportional to most knobs, so that is likely to fit.
const STRIDE_POWER: f64 = 0.75;
/// It grows by at least this factor, since a fixed cost may be what fills the budget.
const LEAST_STRIDE: f64 = 4.0;
/// Without peaks, the end of a range is tried once it is within this factor of a pass.
const TOP_IN_REACH: f64 = 4.0;
/// After a miss, the aim backs off by the model's error and this share of the bracket.
const RETREAT: f64 = 0.15;
/// A trial that reserves this share of the budget may have given up its cache to stay within it.
const AT_THE_CAP: f64 = 0.98;
/// A point may fit unless the model puts it over the budget by this share and twice its error.
const DOUBT: f64 = 0.01;

/// The trials on either side of a class's edge.
#[derive(Clone, Copy)]
struct Bracket {
    /// The highest level that passed, or that of the class's smallest point.
    passed: f64,
    /// The lowest level that did not, or infinity.
    refuted: f64,
    /// The same, leaving out trials that say nothing about larger points.
    walled: f64,
    /// The share of the budget that the peak can take, going by the largest pass's reserved bytes.
    usable: f64,
    top: f64,
}

impl Bracket {
    /// For a class that no trial has touched.
    fn new(grid: &Grid, model: &Model, member: &Point) -> Self {
        let region = grid.class_region(member);
        Self {
            passed: model.level(grid, &region.low),
            refuted: f64::INFINITY,
            walled: f64::INFINITY,
            usable: 1.0,
            top: model.level(grid, &region.high),
        }
    }
}

/// The winner of the short trials, once a longer trial has shown its whole peak.
#[derive(Clone, Copy)]
struct Winner {
    /// The share of the budget that its short trial took. The edge is likely to be there again.
    usable: f64,
    /// Only fragmentation can have refused it, so the edge is likely to be very near.
    tensors_fit: bool,
}

impl Winner {
    fn of(proof: &Proof<'_>) -> Option<Self> {
        let ((point, _), budget) = (proof.start?, proof.bounds.budget);
        let observations = proof.observations;
        let whole_peak = observations.of(point).iter().find_map(|own| own.peak)?;
        let mut earlier = observations
            .guides
            .iter()
            .filter_map(|guide| guide.at(point, budget));
        let short = earlier.find(|record| record.verdict == Finding::Fits)?;
        Some(Self {
            usable: short.peak? as f64 / budget as f64,
            tensors_fit: whole_peak <= budget,
        })
    }
}

pub(super) struct Outlook<'a> {
    grid: &'a Grid,
    pub model: &'a Model,
    budget: f64,
    brackets: FxHashMap<Class, Bracket>,
    options: &'a Options,
    /// The part of the grid where no crash is expected.
    pub safe: Region,
    /// With a single peak, how far in size the next trial may go.
    first_stride: Option<f64>,
    winner: Option<Winner>,
}

impl<'a> Outlook<'a> {
    /// With `heeds_reserved`, aims leave room for what the allocator reserves beyond the peak.
    pub fn new(proof: &Proof<'a>, model: &'a Model, heeds_reserved: bool) -> Self {
        let (grid, observations, bounds) = (proof.grid, proof.observations, proof.bounds);
        let level = |point: &Point| model.level(grid, point);
        let fresh = |point: &Point| Bracket::new(grid, model, point);
        let mut brackets = FxHashMap::default();
        for pass in &bounds.passes {
            let bracket = brackets
                .entry(grid.class(pass))
                .or_insert_with(|| fresh(pass));
            if level(pass) >= bracket.passed {
                let records = observations.of(pass).iter().filter(|_| heeds_reserved);
                let shares = records.filter_map(|record| usable_share(proof, record));
                (bracket.passed, bracket.usable) =
                    (level(pass), shares.reduce(f64::max).unwrap_or(1.0).min(1.0));
            }
        }
        let Crashes { safe, unexplained } = Crashes::of(proof, model.knows_bytes);
        let soft = bounds.holes.iter().chain(unexplained);
        let soft = soft.map(|point| (point, false));
        for (point, is_wall) in bounds.walls.iter().map(|wall| (wall, true)).chain(soft) {
            let bracket = brackets
                .entry(grid.class(point))
                .or_insert_with(|| fresh(point));
            if is_wall {
                bracket.walled = bracket.walled.min(level(point));
            }
            if is_wall || level(point) > bracket.passed {
                bracket.refuted = bracket.refuted.min(level(point));
            }
        }
        let budget = bounds.budget as f64;
        let stride = |(point, peak): (&Point, u64)| {
            level(point) * (budget / peak as f64).powf(STRIDE_POWER).max(LEAST_STRIDE)
        };
        let first_stride = observations
            .peaks()
            .next()
            .filter(|_| !model.knows_bytes && proof.options.uses(Heuristic::FirstStride))
            .map(stride);
        Self {
            grid,
            model,
            budget,
            brackets,
            options: proof.options,
            safe,
            first_stride,
            winner: Winner::of(proof),
        }
    }

    pub fn level(&self, point: &Point) -> f64 {
        self.model.level(self.grid, point)
    }

    fn bracket(&self, point: &Point) -> Bracket {
        let known = self.brackets.get(&self.grid.class(point)).copied();
        known.unwrap_or_else(|| Bracket::new(self.grid, self.model, point))
    }

    fn is_touched(&self, point: &Point) -> bool {
        self.brackets.contains_key(&self.grid.class(point))
    }

    /// Whether it is in one of a few classes, and no trial has been there.
    pub fn is_unexplored(&self, point: &Point) -> bool {
        self.grid.class_count() <= FEW_CLASSES && !self.is_touched(point)
    }

    /// Whether a trial of one point tests the model for the other. Among many classes any does.
    pub fn are_alike(&self, a: &Point, b: &Point) -> bool {
        self.grid.same_class(a, b) || self.grid.class_count() > FEW_CLASSES
    }

    /// The level above which a trial in `point`'s class is expected to rule out all larger points.
    pub fn edge(&self, point: &Point) -> f64 {
        let bracket = self.bracket(point);
        let ceiling = match self.model.knows_bytes {
            true => self.budget,
            false => f64::INFINITY,
        };
        bracket.walled.min(ceiling).max(bracket.passed)
    }

    /// The level to aim a trial at that should fit.
    fn aim(&self, point: &Point) -> f64 {
        let Bracket {
            passed,
            refuted,
            usable,
            top,
            ..
        } = self.bracket(point);
        let halfway = |high: f64| (passed * high).sqrt().min(high);
        if !self.model.knows_bytes {
            return match self.first_stride {
                Some(stride) => stride.min(halfway(refuted)),
                None if refuted.is_infinite() && top < TOP_IN_REACH * passed => top,
                None => halfway(refuted.min(top)),
            };
        }
        let predicted = self.budget * self.winner.map_or(usable, |winner| winner.usable);
        if refuted <= passed {
            halfway(predicted.min(refuted))
        } else if refuted > predicted {
            predicted
        } else if !self.options.uses(Heuristic::Retreat) {
            halfway(refuted)
        } else {
            // The model was wrong about a trial. The more it was out, the further we back off.
            let is_near = self.winner.is_some_and(|winner| winner.tensors_fit);
            let share = if is_near { 0.0 } else { RETREAT };
            let retreat = (predicted - refuted) + share * (refuted - passed);
            halfway(refuted).max(refuted - retreat)
        }
    }

    /// Allows what should fit.
    pub fn likely(&self) -> impl Allowance {
        Levels {
            level: |point: &Point| self.level(point),
            limit: move |point: &Point| self.aim(point),
        }
    }

    pub fn up_to(&self, level: f64) -> impl Allowance {
        Levels {
            level: |point: &Point| self.level(point),
            limit: move |_: &Point| level,
        }
    }

    /// The highest level that might fit in `point`'s class, if the model is a little out.
    fn most_conceivable(&self, point: &Point) -> f64 {
        let margin = 1.0 + DOUBT + 2.0 * self.model.error;
        match (
            self.model.knows_bytes,
            self.model.has_curve(self.grid, point),
        ) {
            (true, false) if self.is_unexplored(point) => f64::INFINITY,
            (true, _) => self.edge(point).max(self.budget) * margin,
            (false, _) => self.edge(point) * margin,
        }
    }

    pub fn may_fit(&self, point: &Point) -> bool {
        self.level(point) <= self.most_conceivable(point)
    }

    /// Allows what may fit.
    pub fn conceivable(&self) -> impl Allowance {
        Levels {
            level: |point: &Point| self.level(point),
            limit: |point: &Point| self.most_conceivable(point),
        }
    }
}

/// The peak's share of what a trial reserved. Where a miss is cheap, one at the cap is ignored.
fn usable_share(proof: &Proof<'_>, record: &Observation) -> Option<f64> {
    let (peak, reserved) = (record.peak? as f64, record.reserved? as f64);
    let is_at_the_cap = reserved > AT_THE_CAP * record.budget as f64;
    (!is_at_the_cap || proof.options.cost != Cost::Simulated).then_some(peak / reserved)
}

/// Allows points up to a logarithmic size, whatever their memory.
pub(super) fn up_to_size(grid: &Grid, log_size: f64) -> impl Allowance {
    Levels {
        level: |point: &Point| grid.log_size(point),
        limit: move |_: &Point| log_size,
    }
}

struct Levels<A, B> {
    level: A,
    limit: B,
}

impl<A: Fn(&Point) -> f64, B: Fn(&Point) -> f64> Allowance for Levels<A, B> {
    fn level(&self, point: &Point) -> f64 {
        (self.level)(point)
    }

    fn limit(&self, point: &Point) -> f64 {
        (self.limit)(point)
    }
}

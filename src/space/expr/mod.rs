//! The expressions of `maximize`, `require` and conditional arguments.

mod interval;
mod lexer;
mod operator;
mod parser;
mod tree;

pub(crate) use interval::Interval;
use tree::Tree;

use super::document::Node;
use super::error::Place;
use super::read_axes::Knobs;
use super::{Axis, SpaceError};

/// The one name that an objective may use beside the knobs'.
pub(super) const SPEED: &str = "samples_per_second";

/// A parsed expression over a space's knobs.
#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pub text: String,
    tree: Tree,
    place: Place,
}

impl Expression {
    pub(super) fn read(node: &Node, knobs: &Knobs<'_>) -> Result<Self, SpaceError> {
        Self::read_objective(node, knobs)?.without_speed()
    }

    pub(super) fn read_objective(node: &Node, knobs: &Knobs<'_>) -> Result<Self, SpaceError> {
        Ok(Self::read_typed(node, knobs)?.0)
    }

    fn without_speed(self) -> Result<Self, SpaceError> {
        if !self.uses_speed() {
            return Ok(self);
        }
        Err(self.place.error(
            format!("`{SPEED}` is known only after a trial, so only `maximize` can use it"),
            format!("for a least speed, start `maximize` with it: `[\"{SPEED} >= 100\", ...]`"),
        ))
    }

    /// Also insists on a truth value, since a bare number is most likely half a comparison.
    pub(super) fn read_condition(node: &Node, knobs: &Knobs<'_>) -> Result<Self, SpaceError> {
        match Self::read_typed(node, knobs)? {
            (expression, true) => expression.without_speed(),
            (expression, false) => Err(node.place.error(
                "a requirement must be true or false",
                format!(
                    "compare it with something, as in `{} <= 1000`",
                    expression.text
                ),
            )),
        }
    }

    fn read_typed(node: &Node, knobs: &Knobs<'_>) -> Result<(Self, bool), SpaceError> {
        let text = node.text()?;
        let (tree, is_condition) = parser::parse(&text, &node.place, knobs)?;
        Ok((
            Self {
                text,
                tree,
                place: node.place.clone(),
            },
            is_condition,
        ))
    }

    pub(super) fn knob(position: usize, name: &str, place: &Place) -> Self {
        Self {
            text: name.into(),
            tree: Tree::Knob(position),
            place: place.clone(),
        }
    }

    pub(super) fn uses(&self, position: usize) -> bool {
        (self.tree).has_leaf(&|leaf| matches!(leaf, &Tree::Knob(used) if used == position))
    }

    pub(super) fn uses_speed(&self) -> bool {
        self.tree.has_leaf(&|leaf| matches!(leaf, Tree::Speed(_)))
    }

    pub(super) fn with_numbers(&self, fixed: &impl Fn(usize) -> Option<f64>) -> Self {
        let mut expression = self.clone();
        expression.tree.fix(fixed);
        expression
    }

    pub(super) fn negated(mut self) -> Self {
        self.tree = Tree::Unary(operator::Unary::Negate, self.tree.into());
        self
    }

    pub(super) fn replaced_by_knob(&self, position: usize, name: &str) -> Self {
        Self::knob(position, name, &self.place)
    }

    /// The value where each of `axes` stands for its entry in `knobs`.
    pub fn evaluate(&self, knobs: &[f64], axes: &[Axis]) -> Result<f64, SpaceError> {
        self.tree.evaluate(knobs).map_err(|fault| {
            let used = axes.iter().enumerate().filter(|&(at, axis)| self.uses(at) && axis.sort() != super::axis::Sort::Label);
            let values: Vec<_> = used.map(|(at, axis)| format!("{} = {}", axis.name, knobs[at])).collect();
            let circumstances = if values.is_empty() { String::new() } else { format!(" when {}", values.join(", ")) };
            self.place.error(
                format!("`{}` {fault}{circumstances}", self.text),
                "change the expression, narrow the knobs, or exclude these values with an earlier `require`",
            )
        })
    }

    /// Bounds on the value while each knob stays within its interval, or `None` when the
    /// expression might fail there. Bounds are exact when every interval is a single number.
    pub fn bound(&self, knobs: &[Interval]) -> Option<Interval> {
        self.tree.bound(knobs)
    }
}

/// Looks for a configuration at which an expression fails, so that the error comes before any
/// trial. The effort is limited; the search reports whatever this misses when it gets there.
pub(super) fn check_defined(
    require: &[Expression],
    objective: &[Expression],
    axes: &[Axis],
) -> Result<(), SpaceError> {
    const MAX_BOXES: usize = 5_000;
    let mut boxes = vec![
        axes.iter()
            .map(|axis| (0, axis.count() - 1))
            .collect::<Vec<_>>(),
    ];
    for _ in 0..MAX_BOXES {
        let Some(mut indices) = boxes.pop() else {
            break;
        };
        let ends = indices.iter().zip(axes);
        let knobs: Vec<_> = ends
            .map(|(&(low, high), axis)| Interval::new(axis.number(low), axis.number(high)))
            .collect();
        let excluded_at = require
            .iter()
            .position(|each| each.bound(&knobs).is_some_and(Interval::is_false));
        let reached = &require[..excluded_at.unwrap_or(require.len())];
        let objective = objective.iter().filter(|_| excluded_at.is_none());
        let Some(suspect) = reached
            .iter()
            .chain(objective)
            .find(|each| each.bound(&knobs).is_none())
        else {
            continue;
        };
        let width = |at: usize| indices[at].1 - indices[at].0;
        match (0..axes.len())
            .filter(|&at| width(at) > 0)
            .max_by_key(|&at| (suspect.uses(at), width(at)))
        {
            Some(at) => {
                let middle = indices[at].0 + width(at) / 2;
                let mut upper = indices.clone();
                (indices[at].1, upper[at].0) = (middle, middle + 1);
                boxes.extend([upper, indices]);
            }
            None => {
                suspect.evaluate(&knobs.iter().map(|knob| knob.low).collect::<Vec<_>>(), axes)?;
            }
        }
    }
    Ok(())
}

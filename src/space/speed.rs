//! Objectives that use `samples_per_second`, which only a trial can tell.

use super::{Axis, Config, Expression, Interval, Space, SpaceError, Trend};

impl Space {
    pub fn wants_speed(&self) -> bool {
        self.objective.iter().any(Expression::uses_speed)
    }

    /// The objective's terms, which compare in order of priority.
    pub fn score(&self, config: &Config, speed: Option<f64>) -> Result<Vec<f64>, SpaceError> {
        let mut numbers = self.numbers(config);
        numbers.extend(speed);
        let terms = self.objective.iter();
        (terms.map(|term| term.evaluate(&numbers, &self.axes))).collect()
    }

    /// The configurations that differ from `through` only in the knob at `along`. Its objective is
    /// the terms that come before speed, and then that knob.
    pub fn line(&self, through: &Config, along: Option<usize>) -> Self {
        let mut line = self.clone();
        let numbers = self.numbers(through);
        let fixed = |position: usize| (Some(position) != along).then(|| numbers[position]);
        for (position, axis) in line.axes.iter_mut().enumerate() {
            if let Some(value) = fixed(position).and(through.0.get(&axis.name)) {
                *axis = Axis::list(&axis.name, vec![value.clone()], axis.trend);
            }
        }
        // A text knob stands for its value's index, which the shorter axis has lost.
        let terms = self.before_speed().map(|term| term.with_numbers(&fixed));
        line.objective = terms.collect();
        line.require = Vec::from_iter(self.require.iter().map(|it| it.with_numbers(&fixed)));
        let last = along.zip(self.objective.first());
        let last = last.map(|(at, term)| term.replaced_by_knob(at, &self.axes[at].name));
        line.objective.extend(last);
        line
    }

    /// The line through `config` on which the heavier value of the knob at `along` is the better.
    /// It asks no more than `config` itself keeps to.
    pub fn nearest_to(&self, config: &Config, along: usize) -> Self {
        let (mut line, axis) = (self.line(config, Some(along)), &self.axes[along]);
        let knob = line.objective.pop();
        let is_falling = axis.trend == Trend::Falls;
        line.objective = Vec::from_iter(knob.map(|it| if is_falling { it.negated() } else { it }));
        if !matches!(self.exclusion(config), Ok(None)) {
            line.require.clear();
        }
        line
    }

    /// Whether anything on `line` can match `score` in the terms that come before speed.
    pub fn may_match(&self, line: &Self, score: &[f64]) -> bool {
        let ends = |axis: &Axis| Interval::new(axis.number(0), axis.number(axis.count() - 1));
        let knobs = Vec::from_iter(line.axes.iter().map(ends));
        let count = self.before_speed().count();
        let highest = |term: &Expression| term.bound(&knobs).map_or(f64::INFINITY, |it| it.high);
        Vec::from_iter(line.objective[..count].iter().map(highest))[..] >= score[..count]
    }

    fn before_speed(&self) -> impl Iterator<Item = &Expression> {
        self.objective.iter().take_while(|term| !term.uses_speed())
    }
}

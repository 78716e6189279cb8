//! The values that one knob may take in a space.

use std::cmp::Ordering;

use super::{Secrets, Trend, Value};

/// One knob's values, in ascending order and addressed by index.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Axis {
    pub name: String,
    /// Always `Any` unless every value is a number.
    pub trend: Trend,
    /// The index of the value that was written first.
    pub(super) first: u64,
    values: Values,
    sort: Sort,
}

/// Ranges are never listed, so their length costs nothing.
#[derive(Clone, Debug, PartialEq)]
enum Values {
    Whole { min: i64, step: i64, count: u64 },
    Decimal { min: f64, step: f64, count: u64 },
    List(Vec<Value>),
}

/// What an expression may do with a knob.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sort {
    Number,
    Flag,
    /// Text, or a mixture of types.
    Label,
}

impl Axis {
    /// Takes at least one value, in any order and with any repeats.
    pub(super) fn list(name: &str, mut values: Vec<Value>, trend: Trend) -> Self {
        let first = values[0].clone();
        values.sort_by(compare);
        values.dedup_by(|a, b| compare(a, b).is_eq());
        let sort = if values.iter().all(|value| value.as_number().is_some()) {
            Sort::Number
        } else if values.iter().all(|value| matches!(value, Value::Bool(_))) {
            Sort::Flag
        } else {
            Sort::Label
        };
        Self {
            name: name.into(),
            trend: if sort == Sort::Number {
                trend
            } else {
                Trend::Any
            },
            first: values.partition_point(|value| compare(value, &first).is_lt()) as u64,
            values: Values::List(values),
            sort,
        }
    }

    /// Takes `min <= max` and a positive `step`.
    pub(super) fn range(name: &str, [min, max, step]: [f64; 3], trend: Trend) -> Self {
        let values = if min.fract() == 0.0 && step.fract() == 0.0 {
            let (min, max, step) = (min as i64, max.floor() as i64, step as i64);
            Values::Whole {
                min,
                step,
                count: ((max - min) / step) as u64 + 1,
            }
        } else {
            // Without the allowance, 0.1 to 0.3 in steps of 0.1 would stop at 0.2.
            Values::Decimal {
                min,
                step,
                count: ((max - min) / step + 1e-9) as u64 + 1,
            }
        };
        Self {
            name: name.into(),
            trend,
            first: 0,
            values,
            sort: Sort::Number,
        }
    }

    pub(super) fn take_out_secrets(&mut self, secrets: &mut Secrets) {
        if let Values::List(values) = &mut self.values {
            for value in values {
                if let Value::Text(text) = value {
                    secrets.take_from(&self.name, text);
                }
            }
        }
    }

    pub fn count(&self) -> u64 {
        match &self.values {
            Values::Whole { count, .. } | Values::Decimal { count, .. } => *count,
            Values::List(values) => values.len() as u64,
        }
    }

    pub(super) fn sort(&self) -> Sort {
        self.sort
    }

    pub fn is_numeric(&self) -> bool {
        self.sort == Sort::Number
    }

    pub fn value(&self, index: u64) -> Value {
        match &self.values {
            Values::Whole { min, step, .. } => Value::Int(min + step * index as i64),
            Values::Decimal { .. } => Value::Float(self.number(index)),
            Values::List(values) => values[index as usize].clone(),
        }
    }

    pub fn index_of(&self, value: &Value) -> Option<u64> {
        let (min, step) = match &self.values {
            Values::List(values) => {
                let found = values.binary_search_by(|known| compare(known, value));
                return found.ok().map(|index| index as u64);
            }
            &Values::Whole { min, step, .. } => (min as f64, step as f64),
            &Values::Decimal { min, step, .. } => (min, step),
        };
        let number = value.as_number()?;
        let index = ((number - min) / step).round() as u64;
        (index < self.count() && self.number(index) == number).then_some(index)
    }

    /// What the value at `index` stands for in an expression. It grows with the index.
    pub fn number(&self, index: u64) -> f64 {
        match &self.values {
            Values::Whole { min, step, .. } => (min + step * index as i64) as f64,
            Values::Decimal { min, step, .. } => {
                // Rounding to 14 digits gives 0.3 where the sum is 0.30000000000000004.
                let offset = step * index as f64;
                let digits = 13.0 - min.abs().max(offset).max(*step).log10().floor();
                let scale = 10f64.powi(digits as i32);
                ((min + offset) * scale).round() / scale
            }
            Values::List(_) if self.sort == Sort::Label => index as f64,
            Values::List(values) => self.number_of(&values[index as usize]),
        }
    }

    /// A label stands for its index, or for -1 when this axis lacks it.
    pub(super) fn number_of(&self, value: &Value) -> f64 {
        match (self.sort, value) {
            (Sort::Label, _) => self.index_of(value).map_or(-1.0, |index| index as f64),
            (_, &Value::Bool(flag)) => f64::from(u8::from(flag)),
            _ => value.as_number().unwrap_or(-1.0),
        }
    }
}

/// Booleans, then numbers, then text.
fn compare(a: &Value, b: &Value) -> Ordering {
    // Not "" for the others: `memcmp` on its dangling pointer is very slow with AVX-512.
    fn key(value: &Value) -> (u8, f64, Option<&str>) {
        match value {
            Value::Bool(flag) => (0, f64::from(u8::from(*flag)), None),
            Value::Int(number) => (1, *number as f64, None),
            Value::Float(number) => (1, *number, None),
            Value::Text(text) => (2, 0.0, Some(text)),
        }
    }
    key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal)
}

//! Memory against each knob, with the budgets, the fits and the OOMs.

use indexmap::IndexSet;
use minijinja::context;

use super::Figure;
use super::axis::Axis;
use super::chart::{Chart, FAILS, FITS, INK, NARROW, Point, Shape, WIDE, memory_unit};
use crate::export::{Results, counted, printable};
use crate::record::{Evidence, Measurement, OomKind, Outcome};
use crate::space::{Config, Value};
use crate::store::{Trial, migrate};

/// A peak of more than this many times the largest budget is drawn at the top edge.
const CEILING: u64 = 2;

/// What a trial or a recommendation says about one configuration.
#[derive(Clone, Copy)]
struct Sample<'a> {
    config: &'a Config,
    bytes: u64,
    shape: Shape,
    fits: bool,
}

impl<'a> Sample<'a> {
    fn new(config: &'a Config, trial: &Measurement, evidence: Evidence, budget_bytes: u64) -> Self {
        let peak = trial.whole_peak();
        let stopped_on_gpu =
            peak.is_none() && trial.oom.is_some_and(|oom| oom.kind == OomKind::Device);
        let shape = match (trial.oom, evidence) {
            _ if stopped_on_gpu => Shape::Triangle,
            (None, Evidence::Predicted) => Shape::Circle,
            (None, Evidence::Measured) => Shape::Disc,
            (Some(_), Evidence::Predicted) => Shape::Cross,
            (Some(_), Evidence::Measured) => Shape::BoldCross,
        };
        let bytes = peak.or(trial.peak_tensor_bytes.filter(|_| !stopped_on_gpu));
        Self {
            config,
            bytes: bytes.unwrap_or(budget_bytes),
            shape,
            fits: trial.oom.is_none(),
        }
    }
}

pub(super) fn section(
    results: &Results,
    searched: &[String],
    journal: &[Trial],
    superseded: usize,
) -> minijinja::Value {
    let knobs = match searched {
        [] if results.fitting().next().is_none() => migrate::varied_knobs(journal),
        _ => searched.to_vec(),
    };
    let trials = comparable(results, &knobs, journal);
    let judged = || trials.iter().filter(|trial| trial.result.has_verdict());
    let mut samples = Vec::new();
    for trial in judged() {
        let (result, budget) = (&trial.result, trial.budget_bytes);
        let sample = Sample::new(&trial.config, &result.measurement, result.evidence, budget);
        samples.push(sample);
    }
    for answer in results.fitting() {
        let (config, budget) = (answer.config(), answer.budget_bytes);
        let winner = Sample::new(config, &answer.measurement, answer.evidence, budget);
        let shape = Shape::Ring;
        samples.extend([winner, Sample { shape, ..winner }]);
    }
    let ceiling = results
        .answers
        .iter()
        .map(|answer| answer.budget_bytes)
        .fold(1, u64::max)
        .saturating_mul(CEILING);
    for sample in samples
        .iter_mut()
        .filter(|sample| sample.bytes > ceiling && !sample.fits)
    {
        (sample.bytes, sample.shape) = (ceiling, Shape::Triangle);
    }

    let count = |outcome| {
        trials
            .iter()
            .filter(|trial| trial.result.outcome == outcome)
            .count()
    };
    let has = |shape| samples.iter().any(|sample| sample.shape == shape);
    let unreported = |trial: &Measurement| trial.oom.is_none() && trial.peak_tensor_bytes.is_none();
    let width = if knobs.len() > 2 { NARROW } else { WIDE };
    context! {
        are_narrow => width == NARROW,
        figures => knobs.iter().filter_map(|knob| figure(knob, width, results, &samples)).collect::<minijinja::Value>(),
        trials => (!trials.is_empty()).then(|| counted(trials.len() as u64, "trial")),
        fitted => count(Outcome::Fits),
        failed => count(Outcome::Oom),
        undecided => trials.len() - judged().count(),
        measured => judged().filter(|trial| trial.result.evidence == Evidence::Measured).count(),
        left_out => superseded + journal.len() - trials.len(),
        has_unreported_peaks => results.fitting().any(|answer| unreported(&answer.measurement)),
        marks => context! {
            circle => has(Shape::Circle),
            disc => has(Shape::Disc),
            cross => has(Shape::Cross),
            bold_cross => has(Shape::BoldCross),
            triangle => has(Shape::Triangle),
            ring => has(Shape::Ring),
        },
    }
}

/// The trials of today's fixed knobs, from the last build and script that ran any.
fn comparable<'a>(results: &Results, searched: &[String], journal: &'a [Trial]) -> Vec<&'a Trial> {
    let winner = results.fitting().find_map(|answer| answer.config.as_ref());
    let fixed: Vec<_> = winner
        .iter()
        .flat_map(|config| &config.0)
        .filter(|(knob, _)| !searched.contains(knob))
        .collect();
    let mut trials: Vec<_> = journal.iter().collect();
    trials.retain(|trial| {
        fixed
            .iter()
            .all(|(knob, value)| trial.config.0.get(*knob) == Some(value))
    });
    if let Some(last) = trials.last().map(|&trial| &trial.setup) {
        trials
            .retain(|trial| trial.setup.build == last.build && trial.setup.subject == last.subject);
    }
    trials
}

fn figure(knob: &str, width: u32, results: &Results, samples: &[Sample<'_>]) -> Option<Figure> {
    let samples: Vec<_> = samples
        .iter()
        .filter_map(|sample| Some((sample.config.0.get(knob)?, sample)))
        .collect();
    samples.first()?;
    let numbers: Option<Vec<_>> = samples.iter().map(|(value, _)| value.as_number()).collect();
    let (x, positions) = match numbers {
        Some(numbers) => (Axis::covering(numbers.iter().copied()), numbers),
        None => {
            let mut labels: IndexSet<_> =
                samples.iter().map(|(value, _)| value.to_string()).collect();
            // By length first, so that resnet50 comes before resnet101; false stays before true.
            labels.sort_by_cached_key(|label| (label != "false", label.len(), label.clone()));
            let position = |(value, sample): &(&Value, &Sample<'_>)| {
                // Fits and OOMs stand side by side, where they would otherwise hide each other.
                let side = if sample.fits { -0.08 } else { 0.08 };
                labels.get_index_of(&value.to_string()).unwrap_or(0) as f64 + side
            };
            let shown: Vec<_> = labels.iter().map(|label| printable(label)).collect();
            (
                Axis::labelled(&shown),
                samples.iter().map(position).collect(),
            )
        }
    };

    let budgets = results.answers.iter().map(|answer| answer.budget_bytes);
    let (unit, unit_name) = memory_unit(budgets.clone().fold(0, u64::max));
    let heights = samples
        .iter()
        .map(|(_, sample)| sample.bytes)
        .chain(budgets)
        .map(|bytes| bytes as f64 / unit);
    let wide = Some(Axis::covering(heights.clone()))
        .filter(|axis| axis.is_logarithmic && results.answers.len() > 1);
    let point = |((_, sample), x): (&(&Value, &Sample<'_>), f64)| Point {
        at: (x, sample.bytes as f64 / unit),
        shape: sample.shape,
        colour: match (sample.shape, sample.fits) {
            (Shape::Ring, _) => INK,
            (_, true) => FITS,
            (_, false) => FAILS,
        },
    };
    let levels = results
        .answers
        .iter()
        .map(|answer| (answer.budget_bytes as f64 / unit, answer.gpu_mem.clone()));
    let chart = Chart {
        width,
        x,
        x_title: knob.into(),
        y: wide.unwrap_or_else(|| Axis::from_zero(heights)),
        y_title: format!("peak ({unit_name})"),
        areas: Vec::new(),
        levels: levels.collect(),
        lines: Vec::new(),
        points: samples.iter().zip(positions).map(point).collect(),
    };
    Some(Figure {
        title: knob.into(),
        svg: chart.svg(),
    })
}

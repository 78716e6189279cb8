//! The table of a space's sizes, as plain text that Markdown and the report both lay out.

use indexmap::IndexSet;

use super::results::{Answer, Results};
use crate::gpu::size::{exact, human};
use crate::record::{Evidence, Notice};
use crate::space::{KnobKind, Value};

pub struct Summary {
    /// The knobs that were searched, or that differ between the sizes.
    pub knobs: Vec<String>,
    pub columns: Vec<Column>,
    /// Such as `gpus = 8`.
    pub fixed: Vec<String>,
    pub objective: Vec<String>,
    pub notes: Vec<Note>,
    /// Says what the evidence means.
    pub legend: Vec<String>,
}

pub struct Column {
    pub heading: String,
    pub is_numeric: bool,
    /// One for each size.
    pub cells: Vec<String>,
}

pub struct Note {
    /// Such as `8G, 11G`.
    pub sizes: String,
    pub message: String,
}

const NO_VALUE: &str = "-";

impl Summary {
    /// Introduces the table of [`Results::of_failing_cards`].
    pub const CARDS_CAPTION: &str = "The cards under \"Not on\" have answers of their own:";

    pub fn of(results: &Results) -> Self {
        let names: IndexSet<_> = results
            .fitting()
            .flat_map(Answer::knobs)
            .map(|(name, _)| name)
            .collect();
        let (mut knobs, mut fixed) = (Vec::new(), Vec::new());
        for name in names {
            let values: IndexSet<_> = results.fitting().map(|answer| answer.shown(name)).collect();
            match values.first() {
                Some(Some(value))
                    if values.len() == 1 && !results.fitting().any(|each| each.is_tuned(name)) =>
                {
                    fixed.push(format!("{name} = {value}"));
                }
                _ => knobs.push(name.clone()),
            }
        }
        let space = results.fitting().find_map(|answer| answer.space().ok());
        let objective = space.iter().flat_map(|space| space.objective_texts());
        let note = |(caveat, sizes): (Notice, Vec<&str>)| Note {
            sizes: match sizes.len() {
                2.. if sizes.len() == results.answers.len() => "Every size".into(),
                _ => sizes.join(", "),
            },
            message: caveat.message,
        };
        // The table has a column for these.
        let caveats = results.caveats().into_iter();
        let caveats = caveats.filter(|(caveat, _)| caveat.code != "not_on");
        Self {
            columns: columns(results, &knobs),
            knobs,
            fixed,
            objective: objective.map(String::from).collect(),
            notes: caveats.map(note).collect(),
            legend: legend(results),
        }
    }
}

fn columns(results: &Results, knobs: &[String]) -> Vec<Column> {
    let mut columns = Vec::new();
    // A column that would be empty is left out.
    let mut add = |heading: &str, is_numeric, cell: &dyn Fn(&Answer) -> Option<String>| {
        let cells: Vec<_> = results.answers.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            let cells = cells
                .into_iter()
                .map(|cell| cell.unwrap_or(NO_VALUE.into()));
            columns.push(Column {
                heading: heading.into(),
                is_numeric,
                cells: cells.collect(),
            });
        }
    };
    let trial = |answer: &Answer| answer.fits().then(|| answer.measurement.clone());
    add("GPU", false, &|answer| Some(answer.gpu_mem.clone()));
    for knob in knobs {
        let is_number = |answer: &Answer| {
            answer
                .config()
                .0
                .get(knob)
                .is_none_or(|value| value.as_number().is_some())
        };
        add(knob, results.fitting().all(is_number), &|each| {
            each.shown(knob)
        });
    }
    add("Accumulation steps", true, &|answer| {
        Some(answer.accumulation.as_ref()?.steps.to_string())
    });
    add("Effective batch", true, &|answer| {
        let accumulation = answer.accumulation.as_ref()?;
        Some(accumulation.effective_batch_size.to_string())
    });
    add("Peak", true, &|answer| {
        trial(answer)?.peak_tensor_bytes.map(human)
    });
    add("Budget", true, &|answer| Some(human(answer.budget_bytes)));
    add("Host RAM", true, &|answer| {
        let host = trial(answer)?.host?;
        Some(human(host.unique_bytes) + if host.from_formula { " (formula)" } else { "" })
    });
    add("Samples/s", true, &|answer| {
        Some(format!("{:.1}", trial(answer)?.timing?.samples_per_second?))
    });
    add("Samples/s (estimate)", true, &|answer| {
        let estimate = trial(answer).and(answer.estimated_timing.as_ref())?;
        Some(format!("{:.1}", estimate.samples_per_second?))
    });
    add("Not on", false, &|answer| {
        let cards = answer.failing_cards();
        (!cards.is_empty()).then(|| cards.join(", "))
    });
    add("Evidence", false, &|answer| {
        let verdict = if answer.fits() { "" } else { "nothing fits, " };
        let stale = if answer.stale { ", stale" } else { "" };
        let (evidence, incomplete) = (answer.evidence_text(), answer.incompleteness());
        Some(format!("{verdict}{evidence}{incomplete}{stale}"))
    });
    columns
}

fn legend(results: &Results) -> Vec<String> {
    let any = |holds: fn(&Answer) -> bool| results.answers.iter().any(holds);
    let mut legend = Vec::new();
    if any(|each| each.measurement.peak_tensor_bytes.is_some()) {
        legend.push("The peak is that of the live tensors on the fullest GPU.".into());
    }
    if any(|each| each.evidence == Evidence::Predicted) {
        legend
            .push("A predicted result comes from running the training step without a GPU.".into());
    }
    let estimates = results.fitting().flat_map(|each| &each.estimated_timing);
    // One that an earlier release stored leaves out most.
    if let Some(timing) = estimates.min_by_key(|it| it.communication_seconds.is_some()) {
        let caveat = timing.step_caveat();
        legend.push(format!("The estimated speed is one GPU's, and {caveat}."));
    }
    if any(|each| each.measurement.simulated_ranks) {
        legend.push("The effect of the other GPUs is modelled, not run.".into());
    }
    legend
}

impl Answer {
    /// A knob's value as a space file spells it.
    fn shown(&self, knob: &str) -> Option<String> {
        let mut knobs = self.schema.iter().flat_map(|schema| &schema.knobs);
        Some(match self.config.as_ref()?.0.get(knob)? {
            &Value::Int(bytes)
                if knobs.any(|each| each.name == knob && each.kind == KnobKind::Size) =>
            {
                exact(bytes as u64)
            }
            value => value.to_string(),
        })
    }
}

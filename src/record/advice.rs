//! What `advise` found: the changes that it tried, and those that it could not.

use serde::{Deserialize, Serialize};

use super::estimate::EstimatedTiming;
use super::recommendation::Recommendation;
use super::warning::Notice;
use crate::space::Config;

/// In the order in which their edits are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    Accumulation,
    Checkpointing,
    MixedPrecision,
    ChunkedLoss,
    #[serde(rename = "optimizer_8bit")]
    Optimizer8bit,
    FusedOptimizer,
    ValidationBatch,
    NoGrad,
    Sharding,
    ExpandableSegments,
}

impl std::fmt::Display for Remedy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advice {
    /// A line for a shell, with no remedy.
    pub command: String,
    /// Where the user's own command is for more cards than they have.
    pub recipe: Option<Recipe>,
    /// Its trial.
    pub unchanged: Recommendation,
    /// Best first.
    pub remedies: Vec<Advised>,
    pub not_applied: Vec<NotApplied>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub gpus_asked: u64,
    pub gpus: u32,
    /// The samples of one step on all cards, which both commands have.
    pub effective_batch: u64,
}

/// One or more remedies, and the trial that ran with their edit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advised {
    pub changes: Vec<Remedy>,
    /// Into how many parts accumulation splits a batch.
    pub parts: u64,
    pub fits: bool,
    pub rehearsed: bool,
    pub complete: bool,
    pub unseen: Vec<Notice>,
    pub peak_tensor_bytes: Option<u64>,
    pub peak_reserved_bytes: Option<u64>,
    pub estimated_timing: Option<EstimatedTiming>,
    /// Its steps a second, as a multiple of the unchanged command's.
    pub relative_speed: Option<f64>,
    pub same_results: bool,
    pub notes: Vec<String>,
    /// The `patch`, and then the `command`, where they change anything.
    pub edit: String,
    /// The knobs, variables and lines that it changes.
    pub places: Vec<String>,
    /// A unified diff, from the folder in which the command runs.
    pub patch: Option<String>,
    pub command: String,
    pub config: Config,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NotApplied {
    pub changes: Vec<Remedy>,
    pub reason: String,
}

impl Advice {
    /// The best that fits, and then the best that also keeps the training's results.
    pub fn recommended(&self) -> Vec<&Advised> {
        let mut fitting = (self.remedies.iter()).filter(|it| it.fits && self.needs_a_remedy());
        match fitting.next() {
            Some(best) if !best.same_results => {
                let exact = fitting.find(|it| it.same_results);
                [best].into_iter().chain(exact).collect()
            }
            best => Vec::from_iter(best),
        }
    }

    pub fn verdict(&self) -> &'static str {
        match (self.needs_a_remedy(), self.recommended().is_empty()) {
            (true, true) => "does not fit, with any remedy that was tried",
            (true, false) => "does not fit as it is",
            _ if self.unchanged.measurement.is_complete() => "fits as it is",
            _ => "fits as it is, as far as it was seen",
        }
    }

    pub fn needs_a_remedy(&self) -> bool {
        self.unchanged.measurement.oom.is_some()
    }
}

impl Advised {
    /// Such as `accumulation x4 + checkpointing`.
    pub fn title(&self) -> String {
        Remedy::title(&self.changes, self.parts)
    }

    pub fn verdict(&self, budget_bytes: u64) -> &'static str {
        let tensors_fit = self.peak_tensor_bytes.is_some_and(|it| it <= budget_bytes);
        match (self.fits, self.complete, self.rehearsed) {
            (false, ..) if tensors_fit => "only its tensors",
            (false, ..) => "no",
            (true, true, _) => "yes",
            (true, false, true) => "as far as seen",
            (true, false, false) => "first steps",
        }
    }

    /// Such as `-12%`.
    pub fn change_in_speed(&self) -> String {
        let percent = |ratio: f64| ((ratio - 1.0) * 100.0).round() as i64;
        (self.relative_speed).map_or("-".into(), |ratio| format!("{:+}%", percent(ratio)))
    }
}

impl Remedy {
    pub fn title(remedies: &[Self], parts: u64) -> String {
        let name = |remedy: &Self| match remedy {
            Self::Accumulation if parts > 1 => format!("{remedy} x{parts}"),
            _ => remedy.to_string(),
        };
        Vec::from_iter(remedies.iter().map(name)).join(" + ")
    }
}

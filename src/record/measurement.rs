//! What one trial found out about memory. Journals store these, so a new field needs a default.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::anatomy::{Anatomy, Breakdown};
use super::replay::NoReplay;
use super::seen::Seen;
use super::skip::Skip;
use super::survey::Survey;
use super::warning::Notice;
use super::work::{JobWork, StepWork};

/// The result of a trial that either finished or ran out of memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    /// Live tensors on the fullest GPU. A plain command may not report it.
    pub peak_tensor_bytes: Option<u64>,
    pub peak_reserved_bytes: Option<u64>,
    /// The reserved peak of a second run, with cuDNN's own plans.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_with_workspaces_bytes: Option<u64>,
    /// On a real card: the context, NCCL's buffers and whatever else the trial held there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_allocator_bytes: Option<u64>,
    /// The trial ran on past its OOM, so the peaks are whole and not just what it reached.
    pub ran_past_oom: bool,
    /// By replay, this trial would end as the same fit at every device budget from this one up,
    /// and would run out just below it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits_from_bytes: Option<u64>,
    /// Why a script's trial has no `fits_from_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_replay: Option<NoReplay>,
    /// What replay gave, where `no_replay` keeps that from being a proof. It only aims trials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub likely_fits_from_bytes: Option<u64>,
    /// The script or the probe looked at how much room there was, so in less it may do otherwise.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub went_by_budget: bool,
    /// The peak on an ordinary batch, where `peak_tensor_bytes` is that of the worst.
    pub typical_peak_tensor_bytes: Option<u64>,
    pub host: Option<HostMemory>,
    pub phases: Vec<PhasePeak>,
    /// The configuration fits exactly when this is `None`.
    pub oom: Option<Oom>,
    /// Where in a script's run that came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_site: Option<Site>,
    pub warnings: Vec<Notice>,
    /// It followed a script past its first steps.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rehearsed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
    /// What could still make a configuration that fitted fail.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<Notice>,
    /// The costly cases that stood in for what the trial could not know.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assumed: Vec<Notice>,
    /// What a script's trial left out of its real run, and on what ground.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skips: Vec<Skip>,
    pub simulated_ranks: bool,
    /// The script did nothing that depends on the card's architecture.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub any_architecture: bool,
    /// Or else the compute capabilities on which all that it did would have been the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alike_architectures: Vec<(u32, u32)>,
    /// A search asked for it because fitted traces gave this very outcome.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub foreseen: bool,
    /// Of a script that has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Ranks>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rank_kinds: Vec<RankKind>,
    pub parameters: Option<u64>,
    pub breakdown: Option<Breakdown>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub anatomy: Option<Anatomy>,
    /// Live tensor bytes through the step that peaked, thinned to a few dozen points.
    pub timeline: Vec<u64>,
    pub timing: Option<Timing>,
    /// Of a steady training step, in a trial without a card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<StepWork>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobWork>,
    /// Of a trial that `advise` ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survey: Option<Box<Survey>>,
}

impl Measurement {
    pub fn is_complete(&self) -> bool {
        self.unseen.is_empty()
    }

    /// Whether it holds on a card with another compute capability than the one that it ran as.
    pub fn holds_on(&self, compute: (u32, u32)) -> bool {
        self.any_architecture || self.alike_architectures.contains(&compute)
    }

    /// Of warnings with one code, the first is kept.
    pub fn warn(&mut self, warning: impl Into<Notice>) {
        let new = warning.into();
        if self.warnings.iter().all(|known| known.code != new.code) {
            self.warnings.push(new);
        }
    }

    /// Several processes and runs may assume the same.
    pub fn assume(&mut self, assumption: impl Into<Notice>) {
        let new = assumption.into();
        if !self.assumed.contains(&new) {
            self.assumed.push(new);
        }
    }

    /// Of several reasons, the first is kept.
    pub fn distrust_replay(&mut self, reason: NoReplay) {
        self.likely_fits_from_bytes = self.fits_from_bytes.take().or(self.likely_fits_from_bytes);
        self.no_replay.get_or_insert(reason);
    }

    /// On a real card the peak of tensors includes cuDNN's workspaces, which grow with the cap.
    pub fn depends_on_the_cap(&self) -> bool {
        self.outside_allocator_bytes.is_some()
    }

    /// In a budget this large a fit is not close, so it is not run again with cuDNN's plans.
    pub fn ample_bytes(&self) -> Option<u64> {
        self.peak_reserved_bytes.map(|reserved| 2 * (reserved + 1))
    }

    /// Whether the peaks are those of all its steps, which an OOM may cut short.
    pub fn is_whole(&self) -> bool {
        self.oom.is_none() || self.ran_past_oom
    }

    pub fn whole_peak(&self) -> Option<u64> {
        self.peak_tensor_bytes.filter(|_| self.is_whole())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Train,
    Validation,
    TrainAfterValidation,
    /// All of a script that does not train.
    Inference,
}

impl Phase {
    pub const ALL: [Self; 4] = [
        Self::Train,
        Self::Validation,
        Self::TrainAfterValidation,
        Self::Inference,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhasePeak {
    pub name: Phase,
    pub peak_tensor_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OomKind {
    Device,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Oom {
    pub kind: OomKind,
    pub phase: Option<Phase>,
    /// Counted from 1 within the phase.
    pub step: Option<u32>,
    pub requested_bytes: Option<u64>,
}

/// A moment in a script's real run. Its numbers count from 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub epoch: Option<u64>,
    /// Updates since the start of training, with those that a rehearsal left out.
    pub training_step: Option<u64>,
    /// Such as `train.py:57`.
    pub line: Option<String>,
}

/// Such as `epoch 2, training step 31, train.py:57`, or nothing.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.epoch.map(|epoch| format!("epoch {epoch}")),
            (self.training_step).map(|step| format!("training step {step}")),
            self.line.clone(),
        ];
        f.pad(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranks {
    /// On all nodes.
    pub count: u32,
    /// What ranks hold on another's card, with their contexts. The reserved peak includes it.
    pub guest_bytes: u64,
}

/// A rank that ran, for itself and for those that are like it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankKind {
    pub rank: u32,
    /// With itself.
    pub stands_for: u32,
    pub peak_tensor_bytes: Option<u64>,
}

/// Host RAM of all ranks together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostMemory {
    /// Shared pages count once. `--host-mem` limits this figure.
    pub unique_bytes: u64,
    /// Shared pages count once for each process, as some schedulers count them.
    pub resident_sum_bytes: u64,
    /// Worked out from a formula, not read from running processes.
    pub from_formula: bool,
}

/// Speed on real hardware, leaving out the first step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub step_seconds: f64,
    pub samples_per_second: Option<f64>,
}

//! Where a trial's memory went: by kind, by module, through a step and through the run.

use serde::{Deserialize, Serialize};

use super::measurement::{Phase, Site};

/// What was live at the peak. A trial's parts add up to its `peak_tensor_bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Breakdown {
    pub weights_bytes: u64,
    pub gradients_bytes: u64,
    pub optimizer_bytes: u64,
    pub activations_bytes: u64,
}

impl Breakdown {
    pub fn of(amounts: [u64; 4]) -> Self {
        let [
            weights_bytes,
            gradients_bytes,
            optimizer_bytes,
            activations_bytes,
        ] = amounts;
        Self {
            weights_bytes,
            gradients_bytes,
            optimizer_bytes,
            activations_bytes,
        }
    }

    pub fn amounts(self) -> [u64; 4] {
        [
            self.weights_bytes,
            self.gradients_bytes,
            self.optimizer_bytes,
            self.activations_bytes,
        ]
    }

    pub fn total(self) -> u64 {
        self.amounts().iter().sum()
    }
}

/// What the probe can tell of a script beyond its breakdown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Anatomy {
    pub total_parameters: u64,
    pub trainable_parameters: u64,
    /// Those that hold most at the peak, largest first.
    pub modules: Vec<Module>,
    /// A few dozen points of the step that peaked, each in the order of [`Breakdown::amounts`].
    pub step: Vec<[u64; 4]>,
    /// A few dozen steps of the whole run, with every one that set a notable record.
    pub run: Vec<Moment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// Repeated layers share one, as in `layers.*.mlp`.
    pub name: String,
    /// Zero for what is not a module, such as the inputs.
    pub layers: u32,
    #[serde(flatten)]
    pub parts: Breakdown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    #[serde(flatten)]
    pub site: Site,
    pub phase: Phase,
    pub peak_bytes: u64,
    /// It came after the first steps, and needed notably more than anything before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late_peak: bool,
}

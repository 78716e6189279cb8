//! The time and the cost that a job's work comes to on a card.

use serde::{Deserialize, Serialize};

use super::measurement::Phase;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EstimatedTiming {
    /// With the communication that the kernels do not hide.
    pub step_seconds: f64,
    /// These two are of one GPU.
    pub samples_per_second: Option<f64>,
    pub tokens_per_second: Option<f64>,
    /// The card whose figures were used, by the name that `--gpu` takes.
    pub card: String,
    /// Earlier releases stored none of the rest.
    pub gpus: Option<u32>,
    /// All of one GPU's in a step, hidden or not.
    pub communication_seconds: Option<f64>,
    /// What was taken to join cards and nodes, where the job has several.
    pub link: Option<String>,
    pub network: Option<String>,
    /// From here on, of the whole job.
    pub job_samples_per_second: Option<f64>,
    pub job_tokens_per_second: Option<f64>,
    pub run_seconds: Option<f64>,
    pub run_phases: Option<Vec<PhaseTime>>,
    pub cost: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseTime {
    pub name: Phase,
    /// Steps of training, or model calls of validation.
    pub count: u64,
    pub seconds: f64,
}

impl EstimatedTiming {
    /// Goes with an estimate of a step wherever one is shown.
    pub const CAVEAT: &str = "leaves out data loading";
    /// And this with one of a run.
    pub const RUN_CAVEAT: &str = "leaves out data loading, start-up, compiling and saving";

    pub fn step_caveat(&self) -> &'static str {
        match self.communication_seconds {
            None => "leaves out data loading and communication between GPUs",
            Some(_) => Self::CAVEAT,
        }
    }

    pub fn caveat(&self) -> &'static str {
        match self.communication_seconds.and(self.run_seconds) {
            None => self.step_caveat(),
            Some(_) => Self::RUN_CAVEAT,
        }
    }
}

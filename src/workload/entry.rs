//! A workload behind an interface with no Burn types.

use serde::{Deserialize, Serialize};

use super::upstream::Upstream;
use crate::record::Measurement;
use crate::space::{Config, Schema};

/// Where a Burn workload runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Dry,
    Cpu,
    /// The first visible card.
    Cuda,
    /// The same code, in a process that was started on the phantom GPU.
    Phantom,
    /// There again, with the workspaces that cuDNN plans.
    PhantomWithPlans,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub budget_bytes: u64,
    pub host_bytes: Option<u64>,
}

/// Why a trial says nothing about its configuration.
#[derive(Debug, thiserror::Error)]
pub enum MeasureError {
    /// The card ran out below our cap, through memory outside the allocator: ours, or another's.
    #[error("{0}")]
    #[cfg_attr(not(feature = "tch"), expect(dead_code))]
    CardFull(String),
    #[error("{0}")]
    Failed(String),
}

type Measure = fn(&Config, Target, Limits) -> Result<Measurement, MeasureError>;

pub struct Entry {
    pub schema: Schema,
    /// The commented space that `init` prints.
    pub example_space: String,
    /// A library user's workload has none.
    pub upstream: Option<Upstream>,
    pub(super) measure: Measure,
}

impl Entry {
    /// Runs one trial in this process. Its memory counters are the thread's or the process's,
    /// so only a worker calls this, on a new thread.
    pub fn measure(
        &self,
        config: &Config,
        target: Target,
        limits: Limits,
    ) -> Result<Measurement, MeasureError> {
        (self.measure)(config, target, limits)
    }
}

//! What the probe is to do in one run of a script. `orders.py` reads it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::plan::Plan;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Orders {
    pub budget_bytes: u64,
    /// Zero for none.
    pub host_limit_bytes: u64,
    /// What a rank takes on each card on which it opens a context.
    pub context_bytes: u64,
    /// The work that the run may do. With none it is a short trial, which ends once it is steady.
    pub rehearsal_seconds: f64,
    /// The time that it has for that work.
    pub clock_seconds: f64,
    pub plan: Plan,
    /// Convolutions take the workspaces that cuDNN itself plans.
    pub has_cudnn_plans: bool,
    /// The phantom grants what is past the budget, so that an OOM has a whole peak.
    pub goes_past_oom: bool,
    /// No answer rests on it alone, since whatever wins by it is rehearsed.
    pub only_steers: bool,
    /// It notes what a nursery for warm trials should import.
    pub learns_recipe: bool,
    pub is_nursery: bool,
    /// It runs only to show what it prepares, with a batch that may be far too large.
    pub only_prepares: bool,
    /// It only says which settings the script takes, for a draft of its space.
    pub lists_settings: bool,
    /// It notes where the script does what `advise` could change.
    pub surveys: bool,
    /// The most tokens that the script lets a sample have. Zero if that is not known.
    pub length_limit: u64,
    /// Every sample is made that long.
    pub fills_lengths: bool,
    /// Hugging Face models are loaded from their configs alone.
    pub has_no_weights: bool,
    /// The real cards that it was given, each with its UUID and its free bytes.
    pub cards: Vec<(String, u64)>,
    /// The job and step of Slurm that the worker is in, whose tasks are not the script's ranks.
    pub slurm_step: String,
}

impl Orders {
    pub fn variable(&self) -> (OsString, OsString) {
        let document = serde_json::to_string(self).expect("its maps have numbers for keys");
        ("AUTOTUNE_ORDERS".into(), document.into())
    }
}

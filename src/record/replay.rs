//! Why the record of a trial's allocations says nothing of other budgets.

use serde::{Deserialize, Serialize};

/// The probe raises one by its name, with `events.emit("no_replay", name)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoReplay {
    /// Nothing recorded them, as on a real card or without the probe.
    NotRecorded,
    /// The run stopped at an OOM, or would have failed for another reason than its device budget.
    CutShort,
    /// Several ranks, processes or cards.
    SeveralCards,
    /// The model knows only the allocator's defaults.
    AllocatorSettings,
    /// Side streams and CUDA graphs have pools of their own.
    SeveralPools,
    /// The script asked how large the card is, or how much of it is taken.
    ReadsMemory,
    /// The probe chose the steps to run by how near the budget was.
    SteeredByBudget,
    /// Stand-ins held what the skipped steps would have kept, and they fragment differently.
    GrowthCarried,
    /// A fit must also hold with cuDNN's plans, which PyTorch chooses by what fits. It is given
    /// only where no other reason is, so the run does fail in less than replay says.
    CudnnPlans,
    /// It took the place of a run that cannot be replayed, and that may need more.
    Restarted,
    /// PyTorch emptied its cache where the record does not show it, as `cudnn.benchmark` does.
    HiddenRelease,
    /// Part of the record was lost, or it is too long to be worth replaying.
    TooLong,
    /// Replay did not reserve what the run itself did. This is a fault in the model.
    Mismatch,
    /// A reason of a later release.
    #[serde(other)]
    Other,
}

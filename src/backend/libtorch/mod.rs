//! Real arithmetic on LibTorch, with memory read from its own allocators.

mod kernels;
mod native;
mod regions;

use burn_tch::LibTorch;

pub use self::native::use_cudnn_plans;
use super::{Meter, Reading};
use crate::gpu::allocator::segment_for;

pub type Torch = LibTorch<f32>;

/// Caps memory and reads it. An allocation that would pass the cap panics, and the next reading
/// has its size.
pub enum TorchMeter {
    Cpu,
    Card { index: usize, cap_bytes: u64 },
}

impl TorchMeter {
    /// Counts the tensors that this thread makes.
    pub fn on_cpu(cap_bytes: u64) -> Self {
        native::cap_cpu(cap_bytes);
        Self::Cpu
    }

    pub fn on_card(index: usize, cap_bytes: u64) -> Result<Self, String> {
        native::cap_card(index, cap_bytes)?;
        Ok(Self::Card { index, cap_bytes })
    }

    /// What the allocator holds on a card now, cache included.
    pub fn reserved_bytes(index: usize) -> u64 {
        // A reading starts a new peak, from what is held.
        native::read_card(index);
        native::read_card(index).peak_reserved
    }
}

impl Meter for TorchMeter {
    fn read(&mut self) -> Reading {
        let counters = match *self {
            Self::Cpu => native::read_cpu(),
            Self::Card { index, .. } => native::read_card(index),
        };
        let refused = Some(counters.refused).filter(|&bytes| bytes > 0);
        Reading {
            live_bytes: counters.live,
            peak_bytes: counters.peak,
            peak_reserved_bytes: counters.peak_reserved,
            refused_bytes: match *self {
                Self::Cpu => refused,
                // Below the cap it was the card that refused, having filled up outside the allocator.
                Self::Card { cap_bytes, .. } => (refused.map(segment_for))
                    .filter(|segment| counters.reserved_when_refused + segment > cap_bytes),
            },
            timeline: Vec::new(),
            work: None,
        }
    }
}

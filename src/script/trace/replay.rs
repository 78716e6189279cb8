//! Puts a run's requests to the model of the allocator, under any cap.

use std::cmp::Ordering;

use rustc_hash::FxHashMap;

use super::{Change, Reading, Trace};
use crate::gpu::allocator::{BlockId, CachingAllocator};
use crate::record::NoReplay;

/// Over all the caps that are tried. They take a second or two.
const MOST_REQUESTS: usize = 30_000_000;
/// More than any card has, and small enough that sums of such requests do not overflow.
const LARGEST_REQUEST: u64 = 1 << 44;

/// Each live block has a slot, which a later one may have again.
#[derive(Clone, Copy)]
enum Request {
    Allocate { slot: usize, bytes: u64 },
    Free { slot: usize },
}

pub struct Replay<'a> {
    /// By position.
    requests: Vec<Request>,
    emptied: &'a [u64],
    slots: usize,
}

/// A replay under way.
struct Heap<'a> {
    replay: &'a Replay<'a>,
    allocator: CachingAllocator,
    blocks: Vec<Option<BlockId>>,
    position: usize,
    /// Those that are still to come.
    emptied: &'a [u64],
}

impl<'a> Replay<'a> {
    pub(super) fn of(trace: &'a Trace) -> Result<Self, NoReplay> {
        let (mut live, mut spare, mut slots) = (FxHashMap::default(), Vec::new(), 0);
        let mut request = |&Change(address, bytes): &Change| {
            if bytes < 0 {
                let slot = live.remove(&address)?;
                spare.push(slot);
                return Some(Request::Free { slot });
            }
            let (slot, bytes) = (spare.pop().unwrap_or(slots), bytes.unsigned_abs());
            slots = slots.max(slot + 1);
            let is_sound = live.insert(address, slot).is_none() && bytes <= LARGEST_REQUEST;
            is_sound.then_some(Request::Allocate { slot, bytes })
        };
        let requests = Option::from_iter(trace.changes.iter().map(&mut request));
        Ok(Self {
            requests: requests.ok_or(NoReplay::Mismatch)?,
            emptied: &trace.emptied,
            slots,
        })
    }

    fn under(&self, cap: u64) -> Heap<'_> {
        Heap {
            replay: self,
            allocator: CachingAllocator::new(cap),
            blocks: vec![None; self.slots],
            position: 0,
            emptied: self.emptied,
        }
    }

    /// Compares it with what PyTorch said at the end of the run, and with the run's reserved peak.
    pub(super) fn check(&self, cap: u64, last: Reading, peak: u64) -> Result<(), NoReplay> {
        let mut heap = self.under(cap);
        // A run that went on past its OOM had no cap from then on.
        while !heap.fits_the_rest() {
            heap.allocator.lift_cap();
        }
        let model = &heap.allocator;
        match last.releases.map(|count| count.cmp(&model.releases())) {
            None | Some(Ordering::Greater) => Err(NoReplay::HiddenRelease),
            Some(Ordering::Equal)
                if (model.reserved(), model.peak_reserved()) == (last.reserved_bytes, peak) =>
            {
                Ok(())
            }
            Some(_) => Err(NoReplay::Mismatch),
        }
    }

    /// The least cap from which every larger one fits.
    ///
    /// A larger cap can fail where a smaller one fits, so bisection would not do. But a run that
    /// reserves less than its cap goes the same way under every cap between the two.
    pub fn fits_from(&self) -> Result<u64, NoReplay> {
        let (mut fits_from, mut work) = (u64::MAX, 0);
        while let Some(cap) = fits_from.checked_sub(1) {
            let mut heap = self.under(cap);
            if !heap.fits_the_rest() {
                break;
            }
            work += heap.position;
            if work > MOST_REQUESTS {
                return Err(NoReplay::TooLong);
            }
            fits_from = heap.allocator.peak_reserved();
        }
        Ok(fits_from)
    }
}

impl Heap<'_> {
    /// Goes on to the end, or to just after the first request that passes the cap.
    fn fits_the_rest(&mut self) -> bool {
        loop {
            while let [at, later @ ..] = self.emptied
                && *at <= self.position as u64
            {
                self.allocator.release_cache();
                self.emptied = later;
            }
            let Some(&request) = self.replay.requests.get(self.position) else {
                return true;
            };
            self.position += 1;
            match request {
                Request::Allocate { slot, bytes } => {
                    let (block, refusal) = self.allocator.allocate(bytes);
                    self.blocks[slot] = Some(block);
                    if refusal.is_some() {
                        return false;
                    }
                }
                Request::Free { slot } => {
                    let block = self.blocks[slot].take();
                    self.allocator
                        .free(block.expect("only live blocks are freed"));
                }
            }
        }
    }
}

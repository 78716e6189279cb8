//! A model of PyTorch's CUDA caching allocator under a cap.
//!
//! Freed blocks stay in segments that were taken from the card, so what a run needs depends on the
//! order of its requests and not only on their sum.

use std::collections::BTreeSet;

use super::size::MIB;

const GRAIN: u64 = 512;
const LARGEST_SMALL_REQUEST: u64 = MIB;
const SMALL_SEGMENT: u64 = 2 * MIB;
const SHARED_LARGE_SEGMENT: u64 = 20 * MIB;
const OWN_SEGMENT_FROM: u64 = 10 * MIB;
const OWN_SEGMENT_GRAIN: u64 = 2 * MIB;

/// The bytes that a request counts for as a live tensor.
pub fn rounded(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(GRAIN)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockId(usize);

impl BlockId {
    /// Small and unique among live blocks, so it can index a table beside the allocator.
    pub fn index(self) -> usize {
        self.0
    }
}

/// The segment that could not be had, which is what PyTorch reports as "Tried to allocate".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    pub requested_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pool {
    Small,
    Large,
}

#[derive(Clone, Copy)]
struct Block {
    address: u64,
    bytes: u64,
    pool: Pool,
    in_use: bool,
    /// Neighbours within the segment.
    before: Option<BlockId>,
    after: Option<BlockId>,
}

#[derive(Default)]
pub struct CachingAllocator {
    cap: u64,
    blocks: Vec<Block>,
    retired: Vec<BlockId>,
    /// Each pool's free blocks by size and then address, so the first that is large enough fits best.
    cached: [BTreeSet<(u64, u64, BlockId)>; 2],
    lowest_address: u64,
    reserved: u64,
    peak_reserved: u64,
    releases: u64,
}

impl CachingAllocator {
    pub fn new(cap: u64) -> Self {
        Self {
            cap,
            ..Self::default()
        }
    }

    pub fn peak_reserved(&self) -> u64 {
        self.peak_reserved
    }

    pub fn reserved(&self) -> u64 {
        self.reserved
    }

    /// How often it has given back its cache, asked or not.
    pub fn releases(&self) -> u64 {
        self.releases
    }

    pub fn lift_cap(&mut self) {
        self.cap = u64::MAX;
    }

    /// Serves a request. One that passes the cap is served too and comes with the error that
    /// PyTorch would have raised, so that a trial can run on and learn its whole peak.
    pub fn allocate(&mut self, bytes: u64) -> (BlockId, Option<OutOfMemory>) {
        let bytes = rounded(bytes);
        let pool = if bytes <= LARGEST_SMALL_REQUEST {
            Pool::Small
        } else {
            Pool::Large
        };
        let best_fit = self.cached[pool as usize].range((bytes, 0, BlockId(0))..);
        let (id, refusal) = match best_fit.map(|&(_, _, id)| id).next() {
            Some(id) => {
                self.uncache(id);
                (id, None)
            }
            None => self.new_segment(pool, segment_for(bytes)),
        };
        self.split(id, bytes);
        self.blocks[id.0].in_use = true;
        (id, refusal)
    }

    pub fn free(&mut self, mut id: BlockId) {
        self.blocks[id.0].in_use = false;
        let Block { before, after, .. } = self.blocks[id.0];
        if let Some(after) = after.filter(|after| !self.blocks[after.0].in_use) {
            self.uncache(after);
            self.merge(id, after);
        }
        if let Some(before) = before.filter(|before| !self.blocks[before.0].in_use) {
            self.uncache(before);
            self.merge(before, id);
            id = before;
        }
        self.cache(id);
    }

    fn new_segment(&mut self, pool: Pool, bytes: u64) -> (BlockId, Option<OutOfMemory>) {
        if self.reserved + bytes > self.cap {
            self.release_cache();
        }
        self.reserved += bytes;
        self.peak_reserved = self.peak_reserved.max(self.reserved);
        let refusal = (self.reserved > self.cap).then_some(OutOfMemory {
            requested_bytes: bytes,
        });
        // Linux maps each new range below the last, and ties between blocks go by address.
        let address = self.lowest_address.wrapping_sub(bytes);
        self.lowest_address = address;
        let block = Block {
            address,
            bytes,
            pool,
            in_use: false,
            before: None,
            after: None,
        };
        (self.store(block), refusal)
    }

    /// Gives back the segments that hold no live block, as `torch.cuda.empty_cache()` does.
    pub fn release_cache(&mut self) {
        self.releases += 1;
        for pool in &mut self.cached {
            pool.retain(|&(bytes, _, id)| {
                let block = self.blocks[id.0];
                let is_whole = block.before.is_none() && block.after.is_none();
                if is_whole {
                    self.reserved -= bytes;
                    self.retired.push(id);
                }
                !is_whole
            });
        }
    }

    /// Caches what `id` has beyond `bytes`, if that is enough to be of use.
    fn split(&mut self, id: BlockId, bytes: u64) {
        let block = self.blocks[id.0];
        let spare = block.bytes - bytes;
        let worth_keeping = match block.pool {
            Pool::Small => spare >= GRAIN,
            Pool::Large => spare > LARGEST_SMALL_REQUEST,
        };
        if !worth_keeping {
            return;
        }
        let rest = self.store(Block {
            address: block.address + bytes,
            bytes: spare,
            before: Some(id),
            ..block
        });
        if let Some(after) = block.after {
            self.blocks[after.0].before = Some(rest);
        }
        self.blocks[id.0].bytes = bytes;
        self.blocks[id.0].after = Some(rest);
        self.cache(rest);
    }

    fn merge(&mut self, lower: BlockId, upper: BlockId) {
        let Block { bytes, after, .. } = self.blocks[upper.0];
        self.blocks[lower.0].bytes += bytes;
        self.blocks[lower.0].after = after;
        if let Some(after) = after {
            self.blocks[after.0].before = Some(lower);
        }
        self.retired.push(upper);
    }

    fn store(&mut self, block: Block) -> BlockId {
        if let Some(id) = self.retired.pop() {
            self.blocks[id.0] = block;
            return id;
        }
        self.blocks.push(block);
        BlockId(self.blocks.len() - 1)
    }

    fn cache(&mut self, id: BlockId) {
        let block = self.blocks[id.0];
        self.cached[block.pool as usize].insert((block.bytes, block.address, id));
    }

    fn uncache(&mut self, id: BlockId) {
        let block = self.blocks[id.0];
        self.cached[block.pool as usize].remove(&(block.bytes, block.address, id));
    }
}

/// What the allocator asks of the card when no cached block can serve `bytes`.
pub fn segment_for(bytes: u64) -> u64 {
    if bytes <= LARGEST_SMALL_REQUEST {
        SMALL_SEGMENT
    } else if bytes < OWN_SEGMENT_FROM {
        SHARED_LARGE_SEGMENT
    } else {
        bytes.next_multiple_of(OWN_SEGMENT_GRAIN)
    }
}

#[cfg(test)]
mod tests;

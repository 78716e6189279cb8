//! Host RAM of an FFCV-style loader. Unlike every GPU figure, this one is a formula.

use crate::gpu::size::{GIB, MIB};
use crate::record::HostMemory;

/// FFCV's default page size.
const PAGE_BYTES: f64 = (8 * MIB) as f64;
const INDEX_BYTES_PER_SAMPLE: f64 = 600.0;
/// An allowance for Python, PyTorch and the CUDA libraries in each rank.
const PROCESS_BYTES: f64 = (2 * GIB) as f64;
/// A page is loaded three batches before the one that first needs it.
const BATCHES_OF_LIVE_PAGES: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Sequential,
    Random,
    QuasiRandom,
}

/// One loader in each of `ranks` processes, all on one host. Floats, as the products can be vast.
#[derive(Clone, Copy, Debug)]
pub struct Loader {
    pub dataset_bytes: f64,
    pub dataset_samples: f64,
    pub os_cache: bool,
    pub order: Order,
    pub ranks: f64,
    pub batch_samples: f64,
    pub buffered_batches: f64,
    /// What each stage of decoding and augmenting takes for one batch.
    pub stage_bytes: [f64; 3],
}

impl Loader {
    pub fn host_memory(&self) -> HostMemory {
        // Each stage's ring is pinned, and PyTorch rounds pinned memory up to a power of two.
        let ring = |batch: f64| (self.buffered_batches * batch).log2().ceil().exp2();
        let buffers: f64 = self.stage_bytes.into_iter().map(ring).sum();
        let index = self.dataset_samples * INDEX_BYTES_PER_SAMPLE;
        let private = PROCESS_BYTES + buffers + index + self.private_cache_bytes();
        let mapped = if self.os_cache {
            self.dataset_bytes
        } else {
            0.0
        };
        HostMemory {
            unique_bytes: (mapped + self.ranks * private) as u64,
            resident_sum_bytes: (self.ranks * (mapped + private)) as u64,
            from_formula: true,
        }
    }

    /// The most pages that one rank's own pool holds at a time.
    pub fn private_cache_bytes(&self) -> f64 {
        if self.os_cache {
            return 0.0;
        }
        let pages = self.dataset_bytes / PAGE_BYTES;
        let per_page = self.dataset_samples / pages;
        let streamed = BATCHES_OF_LIVE_PAGES * self.batch_samples * self.ranks / per_page;
        // Two more for the pages that straddle the ends of the window.
        let streamed = streamed + 2.0;
        let live = match self.order {
            Order::Sequential => streamed,
            Order::QuasiRandom => streamed + 2.0 * self.batch_samples,
            // Halfway through the epoch: pages that this rank has read from and will read again.
            Order::Random => {
                let none_of = |share: f64| (1.0 - share / self.ranks).powf(per_page);
                streamed + pages * (1.0 - 2.0 * none_of(0.5) + none_of(1.0)).max(0.0)
            }
        };
        live.min(pages) * PAGE_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IMAGENET: Loader = Loader {
        dataset_bytes: (82 * GIB) as f64,
        dataset_samples: 1_281_167.0,
        os_cache: false,
        order: Order::Random,
        ranks: 4.0,
        batch_samples: 512.0,
        buffered_batches: 5.0,
        stage_bytes: [0.0; 3],
    };

    fn cache_gib(order: Order) -> f64 {
        Loader { order, ..IMAGENET }.private_cache_bytes() / GIB as f64
    }

    #[test]
    fn the_order_decides_how_much_of_the_file_a_rank_holds() {
        assert_eq!(cache_gib(Order::Random), 82.0);
        assert!((8.0..9.0).contains(&cache_gib(Order::QuasiRandom)));
        assert!((0.5..0.6).contains(&cache_gib(Order::Sequential)));
    }

    #[test]
    fn each_ring_of_buffers_takes_a_power_of_two() {
        let with = |stage_bytes| {
            let host = Loader {
                stage_bytes,
                ..IMAGENET
            }
            .host_memory();
            host.unique_bytes / 4 / MIB
        };
        let stages = [103, 13, 12].map(|mib| (mib * MIB) as f64);
        assert_eq!(with(stages) - with([0.0; 3]), 1024 + 128 + 64);
    }

    #[test]
    fn a_mapped_file_counts_once_in_unique_ram_and_for_each_rank_in_resident_sizes() {
        let os_cache = true;
        let host = Loader {
            os_cache,
            ..IMAGENET
        }
        .host_memory();
        assert_eq!(host.resident_sum_bytes - host.unique_bytes, 3 * 82 * GIB);
    }
}

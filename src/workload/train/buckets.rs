//! The buckets in which DistributedDataParallel averages gradients.
//!
//! It starts with one, and replaces that as the second step begins. From PyTorch 2.8, NCCL may hold
//! the old one until the next backward pass.

use burn::tensor::Tensor;

use crate::backend::{Kernels, Raw, Role, dry::label, raw};
use crate::gpu::size::MIB;

pub const DDP_BUCKET_BYTES: u64 = 25 * MIB;
const DDP_BUCKET_VALUES: usize = DDP_BUCKET_BYTES as usize / size_of::<f32>();

pub(super) struct Buckets<B: Kernels> {
    values: usize,
    first: Option<Raw<B>>,
    rebuilt: Vec<Raw<B>>,
    has_reduced: bool,
}

impl<B: Kernels> Buckets<B> {
    /// For this many gradients, of which a single GPU exchanges none.
    pub fn new(values: usize, device: &B::Device) -> Self {
        Self {
            values,
            first: (values > 0).then(|| bucket::<B>(values, device)),
            rebuilt: Vec::new(),
            has_reduced: false,
        }
    }

    pub fn forward_begins(&mut self, device: &B::Device) {
        if self.has_reduced && self.rebuilt.is_empty() {
            let starts = (0..self.values).step_by(DDP_BUCKET_VALUES);
            let sizes = starts.map(|start| DDP_BUCKET_VALUES.min(self.values - start));
            self.rebuilt = sizes.map(|size| bucket::<B>(size, device)).collect();
        }
    }

    pub fn gradient_arrives(&mut self) {
        self.has_reduced = true;
        self.first.take_if(|_| !self.rebuilt.is_empty());
    }
}

fn bucket<B: Kernels>(values: usize, device: &B::Device) -> Raw<B> {
    let bucket = raw(Tensor::<B, 1>::zeros([values], device));
    label::<B>(&bucket, Role::Gradient);
    bucket
}

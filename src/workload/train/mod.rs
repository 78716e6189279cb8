//! What the built-in workloads train with: weights, layers, losses and optimizers.

mod buckets;
mod layers;
mod loss;
mod optimizer;
mod pass;
mod weights;

use burn::tensor::{Distribution, Int, Tensor};

pub use buckets::DDP_BUCKET_BYTES;
pub use layers::{Conv, ConvNorm, ConvShape, Linear, Norm, NormStyle};
pub use loss::{LossScale, cross_entropy};
pub use optimizer::{Optimizer, Rule, squared_norm};
pub use pass::{Mode, Pass};
pub use weights::{Gradients, Kind, WeightId, Weights};

use crate::backend::{Kernels, Var};

/// Synthetic RGB images, made on the device so that a trial's own RAM does not grow with the batch.
pub fn images<B: Kernels>(count: usize, side: usize, device: &B::Device) -> Var<B, 4> {
    let noise = Distribution::Normal(0.0, 1.0);
    Var::from_inner(Tensor::random([count, 3, side, side], noise, device))
}

pub fn labels<B: Kernels>(count: usize, classes: usize, device: &B::Device) -> Tensor<B, 1, Int> {
    Tensor::random([count], Distribution::Uniform(0.0, classes as f64), device)
}

/// `0, 1, 2, ..` as floats, without Burn's detour through the host.
pub fn counting<B: Kernels>(count: usize, device: &B::Device) -> Tensor<B, 1> {
    Tensor::ones([count], device).cumsum(0) - 1.0
}

/// An identity matrix with each row repeated `times` in turn: the labels of a balanced set.
pub fn one_hot_rows<B: Kernels>(classes: usize, times: usize, device: &B::Device) -> Tensor<B, 2> {
    let class = counting::<B>(classes, device);
    let of_row = class.clone().reshape([classes, 1]).repeat_dim(1, times);
    let distance = of_row.reshape([classes * times, 1]) - class.reshape([1, classes]);
    distance.abs().clamp(0.0, 1.0).neg() + 1.0
}

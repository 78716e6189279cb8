//! The knobs of an FFCV-style loader, and what it holds on the host and on the GPU.

mod host;
pub mod upstream;

use burn::tensor::{DType, Tensor};

use self::host::{Loader, Order};
use crate::backend::Kernels;
use crate::record::{Measurement, Oom, OomKind, Phase, Warning};
use crate::space::{Config, Knob, Trend};

const IMAGENET_SAMPLES: u32 = 1_281_167;

/// The images that one step trains on.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub images: usize,
    /// Of all images together.
    pub pixels: usize,
}

impl Batch {
    pub fn of_squares(images: usize, side: usize) -> Self {
        Self {
            images,
            pixels: images * side * side,
        }
    }
}

pub(super) fn knobs() -> Vec<Knob> {
    vec![
        // Zero means that no loader is modelled.
        Knob::size("dataset_size"),
        Knob::count("dataset_samples", IMAGENET_SAMPLES, 1..=u32::MAX).memory(Trend::Any),
        Knob::count("stored_image_size", 500, 1..=16384).alias("max_resolution"),
        Knob::flag("os_cache", true).alias("in_memory"),
        Knob::choice(
            "order",
            "sequential",
            &["sequential", "random", "quasi_random"],
        ),
        Knob::count("batches_ahead", 3, 1..=1024),
    ]
}

pub(super) fn check(config: &Config, ranks: usize) -> Result<(), String> {
    if ranks > 1 && order(config) == Order::QuasiRandom {
        return Err(format!(
            "FFCV refuses order = \"quasi_random\" in distributed training (gpus = {ranks}); use \
             \"random\" or \"sequential\""
        ));
    }
    Ok(())
}

/// The ring of batches that the loader keeps on the GPU: as bytes, and again normalised.
pub(super) fn device_buffers<B: Kernels>(
    config: &Config,
    batch: Batch,
    device: &B::Device,
) -> Option<[Tensor<B, 2>; 2]> {
    is_modelled(config).then(|| {
        let (batches, values) = (buffered_batches(config), 3 * batch.pixels);
        let normalised = if config.flag("fp16") {
            DType::F16
        } else {
            DType::F32
        };
        [
            Tensor::empty([batches, values.div_ceil(size_of::<f32>())], device),
            Tensor::empty([batches, values], (device, normalised)),
        ]
    })
}

pub(super) fn add_host_memory(
    measurement: &mut Measurement,
    config: &Config,
    batch: Batch,
    ranks: usize,
) {
    if !is_modelled(config) {
        return;
    }
    // Each image is decoded at its stored size, cropped, and flipped into a second buffer.
    let decoded = batch.images as f64 * (config.count("stored_image_size") as f64).powi(2);
    let loader = Loader {
        dataset_bytes: config.count("dataset_size") as f64,
        dataset_samples: config.count("dataset_samples") as f64,
        os_cache: config.flag("os_cache"),
        order: order(config),
        ranks: ranks as f64,
        batch_samples: batch.images as f64,
        buffered_batches: buffered_batches(config) as f64,
        stage_bytes: [decoded, batch.pixels as f64, batch.pixels as f64].map(|it| 3.0 * it),
    };
    measurement.host = Some(loader.host_memory());

    let own_copy = loader.private_cache_bytes();
    if ranks > 1 && own_copy > loader.dataset_bytes / 2.0 {
        let bytes = own_copy as u64;
        measurement.warn(Warning::DatasetCopyPerRank { ranks, bytes });
    }
}

pub(super) fn apply_host_limit(measurement: &mut Measurement, limit: Option<u64>) {
    let Some(limit) = limit else { return };
    let Some(host) = measurement.host else {
        return measurement.warn(Warning::HostNotModelled);
    };
    if host.unique_bytes > limit {
        measurement.oom.get_or_insert(Oom {
            kind: OomKind::Host,
            phase: Some(Phase::Train),
            step: None,
            requested_bytes: Some(host.unique_bytes),
        });
    } else if host.resident_sum_bytes > limit {
        measurement.warn(Warning::ResidentSumOverLimit {
            unique_bytes: host.unique_bytes,
            resident_bytes: host.resident_sum_bytes,
        });
    }
}

fn is_modelled(config: &Config) -> bool {
    config.count("dataset_size") > 0
}

/// Those waiting, one being filled and one in use.
fn buffered_batches(config: &Config) -> usize {
    config.count("batches_ahead") + 2
}

fn order(config: &Config) -> Order {
    match config.choice("order") {
        "random" => Order::Random,
        "quasi_random" => Order::QuasiRandom,
        _ => Order::Sequential,
    }
}

//! Trials on LibTorch, which stop at their OOM.

use burn_tch::LibTorchDevice;

use super::entry::MeasureError;
use super::program::{Program, run_steps};
use super::steps::{Log, StepReading};
use crate::backend::libtorch::{Torch, TorchMeter, use_cudnn_plans};
use crate::gpu::local::{self, available_ram};
use crate::gpu::size::human;
use crate::record::{Measurement, Oom};
use crate::space::Config;

/// A trial sees only the card that it was given.
const CARD: usize = 0;

pub(super) fn on_cpu<P: Program>(
    config: &Config,
    budget_bytes: u64,
) -> Result<Measurement, MeasureError> {
    // A tenth is left for what LibTorch and the kernel need beside tensors.
    let cap_bytes = available_ram().map_or(budget_bytes, |ram| budget_bytes.min(ram / 10 * 9));
    let mut meter = TorchMeter::on_cpu(cap_bytes);
    let (log, ending) = run_steps::<P, Torch>(config, &LibTorchDevice::Cpu, &mut meter);
    match (ending, last_oom(&log)) {
        (Ok(()), _) => Ok(log.measurement(budget_bytes)),
        (Err(_), Some(_)) if cap_bytes < budget_bytes => Err(MeasureError::Failed(format!(
            "the trial needs more than the {} of RAM that this machine can spare, so it says \
             nothing about a budget of {}; use --device dry, or a smaller size",
            human(cap_bytes),
            human(budget_bytes)
        ))),
        (Err(_), Some(oom)) => Ok(stopped(&log, oom, budget_bytes)),
        (Err(message), None) => Err(MeasureError::Failed(message)),
    }
}

pub(super) fn on_real_card<P: Program>(
    config: &Config,
    budget_bytes: u64,
) -> Result<Measurement, MeasureError> {
    let free_bytes = || Some(local::visible().ok()?.first()?.free_bytes);
    let free_before = free_bytes();
    tch::Cuda::cudnn_set_benchmark(P::BENCHMARKS_CUDNN);
    let mut measurement = on_card::<P>(config, budget_bytes)?;
    let accounted_for = free_bytes().map(|free| free + TorchMeter::reserved_bytes(CARD));
    measurement.outside_allocator_bytes =
        (free_before.zip(accounted_for)).map(|(before, now)| before.saturating_sub(now));
    Ok(measurement)
}

pub(super) fn with_cudnn_plans<P: Program>(
    config: &Config,
    budget_bytes: u64,
) -> Result<Measurement, MeasureError> {
    use_cudnn_plans();
    tch::Cuda::cudnn_set_benchmark(P::BENCHMARKS_CUDNN);
    on_card::<P>(config, budget_bytes)
}

pub(super) fn on_card<P: Program>(
    config: &Config,
    budget_bytes: u64,
) -> Result<Measurement, MeasureError> {
    let mut meter = TorchMeter::on_card(CARD, budget_bytes).map_err(card_failure)?;
    let (log, ending) = run_steps::<P, Torch>(config, &LibTorchDevice::Cuda(CARD), &mut meter);
    match (ending, last_oom(&log)) {
        // cuDNN recovers from a refused workspace, so only the end of a trial counts.
        (Ok(()), _) => Ok(log.measurement(budget_bytes)),
        (Err(message), Some(oom)) if names_memory(&message) => Ok(stopped(&log, oom, budget_bytes)),
        (Err(message), _) => Err(card_failure(message)),
    }
}

/// For a failure in which our cap refused nothing.
fn card_failure(message: String) -> MeasureError {
    if names_memory(&message) {
        MeasureError::CardFull(message)
    } else {
        MeasureError::Failed(message)
    }
}

fn names_memory(message: &str) -> bool {
    crate::oom::classify(message).is_some()
}

fn last_oom(log: &Log) -> Option<Oom> {
    log.steps.last().and_then(StepReading::oom)
}

fn stopped(log: &Log, oom: Oom, budget_bytes: u64) -> Measurement {
    Measurement {
        oom: Some(oom),
        timing: None,
        ..log.measurement(budget_bytes)
    }
}

//! Runs a workload's steps on the device that was asked for, and decides the verdict.

use super::entry::{MeasureError, Target};
use super::program::{Program, run_steps};
use super::steps::StepReading;
use crate::backend::dry::{Dry, DryDevice, DryMeter};
use crate::record::{Measurement, Warning};
use crate::space::Config;

pub(super) fn measure<P: Program>(
    config: &Config,
    target: Target,
    budget_bytes: u64,
) -> Result<Measurement, MeasureError> {
    match target {
        Target::Dry => dry::<P>(config, budget_bytes),
        #[cfg(feature = "tch")]
        Target::Cpu => super::real::on_cpu::<P>(config, budget_bytes),
        #[cfg(feature = "tch")]
        Target::Cuda => super::real::on_real_card::<P>(config, budget_bytes),
        #[cfg(feature = "tch")]
        Target::Phantom => super::real::on_card::<P>(config, budget_bytes),
        #[cfg(feature = "tch")]
        Target::PhantomWithPlans => super::real::with_cudnn_plans::<P>(config, budget_bytes),
        #[cfg(not(feature = "tch"))]
        _ => Err(MeasureError::Failed(
            "this build has no LibTorch; `make tch` makes one that has".into(),
        )),
    }
}

fn dry<P: Program>(config: &Config, budget_bytes: u64) -> Result<Measurement, MeasureError> {
    let mut meter = DryMeter::start(budget_bytes);
    let (log, ending) = run_steps::<P, Dry>(config, &DryDevice, &mut meter);
    ending.map_err(MeasureError::Failed)?;

    let mut measurement = log.measurement(budget_bytes);
    measurement.oom = log.steps.iter().find_map(StepReading::oom);
    measurement.timing = None;
    measurement.ran_past_oom = measurement.oom.is_some();
    if meter.values_were_read() {
        measurement.warn(Warning::ValuesUnknown);
    }
    Ok(measurement)
}

//! The loop, driven with an executor that starts no process.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::{Context, DeviceChoice, Error, Observer, Options, SearchOptions, Searched, search};
use crate::exec::fake::Fake;
use crate::exec::{Interrupt, Job};
use crate::gpu::size::MIB;
use crate::record::{Measurement, OomKind, Reads, TrialResult};
use crate::space::Space;

struct Silent;

impl Observer for Silent {
    fn trial_started(&self, _: &Space, _: &Job) {}
    fn trial_ended(&self, _: &Space, _: &Job, _: &TrialResult) {}
    fn note(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}

/// Searches batches of 1 to 100 for a budget of 425 MiB.
fn search_in(folder: &TempDir, executor: &Arc<Fake>) -> Result<Searched, Error> {
    let file = folder.path().join("space.toml");
    let space =
        "command = ['true', '{batch}']\nprobe = 'none'\nspace.batch = { min = 1, max = 100 }";
    fs::write(&file, space).unwrap();
    let context = Context {
        options: Options {
            sizes: vec!["425MiB".parse().unwrap()],
            device: DeviceChoice::Dry,
            overhead_bytes: Some(0),
            headroom: Some(0.0),
            host_limit_bytes: None,
            timeout: Duration::MAX,
            rehearsal: None,
            no_weights: false,
            verdict_only: false,
            launcher: Vec::new(),
            out: folder.path().join("results"),
            search: SearchOptions::default(),
        },
        schemas: Vec::new(),
        executor: executor.clone(),
        interrupt: Interrupt::default(),
        observer: &Silent,
    };
    search(&Space::load(&file, &[], &[]).unwrap(), &context)
}

/// Ten MiB for each sample.
fn linear(job: &Job) -> TrialResult {
    let peak = job.config.count("batch") as u64 * 10 * MIB;
    let result = TrialResult::of(Measurement {
        peak_tensor_bytes: Some(peak),
        ..Measurement::default()
    })
    .having_read(Reads {
        began: jiff::Timestamp::now(),
        inputs: None,
        written: Default::default(),
    });
    if peak > job.limits.budget_bytes {
        result.into_oom(OomKind::Device)
    } else {
        result
    }
}

fn batch(searched: Result<Searched, Error>) -> usize {
    let found = searched.unwrap().found.remove(0);
    found.recommendation.config.unwrap().count("batch")
}

#[test]
fn a_second_search_gets_its_answer_from_the_journal() {
    let (folder, executor) = (TempDir::new().unwrap(), Fake::new(|job, _| linear(job)));
    assert_eq!(batch(search_in(&folder, &executor)), 42);
    let trials = executor.jobs().len();
    assert_eq!(batch(search_in(&folder, &executor)), 42);
    assert_eq!(executor.jobs().len(), trials);
}

#[test]
fn a_lost_trial_is_run_again() {
    let executor = Fake::new(|job, earlier| match earlier {
        0 => TrialResult::lost("preempted"),
        _ => linear(job),
    });
    assert_eq!(batch(search_in(&TempDir::new().unwrap(), &executor)), 42);
    assert_eq!(executor.jobs()[0].config, executor.jobs()[1].config);
}

#[test]
fn a_crash_before_any_fit_stops_the_search() {
    let executor = Fake::new(|_, _| TrialResult::crash("no such module"));
    let error = search_in(&TempDir::new().unwrap(), &executor)
        .err()
        .unwrap();
    assert!(error.to_string().ends_with("no such module"), "{error}");
    assert_eq!(executor.jobs().len(), 1);
}

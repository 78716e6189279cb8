//! `make bench BENCH=chooser`: trials and answers on recorded and generated curves.
//!
//! These are ignored tests because they need the search's private parts. They count and never time.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::json;
use strum::IntoEnumIterator;

use super::curves::{BUDGET, Curve, NEAR, Outcome, REPORTS, Shape};
use crate::search::choose::Heuristic;

const SPACES: u64 = 200;
/// What a search that never came near the optimum counts as, and the most that TPE may draw.
const MOST_TRIALS: usize = 200;

fn generated() -> Vec<Curve> {
    (0..SPACES).map(Curve::generated).collect()
}

fn heading(first: &str) {
    println!("\n{first:32} spaces  optimum  under 98%  trials to 98%  trials in all");
}

/// "Under 98%" leaves out the noisy curves, where the optimum may lie above an OOM.
fn row<'a>(name: &str, results: impl Iterator<Item = (&'a Curve, &'a Outcome)>) {
    let (mut spaces, mut optimal, mut short, mut to_near, mut trials) = (0, 0, 0, 0, 0);
    for (curve, outcome) in results {
        spaces += 1;
        optimal += usize::from(outcome.share == 1.0);
        short += usize::from(outcome.share < NEAR && curve.shape != Shape::Noisy);
        to_near += outcome.trials_to_near.unwrap_or(MOST_TRIALS);
        trials += outcome.trials;
    }
    println!("{name:32} {spaces:6} {optimal:8} {short:10} {to_near:14} {trials:14}");
}

fn rows_by_report(name: &str, curves: &[Curve], outcomes: &[Outcome]) {
    for reports in REPORTS {
        let results = curves.iter().zip(outcomes);
        let results = results.filter(|(curve, _)| curve.reports == reports);
        row(&format!("{name}, {reports:?}"), results);
    }
    row(&format!("{name}, all"), curves.iter().zip(outcomes));
}

fn ours(curves: &[Curve], without: Option<Heuristic>) -> Vec<Outcome> {
    curves.iter().map(|curve| curve.search(without)).collect()
}

/// TPE has no reason of its own to stop, so it is stopped near the optimum. A repeat is free.
fn tpe(curves: &[Curve]) -> Vec<Outcome> {
    let mut python = Command::new("python")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/tpe.py"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = python.stdin.take().unwrap();
    let mut output = BufReader::new(python.stdout.take().unwrap()).lines();
    let search = |(seed, curve): (usize, &Curve)| {
        let counts = Vec::from_iter(curve.knobs.iter().map(Vec::len));
        let mut message = json!({ "seed": seed, "counts": counts });
        let (optimum, mut share, mut tried) = (curve.optimum(), 0.0, HashSet::new());
        for _ in 0..MOST_TRIALS {
            writeln!(input, "{message}").unwrap();
            let line = output.next().expect("Optuna is installed").unwrap();
            let indices: Vec<usize> = serde_json::from_str(&line).unwrap();
            let values = indices.iter().zip(&curve.knobs).map(|(&at, knob)| knob[at]);
            let values = Vec::from_iter(values);
            tried.insert(indices);
            let (trial, objective) = (curve.measure(&values, BUDGET), curve.objective(&values));
            let excess = match (trial.oom, trial.peak_tensor_bytes) {
                (None, _) => 0.0,
                (Some(_), Some(peak)) => peak as f64 / BUDGET as f64,
                (Some(_), None) => 1.0,
            };
            if trial.oom.is_none() {
                share = f64::max(share, objective / optimum);
            }
            if share >= NEAR {
                break;
            }
            message = json!({ "objective": objective, "excess": excess });
        }
        Outcome {
            share,
            trials_to_near: (share >= NEAR).then_some(tried.len()),
            trials: tried.len(),
        }
    };
    let outcomes = curves.iter().enumerate().map(search).collect();
    drop(input);
    assert!(python.wait().unwrap().success());
    outcomes
}

#[test]
#[ignore = "a benchmark"]
fn beside_optunas_tpe() {
    for (name, curves) in [("Recorded", Curve::recorded()), ("Generated", generated())] {
        heading(name);
        rows_by_report("autotune", &curves, &ours(&curves, None));
        rows_by_report("TPE", &curves, &tpe(&curves));
    }
}

#[test]
#[ignore = "a benchmark"]
fn without_each_heuristic() {
    let mut curves = generated();
    curves.extend(Curve::recorded());
    rows_without(&curves, Heuristic::iter());
}

/// The chooser was not tuned on these. They decide about heuristics that show no gain on the first.
#[test]
#[ignore = "a benchmark"]
fn on_other_seeds() {
    use Heuristic::{Climbing, Flanking, Nearness, TwoPhases};

    let curves = Vec::from_iter((SPACES..3 * SPACES).map(Curve::generated));
    rows_without(&curves, [Climbing, Flanking, TwoPhases, Nearness]);
}

fn rows_without(curves: &[Curve], heuristics: impl IntoIterator<Item = Heuristic>) {
    heading("Without");
    for without in [None].into_iter().chain(heuristics.into_iter().map(Some)) {
        let name = without.map_or("nothing".into(), |heuristic| format!("{heuristic:?}"));
        row(&name, curves.iter().zip(&ours(curves, without)));
    }
}

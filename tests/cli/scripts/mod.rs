//! Users' own commands and logs.

mod account;
mod advise;
mod anatomy;
mod cards;
mod downloads;
mod effects;
mod explain;
mod files;
mod habits;
mod init;
mod inputs;
mod isolation;
mod kernels;
mod layouts;
mod lengths;
mod libraries;
mod notebooks;
mod one_line;
mod outside;
mod ownership;
mod phantom;
mod plain;
mod prepared;
mod ranks;
mod rehearsal;
mod replay;
mod secrets;
mod shortcuts;
mod so_far;
mod speed;
mod traces;
mod values;
mod warm;
mod weights;
mod whole_run;

use serde_json::Value;

use crate::support::{MIB, Run, Scratch, repository};

/// A card whose budget is exactly this many MiB.
fn budget(mib: u64) -> String {
    format!("--gpu-mem {mib}MiB --overhead 0MiB --headroom 0%")
}

/// A folder whose `space.toml` runs `command`, with `{scripts}` standing for the test scripts.
fn space(command: &str, rest: &str) -> Scratch {
    let scripts = repository("tests/data/scripts");
    let words = shlex::split(command).unwrap().into_iter();
    let words = words.map(|word| word.replace("{scripts}", &scripts));
    let command = toml::Value::from(Vec::from_iter(words));
    let scratch = Scratch::new();
    scratch.write("space.toml", format!("command = {command}\n{rest}\n"));
    scratch
}

/// A folder whose `space.toml` runs `source` as `train.py`.
fn script(source: &str, rest: &str) -> Scratch {
    let scratch = space(
        "python train.py",
        &format!("{rest}\n[space]\nbatch_size = 1"),
    );
    scratch.write("train.py", source);
    scratch
}

/// A folder with a script that has many options, and needs no PyTorch.
fn with_options() -> Scratch {
    let scratch = Scratch::new();
    let source = std::fs::read(repository("tests/data/scripts/options.py")).unwrap();
    scratch.write("train.py", source);
    scratch
}

/// What the trial of a `check` printed.
#[track_caller]
fn log_of(scratch: &Scratch, run: &Run) -> String {
    let (_, rest) = run.stderr.split_once("its log is ").expect(&run.stderr);
    scratch.read(rest.lines().next().unwrap())
}

fn check(scratch: &Scratch, options: &str) -> Run {
    scratch.run(&format!("check space.toml --json --verdict-only {options}"))
}

/// The one recommendation of a search that succeeds.
#[track_caller]
fn search(scratch: &Scratch, options: &str) -> Value {
    let run = scratch.run(&format!("space.toml --json {options}"));
    run.exits(0).json()["recommendations"][0].take()
}

fn mib(bytes: &Value) -> f64 {
    bytes.as_u64().unwrap() as f64 / MIB as f64
}

/// The values of `field` in the entry's list of `phases` or `warnings`.
fn each<'a>(entry: &'a Value, list: &str, field: &str) -> Vec<&'a str> {
    let items = entry[list].as_array().unwrap().iter();
    items.map(|item| item[field].as_str().unwrap()).collect()
}

fn warnings(entry: &Value) -> Vec<&str> {
    each(entry, "warnings", "code")
}

fn phases(entry: &Value) -> Vec<&str> {
    each(entry, "phases", "name")
}

const ALL_PHASES: [&str; 3] = ["train", "validation", "train_after_validation"];

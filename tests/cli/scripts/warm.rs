//! Warm trials, trials that run on past an OOM, and what can be seen of a trial as it runs.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use super::isolation::{NAMESPACES, shell, without};
use super::{budget, mib, space};
use crate::support::{Run, Scratch, repository};

const STAYS_COLD: &str = "each trial imports the script's libraries anew";

/// Each sample takes 20 MiB, so four fit beside the allocator's first small and large blocks.
fn searched(command: &str, prefix: &str) -> (Scratch, Run) {
    let mark = fastrand::u64(..).to_string();
    let knobs = format!("env.MARK = '{mark}'\nspace.batch_size = {{ min = 1, max = 12 }}");
    let scratch = space(command, &knobs);
    let script = fs::read(repository("tests/data/scripts/forked.py")).unwrap();
    scratch.write("forked.py", script).write("precious", "mine");
    let options = format!("--json --rehearse off --jobs 1 {}", budget(110));
    let line = format!("mkdir tmp; TMPDIR=$PWD/tmp {prefix} $AUTOTUNE space.toml {options}");
    let run = shell(&scratch, &line).exits(0);
    assert_eq!(run.json()["recommendations"][0]["config"]["batch_size"], 4);
    assert_eq!(scratch.read("precious"), "mine");
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
    let sleepers = format!("grep -qs '600[.]{mark}' /proc/[0-9]*/cmdline && echo found || true");
    assert_eq!(shell(&scratch, &sleepers).stdout, "");
    (scratch, run)
}

/// For each trial in turn.
fn were_warm(scratch: &Scratch) -> Vec<bool> {
    let said = shell(scratch, "grep -h 'started warm' results/space/logs/*").stdout;
    Vec::from_iter(said.lines().map(|line| line.ends_with("True")))
}

#[track_caller]
fn assert_warm_after_the_first((scratch, run): &(Scratch, Run)) {
    let warm = were_warm(scratch);
    assert!(!run.stderr.contains(STAYS_COLD), "{}", run.stderr);
    assert!(
        warm.len() > 2 && !warm[0] && !warm[1..].contains(&false),
        "{warm:?}"
    );
}

#[test]
fn forks_are_isolated_for_an_ordinary_user_and_show_their_peak_past_an_oom() {
    let ordinary_user = "unshare --user --map-user=4321 --map-group=4321";
    let search = searched("python forked.py {batch_size} plain", ordinary_user);
    assert_warm_after_the_first(&search);
    let journal = search.0.read("results/space/trials.jsonl");
    let trials = Vec::from_iter(journal.lines().map(|line| line.parse::<Value>().unwrap()));
    assert!(
        trials
            .iter()
            .any(|trial| trial["result"]["outcome"] == "oom"),
        "{journal}"
    );
    for trial in trials {
        let samples = trial["config"]["batch_size"].as_f64().unwrap();
        assert_eq!(trial["result"]["outcome"] == "oom", samples > 4.0);
        let peak = mib(&trial["result"]["measurement"]["peak_tensor_bytes"]);
        assert!((peak - samples * 20.0).abs() < 0.1, "{trial}");
    }
}

#[test]
fn forks_serve_a_launcher_and_a_module_without_namespaces() {
    let command = "torchrun --standalone -m forked {batch_size} plain";
    assert_warm_after_the_first(&without(&[NAMESPACES], || searched(command, "")));
}

#[test]
fn a_search_stays_cold_and_says_why_where_a_fork_would_differ() {
    for (habit, reason) in [
        ("minds-the-order", "its figures change"),
        ("chooses-allocator", "it sets PYTORCH_CUDA_ALLOC_CONF"),
    ] {
        let (scratch, run) = searched(&format!("python forked.py {{batch_size}} {habit}"), "");
        run.says(STAYS_COLD).says(reason);
        assert!(!were_warm(&scratch).contains(&true));
    }
}

#[test]
fn a_fork_never_has_a_module_that_only_another_configuration_imports() {
    let source = "
import sys, torch
batch_size = int(sys.argv[1])
if batch_size == 1: import lean_kernels
torch.empty(batch_size * 5 << 20, device='cuda')";
    let knobs = "env.PYTHONPATH = 'site-packages'\nspace.batch_size = { min = 1, max = 12 }";
    let scratch = space("python train.py {batch_size}", knobs);
    let lean = "import torch; torch.set_default_dtype(torch.float16)";
    scratch.write("train.py", source);
    scratch.write("site-packages/lean_kernels.py", lean);
    let options = format!("--json --rehearse off --jobs 1 {}", budget(110));
    let run = scratch.run(&format!("space.toml {options}")).exits(0);
    assert_eq!(run.json()["recommendations"][0]["config"]["batch_size"], 5);
    run.says("only some trials import lean_kernels");
}

#[test]
fn a_trials_log_can_be_read_while_it_runs() {
    let command = "sh -c 'echo under way; until [ -e go ]; do sleep 0.05; done'";
    let scratch = space(command, "probe = 'none'\nspace.batch_size = 1");
    let mut search = scratch.command("space.toml --gpu-mem 8G --timeout 2m");
    let mut search = search
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let so_far = || shell(&scratch, "cat results/space/logs/running-*").stdout;
    while so_far() != "under way\n" {
        assert!(search.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(50));
    }
    scratch.write("go", "");
    assert!(search.wait().unwrap().success());
    assert_eq!(so_far(), "");
}

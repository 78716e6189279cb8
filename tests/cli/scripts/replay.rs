//! What the journal says of a trial's runs, and of the budgets that it did not run under.

use serde_json::Value;

use super::{budget, check, script, space};
use crate::support::{MIB, Scratch};

/// Its batches grow, so each leaves cache that the next cannot use.
const GROWING: &str = r#"
import os, subprocess, torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda()
optimizer = torch.optim.Adam(model.parameters())
for rows in (1500, 2600, 700, 3900, 5100, 4400):
    model(torch.ones(rows, 1024, device="cuda")).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if rows == 700:
        torch.cuda.empty_cache()
    print(torch.cuda.max_memory_allocated())
"#;

/// The result of the last trial of a search.
fn last_result(scratch: &Scratch, options: &str) -> Value {
    scratch.run(&format!("space.toml {options}"));
    let journal = scratch.read("results/space/trials.jsonl");
    let last = journal.lines().last().unwrap();
    serde_json::from_str::<Value>(last).unwrap()["result"].take()
}

fn short_trial(source: &str, mib: u64) -> Value {
    let options = format!("--rehearse off {}", budget(mib));
    last_result(&script(source, ""), &options)["measurement"].take()
}

#[test]
fn a_capped_run_fits_where_replay_says_and_not_a_byte_below() {
    let roomy = short_trial(GROWING, 4000);
    let least = roomy["fits_from_bytes"].as_u64().expect("it replays");
    assert!(least + 50 * MIB < roomy["peak_reserved_bytes"].as_u64().unwrap());
    for (bytes, code) in [(least, 0), (least - 1, 3)] {
        let options = format!("--rehearse off --gpu-mem {bytes}B --overhead 0 --headroom 0");
        // In a folder of its own, no earlier trial can answer for it.
        check(&script(GROWING, ""), &options).exits(code);
    }

    let overdrawn = short_trial(GROWING, 200);
    assert_eq!(overdrawn["ran_past_oom"], true);
    assert_eq!(overdrawn["fits_from_bytes"], least);
}

#[test]
fn a_run_that_may_go_otherwise_under_another_budget_says_why() {
    let cases = [
        ("torch.cuda.mem_get_info()", "reads_memory"),
        ("torch.cuda.memory_reserved()", "reads_memory"),
        (
            "torch.cuda.get_device_properties(0).total_memory",
            "reads_memory",
        ),
        ("subprocess.run(['nvidia-smi'])", "reads_memory"),
        ("os.environ['AUTOTUNE_BUDGET_BYTES']", "reads_memory"),
        (
            "with torch.cuda.stream(torch.cuda.Stream()): torch.ones(9, device='cuda')",
            "several_pools",
        ),
    ];
    for (line, reason) in cases {
        let found = short_trial(&format!("{GROWING}{line}"), 4000);
        assert_eq!(found["no_replay"], reason, "{line}");
        assert_eq!(found["fits_from_bytes"], Value::Null, "{line}");
    }
}

#[test]
fn a_replay_that_is_no_proof_still_aims_the_trials_for_what_a_script_needs() {
    let least = short_trial(GROWING, 4000)["fits_from_bytes"].take();
    let scratch = script(&format!("{GROWING}torch.cuda.memory_reserved()"), "");
    let run = scratch.run(&format!("check space.toml --json {}", budget(4000)));
    let run = run.exits(0);
    assert_eq!(run.json()["required_bytes"], least);
    // The verdict, a fit in that much, and an OOM just below.
    let trials = run.stderr.matches("batch_size=1: ").count();
    assert_eq!(trials, 3, "{}", run.stderr);
}

#[test]
fn each_run_of_a_trial_is_journaled_with_its_reason_and_its_log() {
    let source = r#"
import ctypes, torch
model = torch.nn.Conv2d(64, 64, 3).cuda()
# Only the real cuDNN gives each descriptor an address of its own.
first, second = descriptors = ctypes.c_void_p(), ctypes.c_void_p()
for each in descriptors:
    ctypes.CDLL(None).cudnnBackendCreateDescriptor(17, ctypes.byref(each))
print("plans:", first.value != second.value)
optimizer = torch.optim.SGD(model.parameters())
for step in range(3):
    model(torch.ones(64, 64, 128, 128, device="cuda")).sum().backward()
    optimizer.step()
"#;
    let scratch = script(source, "");
    let rehearsal = last_result(&scratch, &budget(900));
    assert_eq!(rehearsal["measurement"]["no_replay"], "cudnn_plans");
    let runs = rehearsal["runs"].as_array().unwrap();
    let expected = [("first", "plans: False"), ("cudnn_plans", "plans: True")];
    assert!(runs.len() >= expected.len(), "{runs:?}");
    for (run, (reason, printed)) in runs.iter().rev().zip(expected.into_iter().rev()) {
        assert_eq!(run["reason"], reason);
        assert_eq!(run["outcome"], "fits");
        assert!(run["seconds"].as_f64() > Some(0.0));
        let log = scratch.read(&format!("results/space/{}", run["log"].as_str().unwrap()));
        assert!(log.contains(printed), "{log}");
    }
}

#[test]
fn a_job_that_is_given_to_another_worker_says_why() {
    let rest = "probe = 'none'\n[space]\nbatch_size = 1";
    let result = last_result(&space("sh -c 'kill -9 $$'", rest), &budget(100));
    assert_eq!(result["runs"].as_array().unwrap().len(), 1);
    assert_eq!(result["runs"][0]["reason"], "ambiguous");
    assert_eq!(result["runs"][0]["outcome"], "ambiguous_oom");
}

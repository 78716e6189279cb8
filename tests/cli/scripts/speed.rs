//! The work that a script's step is found to do, and its fastest configuration.

use serde_json::{Value, json};

use super::{budget, script, search};
use crate::support::{Scratch, repository};

/// A search of `layers.py` for speed, with and without checkpointing.
fn layers(habit: &str, batch_sizes: &str) -> Scratch {
    let script = repository("tests/data/scripts/layers.py");
    let space = format!(
        "command = ['python', '{script}', '{{batch_size}}', '{habit}', \
         {{ if = 'checkpointing', then = 'checkpointing' }}]\n\
         maximize = 'samples_per_second'\n\
         [space]\nbatch_size = {batch_sizes}\ncheckpointing = [false, true]"
    );
    let scratch = Scratch::new();
    scratch.write("space.toml", space);
    scratch
}

#[test]
fn every_product_of_a_step_is_counted_and_checkpointing_is_not_free() {
    let scratch = layers("", "[4, 8]");
    // Only with checkpointing does the larger batch fit.
    let best = search(&scratch, &budget(500));
    assert_eq!(
        best["config"],
        json!({ "batch_size": 4, "checkpointing": false })
    );
    assert_eq!(json!([best["proven"], best["ties"]]), json!([true, []]));

    let journal = scratch.read("results/space/trials.jsonl");
    let trials = journal
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let trials: Vec<Value> = trials.collect();
    let is_larger = |trial: &&Value| trial["config"]["batch_size"] == 8;
    let mut larger = trials.iter().filter(is_larger);
    assert!(larger.any(|trial| trial["result"]["outcome"] == "fits"));
    // The last is the rehearsal, in which calls coast.
    assert_eq!(
        trials.last().unwrap()["result"]["measurement"]["rehearsed"],
        true
    );
    for trial in trials {
        let work = &trial["result"]["measurement"]["work"];
        let samples = 2 * trial["config"]["batch_size"].as_u64().unwrap();
        // Four layers forward, and backward two products for each, but one for the first.
        let products = 11 + 4 * u64::from(trial["config"]["checkpointing"] == true);
        let mut kernels = work["kernels"].as_array().unwrap().iter();
        let matmuls = kernels.find(|each| each["kind"] == "matmul").unwrap();
        let flops = products * 2 * samples * 1024 * 2048 * 2048;
        assert_eq!(
            json!([work["samples"], matmuls["precision"], matmuls["flops"]]),
            json!([samples, "fp16", flops as f64]),
            "{trial}"
        );
    }
}

#[test]
fn a_leader_that_fails_late_gives_way_to_the_fastest_that_does_not() {
    let scratch = layers("late-peak", "4");
    let run = scratch.run(&format!("space.toml {}", budget(950))).exits(0);
    let run = run.prints("950MiB: checkpointing=true");
    run.prints("checkpointing=false fits its first steps, but not its whole run");
}

#[test]
fn a_knob_of_that_name_is_a_knob_and_a_plain_program_has_no_speed() {
    let scratch = Scratch::new();
    let search_of = |knob: &str| {
        let space = format!(
            "command = ['true', '{{{knob}}}']\nprobe = 'none'\n\
             maximize = '-samples_per_second'\nspace.{knob} = [5, 3, 8]"
        );
        scratch.write("space.toml", space);
        scratch.run("space.toml --gpu t4")
    };
    let knob = search_of("samples_per_second").exits(0);
    knob.prints("t4: samples_per_second=3");
    let speed = search_of("batch_size").exits(2);
    speed.says("no trial showed a steady training step");
}

#[test]
fn an_epochs_short_last_batch_is_not_taken_for_a_step() {
    let source = "import torch
model = torch.nn.Linear(1024, 1024, bias=False, device='cuda')
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = torch.utils.data.DataLoader(range(2 * 64 + 1), 64)
for batch in loader:
    model(torch.ones(len(batch), 512, 1024, device='cuda')).sum().backward()
    optimizer.step()";
    let scratch = script(source, "");
    search(&scratch, &(budget(1000) + " --rehearse off"));
    let trial: Value = serde_json::from_str(&scratch.read("results/space/trials.jsonl")).unwrap();
    let kernels = trial["result"]["measurement"]["work"]["kernels"].as_array();
    let flops = kernels
        .unwrap()
        .iter()
        .map(|it| it["flops"].as_f64().unwrap());
    // One product forwards, and one for the weights' gradient.
    assert_eq!(
        flops.sum::<f64>(),
        2.0 * 2.0 * 64.0 * 512.0 * 1024.0 * 1024.0
    );
}

#[test]
fn a_rehearsal_counts_the_model_that_follows_a_frozen_one() {
    let source = "
import torch
encoder = torch.nn.Linear(256, 256).cuda().requires_grad_(False)
model = torch.nn.Linear(256, 256).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for number, batch in enumerate(torch.utils.data.DataLoader(torch.zeros(256, 256), 8)):
    model(encoder(batch.cuda())).mean().backward()
    if number % 2:
        optimizer.step()
        optimizer.zero_grad()
";
    let scratch = script(source, "");
    search(&scratch, &budget(500));
    let journal = scratch.read("results/space/trials.jsonl");
    let last: Value = journal.lines().last().unwrap().parse().unwrap();
    let rehearsal = &last["result"]["measurement"];
    assert_eq!(rehearsal["rehearsed"], true);
    let mut kernels = rehearsal["work"]["kernels"].as_array().unwrap().iter();
    let matmuls = kernels.find(|each| each["kind"] == "matmul").unwrap();
    // For each of 16 samples, two products forward and one backward.
    assert_eq!(matmuls["flops"], f64::from(16 * 3 * 2 * 256 * 256));
}

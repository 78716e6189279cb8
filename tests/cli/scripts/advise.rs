//! `autotune advise`, and whether the edits that it prints keep their promise.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Run, Scratch, repository};

/// Compute capabilities without and with bf16.
const TURING: &str = "7.5";
const AMPERE: &str = "8.6";

fn card(mib: u64, compute: &str) -> String {
    format!("--gpu {mib}MiB@{compute} --overhead 0MiB --headroom 0%")
}

fn source(name: &str) -> String {
    fs::read_to_string(repository(&format!("tests/data/advice/{name}.py"))).unwrap()
}

fn with_script(name: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("train.py", source(name));
    scratch
}

#[track_caller]
fn advise(scratch: &Scratch, card: &str, arguments: &str) -> Value {
    let line = format!("advise --json {card} -- python train.py {arguments}");
    scratch.run(&line).exits(0).json()
}

fn remedies(advice: &Value) -> &[Value] {
    advice["remedies"].as_array().unwrap()
}

#[track_caller]
fn alone<'a>(advice: &'a Value, name: &str) -> &'a Value {
    let mut all = remedies(advice).iter();
    let found = all.find(|it| it["changes"] == json!([name]));
    found.unwrap_or_else(|| panic!("no {name} in {:#}", advice["not_applied"]))
}

/// The script, once its user has followed a remedy.
#[track_caller]
fn patched(name: &str, remedy: &Value) -> Scratch {
    let scratch = with_script(name);
    if let Some(patch) = remedy["patch"].as_str() {
        assert!(remedy["edit"].as_str().unwrap().starts_with(patch));
        scratch.write("edit", patch);
        let mut command = Command::new("patch");
        Run::of(
            command
                .args(["-p0", "-i", "edit"])
                .current_dir(scratch.root()),
        )
        .exits(0);
    }
    scratch
}

/// Follows a remedy, and checks the result on `card`.
#[track_caller]
fn keeps_its_promise(name: &str, remedy: &Value, card: &str) -> Value {
    let (scratch, command) = (patched(name, remedy), remedy["command"].as_str().unwrap());
    let run = scratch.run(&format!("check --json --verdict-only {card} -- {command}"));
    let checked = run.exits(0).json();
    let [real, promised] = [&checked, remedy].map(|it| it["peak_tensor_bytes"].as_f64().unwrap());
    println!("{name} {}: {promised} for {real}", remedy["changes"]);
    assert!(
        (promised / real - 1.0).abs() <= 0.02,
        "{real} for {remedy:#}"
    );
    checked
}

/// Those of every variant that got to the script's end.
fn rehearsals(scratch: &Scratch) -> Vec<Value> {
    let files = walkdir::WalkDir::new(scratch.path("results")).into_iter();
    let journals = (files.flatten()).filter(|it| it.path().extension() == Some("jsonl".as_ref()));
    let text = String::from_iter(journals.map(|it| fs::read_to_string(it.path()).unwrap()));
    let trials = text.lines().map(|line| line.parse::<Value>().unwrap());
    let is_whole =
        |it: &Value| it["setup"]["rehearsal"].is_object() && it["result"]["outcome"] == "fits";
    trials.filter(is_whole).collect()
}

#[test]
fn the_recommended_edit_fits_and_leaves_the_script_and_its_trials_alone() {
    let (scratch, card) = (with_script("gpt2"), card(2000, TURING));
    let advice = advise(&scratch, &card, "");
    assert_eq!(advice["fits"], false);
    let best = &remedies(&advice)[0];
    for field in ["fits", "rehearsed", "complete"] {
        assert_eq!(best[field], true, "{field} in {best:#}");
    }
    assert_eq!(keeps_its_promise("gpt2", best, &card)["complete"], true);
    let rehearsals = rehearsals(&scratch);
    let is_long = |trial: &&Value| !trial.to_string().contains(r#""ground":"precedent""#);
    assert!(rehearsals.len() > 1);
    assert_eq!(rehearsals.iter().filter(is_long).count(), 1);

    for name in [
        "accumulation",
        "checkpointing",
        "chunked_loss",
        "optimizer_8bit",
    ] {
        let remedy = alone(&advice, name);
        assert!(remedy["peak_tensor_bytes"].as_u64() < advice["peak_tensor_bytes"].as_u64());
        assert_eq!(remedy["same_results"], name != "optimizer_8bit", "{name}");
    }
    let scaled = alone(&advice, "mixed_precision")["edit"].as_str().unwrap();
    assert!(
        scaled.contains("grad_scaler.unscale_(optimizer)"),
        "{scaled}"
    );

    assert_eq!(scratch.read("train.py"), source("gpt2"));
    let check = format!("check --verdict-only {card} -- python train.py");
    scratch.run(&check).exits(3).prints("`advise`");
    let again = scratch.run(&format!("advise {card} -- python train.py"));
    let printed = again.exits(0).prints(best["edit"].as_str().unwrap());
    printed.prints("no_grad").prints("Not applied");

    scratch.run("report").exits(0);
    let page = scratch.read("results/report.html");
    for text in [
        "Memory against speed",
        "python train.py",
        "chunked_cross_entropy",
    ] {
        assert!(page.contains(text), "{text}");
    }
}

/// Takes the script's argument, the unchanged script and the edited ones.
const COMPARE_ON_THE_HOST: &str = "import runpy, sys, torch
def outcome(path):
    return runpy.run_path(path)['outcome']
unchanged = outcome(sys.argv[2])
for path in sys.argv[3:]:
    text = open(path).read()
    torch.testing.assert_close(outcome(path), unchanged, rtol=1e-4, atol=1e-6, msg=lambda it: it + text)
";

/// Really trains with each edit that is said to keep the results.
fn trains_the_same_weights(loss: &str, expected: &[&str]) {
    let scratch = with_script("awkward");
    let line = format!(
        "advise --json --verdict-only {} -- python train.py {loss}",
        card(4000, TURING)
    );
    let advice = scratch.run(&line).exits(0).json();
    for name in expected {
        assert_eq!(alone(&advice, name)["same_results"], true, "{name}");
    }
    let exact = remedies(&advice)
        .iter()
        .filter(|it| it["same_results"] == true);
    let edited = Vec::from_iter(exact.map(|it| patched("awkward", it)));
    let mut python = Command::new("python");
    python
        .args(["-c", COMPARE_ON_THE_HOST, loss])
        .arg(scratch.path("train.py"));
    python.args(edited.iter().map(|it| it.path("train.py")));
    Run::of(python.env("CUDA_VISIBLE_DEVICES", "")).exits(0);

    let scaled = patched("awkward", alone(&advice, "mixed_precision")).read("train.py");
    assert!(
        scaled.find("unscale_").unwrap() < scaled.find("clamp_").unwrap(),
        "{scaled}"
    );
}

#[test]
fn edits_of_an_awkward_loop_train_the_same_weights() {
    let edits = [
        "accumulation",
        "checkpointing",
        "chunked_loss",
        "fused_optimizer",
        "no_grad",
    ];
    trains_the_same_weights("mean", &edits);
}

#[test]
#[ignore = "make test-advice"]
fn a_loss_that_is_a_sum_is_not_divided_again() {
    trains_the_same_weights("sum", &["accumulation"]);
}

#[test]
fn without_namespaces_a_trial_still_runs_the_edit_and_no_remedy_makes_up_for_large_weights() {
    let scratch = Scratch::new();
    scratch.write(
        "train.py",
        "import loop\nloop.train(loop.torch.optim.AdamW(loop.model.parameters()))",
    );
    scratch.write(
        "loop.py",
        "import torch
model = torch.nn.Sequential(torch.nn.Linear(8192, 8192), torch.nn.BatchNorm1d(8192)).cuda()
def train(optimizer):
    for _ in range(4):
        x = torch.randn(4, 8192, device='cuda')
        loss = model(x).mean(); optimizer.zero_grad(); loss.backward(); optimizer.step()
",
    );
    let line = format!(
        "advise --json --verdict-only {} -- python train.py",
        card(400, AMPERE)
    );
    let run = Run::of(scratch.command(&line).env("AUTOTUNE_ISOLATION", "landlock"));
    let advice = run.exits(3).json();
    assert!(remedies(&advice).iter().all(|it| it["fits"] == false));
    let fused = alone(&advice, "fused_optimizer");
    assert!(fused["peak_tensor_bytes"].as_u64() < advice["peak_tensor_bytes"].as_u64());
    assert_eq!(alone(&advice, "accumulation")["same_results"], false);
}

#[test]
fn a_command_for_eight_cards_keeps_its_effective_batch_on_one() {
    let scratch = Scratch::new();
    scratch.write(
        "train.py",
        "import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument('--batch-size', type=int)
parser.add_argument('--accum-steps', type=int, default=2)
args = parser.parse_args()
torch.distributed.init_process_group('nccl')
model = torch.nn.Linear(64, 64).cuda().half()
optimizer = torch.optim.SGD(model.parameters())
for step in range(5):
    for _ in range(args.accum_steps):
        model(torch.randn(args.batch_size, 64).cuda().half()).mean().backward()
    optimizer.step()
",
    );
    let paper = "torchrun --nproc_per_node 8 train.py --batch-size 1";
    let run = scratch.run(&format!("advise --json --gpu rtx-3090 --gpus 1 -- {paper}"));
    let advice = run.exits(0).json();
    assert_eq!(advice["recipe"]["effective_batch"], 16);
    let own = "torchrun --nproc_per_node 1 train.py --batch-size 1 --accum-steps 16";
    assert_eq!(remedies(&advice)[0]["edit"], own);
}

#[test]
#[ignore = "make test-advice"]
fn an_option_with_no_default_is_passed_before_any_source_is_edited() {
    let scratch = Scratch::new();
    scratch.write(
        "train.py",
        "import argparse, torch
from torch.utils.data import DataLoader
parser = argparse.ArgumentParser()
parser.add_argument('--mixed_precision', choices=['fp16', 'bf16'])
parser.add_argument('--val-batch-size', type=int)
args = parser.parse_args()
model = torch.nn.Linear(64, 4096).cuda()
optimizer = torch.optim.SGD(model.parameters())
for x in DataLoader(torch.randn(64, 8, 64), 16):
    with torch.autocast('cuda', enabled=args.mixed_precision == 'fp16'):
        model(x.cuda()).mean().backward()
    optimizer.step()
model.eval()
for x in DataLoader(torch.randn(16, 1024, 64), args.val_batch_size or 16):
    with torch.no_grad():
        model(x.cuda())
",
    );
    let advice = advise(&scratch, &card(200, TURING), "");
    let edits = ["mixed_precision", "validation_batch"].map(|it| &alone(&advice, it)["edit"]);
    assert_eq!(edits[0], "python train.py --mixed_precision fp16");
    assert_eq!(edits[1], "python train.py --val-batch-size 4");
}

#[test]
fn advice_is_for_a_script_on_one_card() {
    let scratch = Scratch::new();
    let several = scratch.run("advise --gpu t4,l4 -- python train.py");
    several.exits(2).says("one card");
    let space = repository("search-spaces/paws.toml");
    let workload = scratch.run(&format!("advise --gpu t4 '{space}'"));
    workload.exits(2).says("does not run a PyTorch script");
}

/// Gives the advice, once each of its edits has been followed.
fn every_edit(name: &str, (mib, compute): (u64, &str), arguments: &str, expected: &str) -> Value {
    let advice = advise(&with_script(name), &card(mib, compute), arguments);
    expected
        .split(' ')
        .for_each(|name| _ = alone(&advice, name));
    for remedy in remedies(&advice) {
        let mib = if remedy["fits"] == true { mib } else { 40_000 };
        keeps_its_promise(name, remedy, &card(mib, compute));
    }
    advice
}

const COMMON: &str = "accumulation checkpointing mixed_precision optimizer_8bit";

#[test]
#[ignore = "make test-advice"]
fn every_edit_of_a_plain_resnet() {
    let expected = format!("{COMMON} fused_optimizer no_grad validation_batch");
    let advice = every_edit("resnet", (1200, AMPERE), "--batch-size 64", &expected);
    assert_eq!(alone(&advice, "accumulation")["same_results"], false);
}

#[test]
#[ignore = "make test-advice"]
fn every_edit_of_a_hand_written_gpt2() {
    every_edit(
        "gpt2",
        (2000, TURING),
        "",
        &format!("{COMMON} chunked_loss"),
    );
}

#[test]
#[ignore = "make test-advice"]
fn every_edit_of_a_lightning_module() {
    let expected = format!("{COMMON} fused_optimizer validation_batch");
    let advice = every_edit("lightning_module", (1200, AMPERE), "", &expected);
    assert_eq!(alone(&advice, "accumulation")["same_results"], false);
}

#[test]
#[ignore = "make test-advice"]
fn every_edit_of_a_hugging_face_trainer() {
    let advice = every_edit(
        "trainer",
        (3000, AMPERE),
        "",
        &format!("{COMMON} chunked_loss"),
    );
    assert_eq!(alone(&advice, "accumulation")["same_results"], true);
}

#[test]
#[ignore = "make test-advice"]
fn every_flag_of_a_hugging_face_trainer() {
    let flags =
        "--output_dir out --max_steps 20 --save_strategy no --per_device_train_batch_size 16";
    let advice = every_edit("trainer", (3000, TURING), flags, COMMON);
    assert!(remedies(&advice).iter().all(|it| it["patch"].is_null()));
}

#[test]
#[ignore = "make test-advice"]
fn a_trainer_is_sharded_over_the_cards_that_the_user_has() {
    for name in ["trainer", "lightning_module"] {
        let cards = format!("{} --gpus 4", card(40_000, AMPERE));
        let line =
            format!("advise --json --verdict-only --rehearse off {cards} -- python train.py");
        let advice = with_script(name).run(&line).exits(0).json();
        let sharded = alone(&advice, "sharding");
        assert!(sharded["peak_tensor_bytes"].as_u64() < advice["peak_tensor_bytes"].as_u64());
        keeps_its_promise(name, sharded, &cards);
    }
}

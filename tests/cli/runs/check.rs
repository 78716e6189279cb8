//! `autotune check`.

use serde_json::json;

use super::fixtures::*;
use crate::support::{MIB, Run, Scratch};

fn classifier() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("space.toml", CLASSIFIER);
    scratch
}

#[test]
fn it_shows_where_the_memory_goes_and_writes_nothing() {
    let scratch = classifier();
    let run = scratch
        .run("check space.toml")
        .exits(0)
        .prints("8G: fits (predicted, dry)");
    for part in [
        "weights",
        "gradients",
        "optimizer state",
        "activations",
        "allocator slack",
        "train",
    ] {
        assert!(
            run.stdout.contains(&format!("\n  {part} ")),
            "{}",
            run.stdout
        );
    }
    let checked = scratch.run("check space.toml --json").exits(0).json();
    assert_eq!(checked["format"], 1);
    assert_eq!(checked["config"]["batch_size"], 32);
    assert!(checked.get("proven").is_none() && checked.get("objective").is_none());
    let parts = checked["breakdown"].as_object().unwrap().values();
    assert_eq!(
        checked["peak_tensor_bytes"],
        parts.map(|part| part.as_u64().unwrap()).sum::<u64>()
    );
    assert!(!scratch.path("results").exists());
}

#[test]
fn a_configuration_that_does_not_fit_exits_with_3_and_says_where() {
    let scratch = classifier();
    let command = "check space.toml --set batch_size=5000";
    scratch
        .run(command)
        .exits(3)
        .prints("does not fit")
        .prints("out of GPU memory in train, step 1");
    let checked = scratch.run(&format!("{command} --json")).exits(3).json();
    assert_eq!(checked["fits"], false);
    assert_eq!(checked["config"]["batch_size"], 5000);
    assert_eq!(checked["oom"]["kind"], "device");
}

#[test]
fn options_may_come_before_the_command() {
    classifier()
        .run("--gpu-mem 11G check space.toml")
        .exits(0)
        .prints("11G: fits");
    let listed = |line| Scratch::new().run(line).exits(0).json();
    assert_eq!(listed("--json gpus"), listed("gpus --json"));
}

#[test]
fn a_wrong_command_is_named_wherever_it_stands() {
    let scratch = classifier();
    for (line, advice) in [
        ("gpu", "did you mean `gpus`?"),
        ("--gpu-mem 11G paws", "cannot read paws"),
        ("chekc space.toml", "did you mean `check`?"),
        ("--gpu-mem 11G chekc space.toml", "did you mean `check`?"),
        ("search space.toml --gpu-mem 11G", "a search needs none"),
        ("--out report space.toml b.toml", "`b.toml` is a second"),
    ] {
        scratch.run(line).exits(2).says(advice);
    }
}

#[test]
fn host_ram_from_a_formula_is_labelled() {
    let command = "check space.toml --set dataset_size=82G --set order=random --set os_cache=false \
                   --set gpus=4 --host-mem 128G";
    let run = classifier().run(command).exits(3).prints("out of host RAM");
    run.prints("of 128.00 GiB allowed")
        .prints("resident sizes")
        .prints("from a formula");
}

#[test]
fn a_typical_batch_is_shown_beside_the_worst() {
    let scratch = Scratch::new();
    scratch.write(
        "space.toml",
        "workload = 'faster-rcnn'\n[space]\nbatch_size = 2",
    );
    let run = scratch.run("check space.toml --gpu-mem 80G").exits(0);
    run.prints("typical batch").says("[variable_shapes]");
}

#[test]
fn a_broken_requirement_is_a_warning() {
    let scratch = trainer("");
    scratch.write(
        "space.toml",
        format!("require = ['batch_size < 5']\n{SPACE}"),
    );
    let checked = scratch
        .run(&format!("check {SEARCH} --set batch_size=7"))
        .exits(0)
        .json();
    assert_eq!(checked["warnings"][0]["code"], "unmet_requirement");
    assert_eq!(checked["peak_tensor_bytes"], 170 * MIB);
}

#[test]
fn a_kill_is_an_oom_only_if_a_smaller_configuration_passes() {
    let command = format!("check {SEARCH} --set batch_size=50");
    let checked = trainer("[ $1 -lt 20 ] || kill -9 $$")
        .run(&command)
        .exits(3)
        .json();
    assert_eq!(checked["oom"]["kind"], "host");
    assert_eq!(checked["warnings"][0]["code"], json!("ambiguous_oom"));
    trainer("kill -9 $$")
        .run(&command)
        .exits(1)
        .says("no smaller configuration passed");
}

#[test]
fn a_failing_command_shows_the_end_of_its_log_and_keeps_the_rest() {
    let scratch = trainer("seq 1000 1100; exit 7");
    let run = scratch
        .run(&format!("check {SEARCH}"))
        .exits(1)
        .says("exited with 7")
        .says("| 1100");
    assert!(!run.stderr.contains("| 1000"));
    let (_, log) = run.stderr.trim().rsplit_once("its log is ").unwrap();
    assert_eq!(lines_in(&scratch, log), 101);
}

#[test]
fn it_fits_the_required_budget_and_not_one_that_is_2_percent_smaller() {
    let scratch = classifier();
    for (batch, code) in [(8, 0), (50, 0), (333, 3), (5000, 3)] {
        let check = format!("check space.toml --json --set batch_size={batch}");
        let required = scratch.run(&check).exits(code).json()["required_bytes"].take();
        let required = required.as_u64().unwrap();
        for (bytes, code) in [(required, 0), (required * 98 / 100, 3)] {
            let exactly = format!("--gpu-mem {bytes}B --overhead 0 --headroom 0 --verdict-only");
            scratch.run(&format!("{check} {exactly}")).exits(code);
        }
    }
}

#[test]
fn each_knobs_smallest_change_fits_and_keeps_the_requirements() {
    let (scratch, space) = (trainer(""), SPACE.replace("probe = \"none\"", ""));
    scratch.write("space.toml", &space);
    let check = format!("check {SEARCH} --set batch_size=97").replace(" --json", "");
    let largest = scratch.run(SEARCH).exits(0).json();
    let largest = largest["recommendations"][0]["config"]["batch_size"].as_u64();
    let largest = largest.unwrap();
    let run = scratch.run(&check).exits(3);
    run.prints(&format!("with batch_size={largest}\n"));

    let require = "require = ['batch_size % 8 == 1']";
    scratch.write("space.toml", format!("{require}\n{space}"));
    let allowed = (largest - 1) / 8 * 8 + 1;
    let run = scratch.run(&check).exits(3);
    run.prints(&format!("with batch_size={allowed}\n"));
}

#[test]
fn several_cards_give_one_table_from_the_smallest_up() {
    let scratch = classifier();
    let check = "check space.toml --set batch_size=1024 --set fp16=false";
    let table = scratch.run(&format!("{check} --gpu all")).exits(0).stdout;
    let row = |card: &str| table.lines().position(|line| line.starts_with(card));
    assert!(row("rtx-3060 ") < row("t4 ") && row("t4 ") < row("b200 "));
    assert!(table.contains(" short") && table.contains(" to spare"));
    assert!(table.contains("samples a second") && table.contains("leaves out data loading"));

    let run = scratch.run(&format!("{check} --gpu h200,t4 --json"));
    let listed = run.exits(3).json();
    assert_eq!(listed["format"], 1);
    let verdict = |at: usize| ["gpu_mem", "fits"].map(|field| listed["checks"][at][field].clone());
    assert_eq!(verdict(0), [json!("h200"), json!(true)]);
    assert_eq!(verdict(1), [json!("t4"), json!(false)]);
}

/// The stand-in script, watched as any other is. Its trials' writes are thrown away.
fn watched() -> Scratch {
    let scratch = trainer("");
    scratch.write("space.toml", SPACE.replace("probe = \"none\"", ""));
    scratch
}

fn trials_of(run: Run) -> usize {
    run.stderr.matches(" of space (").count()
}

#[test]
fn it_resumes_until_an_input_changes_or_it_is_told_to_measure_again() {
    let scratch = watched();
    let check = |options: &str| scratch.run(&format!("check {SEARCH} {options}"));
    assert_eq!(
        trials_of(check("--set batch_size=97 --verdict-only").exits(3)),
        1
    );
    let (first, again) = (check("--set batch_size=97"), check("--set batch_size=97"));
    assert_eq!(first.json(), again.json());
    assert!(trials_of(first) > 1);
    assert_eq!(trials_of(again.says("its log is results/logs/check-")), 0);
    assert_eq!(
        trials_of(check("--set batch_size=97 --verdict-only --fresh")),
        1
    );
    scratch.write("train.sh", script("extra=-70"));
    check("--set batch_size=97").exits(0);
}

#[test]
fn it_reuses_what_a_search_found_and_changes_none_of_its_files() {
    let scratch = watched();
    scratch.run(SEARCH).exits(0);
    let journal = scratch.read("results/space/trials.jsonl");
    let of_answer = scratch.run("check results/space/1000MiB.toml --verdict-only");
    assert!(
        !of_answer
            .exits(0)
            .says("results/space/logs/")
            .stderr
            .contains("trial 1")
    );
    let check = |batch| {
        scratch.run(&format!(
            "check {SEARCH} --verdict-only --set batch_size={batch}"
        ))
    };
    assert_eq!(trials_of(check(90).exits(0)), 0);
    assert_eq!(trials_of(check(37).exits(0)), 1);
    assert_eq!(scratch.read("results/space/trials.jsonl"), journal);
}

#[test]
fn a_program_that_is_not_watched_runs_each_time() {
    let scratch = trainer("");
    scratch.run(SEARCH).exits(0);
    let before = lines_in(&scratch, "started");
    for _ in 0..2 {
        let check = format!("check {SEARCH} --set batch_size=90");
        scratch.run(&check).exits(0);
    }
    assert_eq!(lines_in(&scratch, "started"), before + 2);
}

#[test]
fn the_same_command_in_another_folder_is_another_check() {
    let scratch = Scratch::new();
    for (version, extra) in [("light", 0), ("heavy", 900)] {
        let first = r#". "$(dirname "$PWD")/settings.sh""#;
        scratch
            .write(&format!("{version}/settings.sh"), format!("extra={extra}"))
            .write(&format!("{version}/run/train.sh"), script(first))
            .write(
                &format!("{version}/run/space.toml"),
                SPACE.replace("probe = \"none\"", ""),
            );
    }
    scratch.run(&format!("light/run/{SEARCH}")).exits(0);
    for (version, code) in [("light", 0), ("heavy", 3)] {
        for batch in [90, 37] {
            let options = format!("--verdict-only --set batch_size={batch}");
            scratch
                .run(&format!("check {version}/run/{SEARCH} {options}"))
                .exits(code);
        }
    }
}

//! A bare size and its cards, on a script with known needs.

use serde_json::{Value, json};

use super::fixtures::{SPACE, answer, csv_column, lines_in, trainer};
use super::machine::Machine;
use crate::support::{MIB, Run, Scratch};

/// Samples of 10 MiB. `24G` holds 2,207 of them, the L4 2,077, the A10 2,081 and the A10G 2,088.
fn hungry(range: &str) -> Scratch {
    let scratch = trainer("");
    scratch.write("space.toml", SPACE.replace("min = 1, max = 200", range));
    scratch
}

fn batches(entries: &Value) -> Vec<(&str, u64)> {
    let entries = entries.as_array().unwrap().iter();
    let batch = |entry: &Value| entry["config"]["batch_size"].as_u64().unwrap();
    Vec::from_iter(entries.map(|entry| (entry["gpu_mem"].as_str().unwrap(), batch(entry))))
}

#[test]
fn a_sizes_answer_is_that_of_its_smallest_card_and_costs_no_more_trials() {
    let scratch = hungry("min = 1, max = 4000");
    let first = scratch.run("space.toml --gpu-mem 24G --json").exits(0);
    let (found, printed) = (answer(&first), first.json());
    assert_eq!(batches(&printed["recommendations"]), [("24G", 2077)]);
    assert_eq!([&found["not_on"], &found["card_answers"]], [&json!([]); 2]);
    assert_eq!(found["capacity_bytes"], 22_477 * MIB);
    assert_eq!(printed["trials_run"], lines_in(&scratch, "started"));
    assert_eq!(printed["trials_for_cards"], 0);
    let best = "results/space/best.csv";
    assert_eq!(csv_column(&scratch, best, "gpu_mem"), ["24G"]);
    scratch
        .run("check results/space/24G.toml --gpu l4")
        .exits(0);

    let again = scratch.run("space.toml --gpu-mem 24G").exits(0);
    let reused = format!("0 trials run, {} reused", printed["trials_run"]);
    again
        .prints(&reused)
        .prints("naming yours with --gpu may give more");
    let named = scratch.run("space.toml --gpu a10g --json").exits(0).json();
    assert_eq!(batches(&named["recommendations"]), [("a10g", 2088)]);
}

#[test]
fn every_card_of_a_size_is_exported_its_answer() {
    let scratch = hungry("min = 1, max = 4000");
    scratch.run("space.toml --gpu-mem 16G,24G").exits(0);
    let export = |options: &str| scratch.run(&format!("export results {options}")).exits(0);
    let all = export("--json").json()["recommendations"].take();
    assert_eq!(batches(&all), [("16G", 1359), ("24G", 2077)]);
    let of_size = export("--gpu-mem 24G --format yaml").prints("batch_size: 2077");
    assert!(!of_size.stderr.contains("searched"), "{}", of_size.stderr);
    for card in ["l4", "rtx-4090"] {
        let run = export(&format!("--gpu {card} --format args"));
        run.prints("2077").says(&format!("fits {card} too"));
    }
}

#[test]
fn a_check_names_the_cards_and_exits_as_the_size_does() {
    let scratch = hungry("min = 1, max = 4000");
    let check = |batch: u32, size: &str| {
        scratch.run(&format!(
            "check space.toml --json --set batch_size={batch} --gpu-mem {size}"
        ))
    };
    assert_eq!(check(100, "24G").exits(0).json()["not_on"], json!([]));
    assert_eq!(
        check(2085, "24G").exits(0).json()["not_on"],
        json!(["l4", "a10"])
    );
    assert_eq!(check(2085, "23838MiB").exits(0).json()["not_on"], json!([]));
    assert_eq!(lines_in(&scratch, "started"), 3);
    let text = scratch.run("check space.toml --set batch_size=2085 --gpu-mem 24G");
    text.prints("24G: fits (predicted, dry), but not on l4, a10\n");
    // The GTX 1080 Ti has more than `11G` stands for.
    assert_eq!(
        check(995, "11G").exits(3).json()["not_on"],
        json!(["rtx-2080-ti"])
    );
}

#[test]
fn a_sizes_answer_never_replaces_that_of_a_named_card() {
    let scratch = hungry("min = 1, max = 4000");
    scratch.run("space.toml --gpu a10 --headroom 20%").exits(0);
    let own = scratch.read("results/space/a10.toml");
    scratch.run("space.toml --gpu-mem 24G").exits(0);
    assert_eq!(scratch.read("results/space/a10.toml"), own);
    let best = csv_column(&scratch, "results/space/best.csv", "gpu_mem");
    assert_eq!(best, ["24G", "a10"]);
}

#[test]
fn nothing_fits_a_size_if_one_of_its_cards_holds_nothing() {
    let scratch = hungry("min = 1400, max = 4000");
    let run = scratch.run("space.toml --gpu-mem 16G").exits(3);
    run.prints("nothing fits").prints("naming yours with --gpu");
    scratch.run("space.toml --gpu p100").exits(0);
}

#[test]
fn a_limit_on_trials_holds_for_a_size() {
    let scratch = trainer("exit 0");
    let run = scratch.run("space.toml --gpu-mem 16G --max-trials 1");
    run.exits(0).prints("it fits every known card of 16G");
    assert_eq!(lines_in(&scratch, "started"), 1);
}

#[test]
fn a_local_card_that_has_less_than_its_size_can_search_it_and_is_named_in_a_check() {
    let machine = Machine::new("22563 22563 L4", "");
    machine.search("--device cuda --gpu-mem 24G").exits(0);
    let check = "check space.toml --device cuda --gpu-mem 24G";
    let run = Run::of(&mut machine.command(check));
    run.exits(2).says("`--gpu l4` names this card");
}

#[test]
fn a_described_card_is_searched_stored_and_exported() {
    let scratch = hungry("min = 1, max = 4000");
    let found = answer(&scratch.run("space.toml --gpu '20 GiB@8.9' --json").exits(0));
    assert_eq!(found["capacity_bytes"], 20_480 * MIB);
    scratch.run("check results/space/20GiB@8.9.toml").exits(0);
    let export = scratch.run("export results --gpu 20GiB@8.9 --format args");
    export.exits(0).prints("1888");
    let run = scratch.run("space.toml --gpu 20G@89");
    run.exits(2).says("`20G@8.9`");
}

#[test]
fn the_default_overhead_allows_for_nccl_on_several_gpus() {
    let scratch = Scratch::new();
    let space = "workload = 'classifier'\nspace = { model = 'resnet18', batch_size = 2, gpus = 1 }";
    scratch.write("space.toml", space);
    let budget = |options: &str| {
        let check = format!("check space.toml --json --gpu-mem 2000MiB --headroom 0 {options}");
        scratch.run(&check).exits(0).json()["budget_bytes"].take()
    };
    assert_eq!(budget(""), 1500 * MIB);
    assert_eq!(budget("--set gpus=4"), 1000 * MIB);
    assert_eq!(budget("--set gpus=4 --overhead 300MiB"), 1700 * MIB);
}

//! Models that are larger than this machine, and models whose weights are not here.

use serde_json::{Value, json};

use super::{budget, check, mib, script, space, warnings};

const ONE: &str = "[space]\ngpus = 1";
const GIB: f64 = 1024.0;

#[test]
fn weights_on_the_host_take_no_ram_and_count_for_the_real_run() {
    let scratch = space("python {scripts}/host_weights.py", ONE);
    let options = budget(10_000) + " --rehearse off --host-mem 12G";
    let entry = check(&scratch, &options).exits(3).json();
    assert_eq!(entry["oom"]["kind"], "host");
    let mut logs = std::fs::read_dir(scratch.path("results/logs")).unwrap();
    let log = std::fs::read_to_string(logs.next().unwrap().unwrap().path()).unwrap();
    assert!(
        log.contains("\nthe data was real, and the weights"),
        "{log}"
    );
    let (on_card, on_host) = (&entry["peak_tensor_bytes"], &entry["host_peak_bytes"]);
    assert!((8.0..8.1).contains(&(mib(on_card) / GIB)), "{entry}");
    assert!((16.0..17.5).contains(&(mib(on_host) / GIB)), "{entry}");
}

#[test]
fn a_model_that_runs_on_the_host_keeps_its_values() {
    let scratch = space("python {scripts}/weights_that_matter.py steer", ONE);
    let entry = check(&scratch, &(budget(1000) + " --rehearse off"));
    let peak = mib(&entry.exits(0).json()["peak_tensor_bytes"]);
    assert!((256.0..257.0).contains(&peak), "{peak}");
}

#[test]
fn no_file_with_zeros_for_weights_outlives_a_trial() {
    let options = budget(1000) + " --rehearse off";
    let scratch = space("python {scripts}/weights_that_matter.py convert", ONE);
    check(&scratch, &options).exits(0);
    assert!(!scratch.path("data/pretrained/converted.pt").exists());

    let rest =
        format!("[env]\nTORCH_HOME = \"torch-home\"\nAUTOTUNE_WRITABLE = \"torch-home\"\n{ONE}");
    let scratch = space("python {scripts}/weights_that_matter.py cache", &rest);
    check(&scratch, &options).exits(0);
    let cached = std::fs::read(scratch.path("torch-home/converted.pt")).unwrap();
    let one_in_fp16 = [0x00, 0x3c];
    assert_eq!(cached[1 << 20..][..2], one_in_fp16);
}

#[test]
fn no_weights_loads_a_model_from_its_config_and_is_part_of_the_trial() {
    let scratch = space("python {scripts}/pretrained.py model", ONE);
    let config = json!({
        "model_type": "llama", "dtype": "bfloat16", "tie_word_embeddings": true,
        "vocab_size": 1024, "hidden_size": 4096, "intermediate_size": 16384,
        "num_hidden_layers": 2, "num_attention_heads": 32,
    });
    scratch.write("model/config.json", config.to_string());
    let options = "--gpu a100-80gb --rehearse off";
    let entry = check(&scratch, &format!("{options} --no-weights"));
    let entry = entry.exits(0).json();
    let weights = 4.0 * (1024.0 + 2.0 * (4.0 * 4096.0 + 3.0 * 16384.0)) * 4096.0 / GIB / GIB;
    let with_gradients = mib(&entry["peak_tensor_bytes"]) / weights;
    assert!((2.0..2.02).contains(&with_gradients), "{entry}");
    assert!(mib(&entry["host_peak_bytes"]) > weights, "{entry}");
    assert!(warnings(&entry).contains(&"no_weights"));
    assert_eq!(std::fs::read_dir(scratch.path("model")).unwrap().count(), 1);
    check(&scratch, options)
        .exits(1)
        .says("no file named model.safetensors");
}

#[test]
fn this_machine_running_short_is_no_verdict() {
    let scratch = script("import torch\ntorch.ones(1 << 46)", "");
    let options = budget(100) + " --rehearse off";
    check(&scratch, &options)
        .exits(1)
        .says("this machine seems to have run out of RAM");
}

#[test]
fn large_batches_are_blank_unless_the_script_reads_them_on_the_host() {
    let uses = "['moves', 'moves-into-place', 'computes', 'converts', 'moves-a-part', 'saves',
        'collates', 'peeks', 'peeks-and-keeps', 'peeks-and-moves']";
    let rest = format!("maximize = 'workers'\n[space]\nworkers = [0, 2]\nhabit = {uses}");
    let scratch = space("python {scripts}/large_batches.py {workers} {habit}", &rest);
    let options = budget(1000) + " --device dry --rehearse off --exhaustive";
    scratch.run(&format!("space.toml {options}")).exits(0);
    let journal = scratch.read("results/space/trials.jsonl");
    assert_eq!(journal.lines().count(), 20);
    for line in journal.lines() {
        let trial: Value = serde_json::from_str(line).unwrap();
        let peak = mib(&trial["result"]["measurement"]["peak_tensor_bytes"]);
        assert!((132.0..160.0).contains(&peak), "{trial}");
    }
}

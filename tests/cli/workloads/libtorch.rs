//! Real trials on the CPU, and our CUDA path on the phantom GPU.

use super::{check, mib, peak_mib};
use crate::support::{MIB, Scratch};

#[test]
fn a_search_on_the_cpu_ends_with_real_ooms_and_a_measured_winner() {
    let scratch = Scratch::new();
    let knobs =
        "model = \"resnet18\"\nimage_size = 64\nbatch_size = { min = 8, max = 512, step = 8 }";
    scratch.write(
        "small.toml",
        format!("workload = \"classifier\"\n[space]\n{knobs}"),
    );
    let options = "--device cpu --gpu-mem 220MiB --overhead 0 --headroom 0% --json";
    let found = scratch
        .run(&format!("small.toml {options}"))
        .exits(0)
        .json();
    let winner = &found["recommendations"][0];
    assert_eq!(
        [&winner["evidence"], &winner["device"]],
        ["measured", "cpu"]
    );
    assert!((170.0..=220.0).contains(&peak_mib(winner)), "{winner}");
    assert!(winner["timing"]["samples_per_second"].as_f64().unwrap() > 0.0);

    let next = winner["config"]["batch_size"].as_u64().unwrap() + 8;
    let larger = scratch.run(&format!(
        "check small.toml --set batch_size={next} {options}"
    ));
    assert_eq!(larger.exits(3).json()["oom"]["phase"], "train");
}

#[test]
fn a_request_far_beyond_the_machine_is_an_oom_on_the_cpu() {
    let entry = check(
        "classifier",
        "batch_size=1000000",
        "--device cpu --gpu-mem 2G",
    );
    assert_eq!(
        entry["oom"]["requested_bytes"],
        1_000_000u64 * 3 * 224 * 224 * 4
    );
}

#[test]
fn pytorchs_cuda_allocator_agrees_with_the_dry_backend() {
    let paws = "batch_size=32 classes_per_batch=70 shots=3";
    for (workload, knobs) in [
        ("classifier", "batch_size=128"),
        ("classifier", "batch_size=128 fp16=true"),
        ("paws", paws),
        ("paws", &format!("{paws} fp16=true")),
        ("metaoptnet", "batch_size=2 head=SVM"),
        ("darts", "batch_size=64"),
        ("faster-rcnn", "batch_size=2"),
    ] {
        let on = |device| check(workload, knobs, &format!("--gpu-mem 80G --device {device}"));
        let (dry, phantom) = (on("dry"), on("phantom"));
        assert_eq!(phantom["evidence"], "predicted");
        assert!(phantom["timing"].is_null());
        assert!(phantom["peak_with_workspaces_bytes"].is_u64(), "{phantom}");
        for figure in ["peak_tensor_bytes", "peak_reserved_bytes"] {
            let (dry, phantom) = (mib(&dry[figure]), mib(&phantom[figure]));
            println!("{workload} {knobs}: {figure} {dry:.0} dry, {phantom:.0} phantom");
            assert!((dry / phantom - 1.0).abs() < 0.03);
        }
    }
}

#[test]
fn a_cap_gives_the_genuine_oom_with_its_phase_and_request() {
    let on = |device| {
        check(
            "metaoptnet",
            "batch_size=1",
            &format!("--gpu-mem 8G --device {device}"),
        )
    };
    let (dry, phantom) = (on("dry"), on("phantom"));
    assert_eq!(phantom["oom"]["phase"], "validation");
    assert!(phantom["oom"]["requested_bytes"].as_u64().unwrap() > MIB);
    assert_eq!(phantom["oom"], dry["oom"]);
    assert!(phantom["peak_reserved_bytes"].as_u64() <= phantom["budget_bytes"].as_u64());
}

//! What several GPUs change, and which combinations each codebase refuses.

use super::{check_roomy, peak_mib, run_check, warning};

#[test]
fn ddp_adds_its_old_and_its_new_buckets() {
    let [one, eight] = [1, 8].map(|gpus| check_roomy("classifier", &format!("gpus={gpus}")));
    let gradients = 25_557_032.0 * 4.0 / (1 << 20) as f64;
    assert!((peak_mib(&eight) - peak_mib(&one) - 2.0 * gradients).abs() < 0.1);
    assert_eq!(
        [&one["simulated_ranks"], &eight["simulated_ranks"]],
        [false, true]
    );
}

#[test]
fn paws_holds_the_support_of_every_rank() {
    let [few, many] = [2, 64].map(|gpus| peak_mib(&check_roomy("paws", &format!("gpus={gpus}"))));
    let gathered = 62.0 * 105.0 * 2048.0 * 4.0 / (1 << 20) as f64;
    assert!(many - few > gathered, "{few} and {many}");
}

#[test]
fn apexs_python_fallback_more_than_doubles_fp16_paws() {
    let reported = "batch_size=32 classes_per_batch=35 shots=3 fp16=true gpus=4";
    let [native, python] = ["native", "python"]
        .map(|kind| peak_mib(&check_roomy("paws", &format!("{reported} sync_bn={kind}"))) / 1024.0);
    assert!(
        (8.5..9.5).contains(&native) && (20.0..24.0).contains(&python),
        "{native}, {python}"
    );
}

#[test]
fn data_parallel_leaves_gpu_zero_more_than_its_share() {
    let peak = |knobs| {
        peak_mib(&check_roomy(
            "metaoptnet",
            &format!("validation_grad=false {knobs}"),
        ))
    };
    let (share, spread) = (peak("batch_size=2"), peak("batch_size=8 gpus=4"));
    assert!(
        (share + 50.0..share * 1.05).contains(&spread),
        "{share} and {spread}"
    );

    let unwrapped = check_roomy("metaoptnet", "model=ProtoNet gpus=4");
    assert!(warning(&unwrapped, "gpus_unused").is_some());
}

#[test]
fn combinations_that_upstream_refuses_are_bad_input() {
    for (workload, knobs, reason) in [
        ("paws", "classes_per_batch=70 gpus=16", "at most 62"),
        (
            "paws",
            "classes_per_batch=100 gpus=64 shots=3",
            "only 2 labelled",
        ),
        ("paws", "model=wide_resnet28w2", "10 classes"),
        ("metaoptnet", "classes_per_batch=64", "below the 64"),
        ("metaoptnet", "shots=595", "at most 600"),
        ("classifier", "order=quasi_random gpus=2", "FFCV refuses"),
    ] {
        run_check(workload, knobs, "--gpu-mem 80G")
            .exits(2)
            .says(reason);
    }
}

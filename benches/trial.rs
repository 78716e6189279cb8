//! Time and RAM of one dry trial, as `autotune check` runs it: the driver, and the worker it starts.

mod support;

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const RUNS: usize = 11;

/// Smallest first, because the kernel reports only the largest child so far.
const CASES: [(&str, &str); 8] = [
    ("paws", "batch_size = 8\nfp16 = true"),
    ("paws", "batch_size = 256\nfp16 = true"),
    ("paws", "batch_size = 1000000\nfp16 = true\ngpus = 8"),
    ("classifier", "model = \"resnet152\""),
    ("metaoptnet", "head = \"SVM\""),
    ("faster-rcnn", "batch_size = 16"),
    ("darts", "unrolled = true"),
    ("darts", "unrolled = true\nfp16 = true"),
];

fn main() {
    let folder = tempfile::tempdir().unwrap();
    println!("One dry trial, median of {RUNS}, process starts included");
    for (workload, knobs) in CASES {
        let space = format!("workload = \"{workload}\"\n[space]\n{knobs}");
        fs::write(folder.path().join("space.toml"), space).unwrap();
        let mut check = Command::new(env!("CARGO_BIN_EXE_autotune"));
        check.args([
            "check",
            "--verdict-only",
            "space.toml",
            "--gpu-mem=11G",
            "--device=dry",
            "--fresh",
        ]);
        check
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut times = [(); RUNS].map(|()| time(&mut check));
        times.sort();
        println!(
            "{:6.1} ms {:5.1} MB at most  {workload} {}",
            times[RUNS / 2].as_secs_f64() * 1e3,
            support::largest_child_bytes() as f64 / 1e6,
            knobs.replace('\n', ", ")
        );
    }
}

fn time(check: &mut Command) -> Duration {
    let start = Instant::now();
    let status = check.status().unwrap();
    std::assert_matches!(status.code(), Some(0 | 3), "{status}");
    start.elapsed()
}

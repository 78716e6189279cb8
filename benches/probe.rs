//! A dry trial of a ResNet-50 script, beside the time that importing PyTorch takes anyway.

mod support;

use std::fs;
use std::process::Command;

const RUNS: usize = 3;
const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRIPTS: [(&str, &str); 3] = [
    ("tests/data/scripts/resnet_step.py", "128 224 false"),
    ("tests/data/scripts/resnet_step.py", "128 224 true"),
    ("examples/pytorch/train.py", "--batch-size 128 --amp"),
];

fn main() {
    let folder = tempfile::tempdir().unwrap();
    println!("Median of {RUNS}; the targets are 3 imports and 2 GB");
    for (script, arguments) in SCRIPTS {
        let mut words = vec!["python".into(), format!("{ROOT}/{script}")];
        words.extend(arguments.split(' ').map(String::from));
        let space = format!("command = {}\n[space]\ngpus = 1", toml::Value::from(words));
        fs::write(folder.path().join("space.toml"), space).unwrap();

        let mut import = Command::new("python");
        import.args(["-c", "import torch, torchvision"]);
        let mut check = Command::new(env!("CARGO_BIN_EXE_autotune"));
        check
            .args([
                "check",
                "--fresh",
                "--verdict-only",
                "space.toml",
                "--gpu-mem=16G",
                "--device=dry",
                "--rehearse=off",
            ])
            .current_dir(&folder);
        // In turns, so that a change in the machine's load falls on both.
        let pairs = [(); RUNS].map(|()| (seconds(&mut import), seconds(&mut check)));
        let (import, trial) = (
            median(pairs.map(|pair| pair.0)),
            median(pairs.map(|pair| pair.1)),
        );
        println!(
            "{trial:5.1} s = {:.1} imports of {import:.1} s, largest process {:.2} GB  {script} {arguments}",
            trial / import,
            support::largest_child_bytes() as f64 / 1e9,
        );
    }
}

fn seconds(command: &mut Command) -> f64 {
    support::timed(command).1.as_secs_f64()
}

fn median(mut times: [f64; RUNS]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[RUNS / 2]
}

//! What isolation adds to a trial, alone and beside a data folder of a million files.
//!
//! The same script runs with the sandbox and without, in turns. A whole trial varies by more than
//! the sandbox costs, so starting it is also measured alone.

mod support;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

const FOLDERS: usize = 1000;
const FILES_IN_EACH: usize = 1000;
const RUNS: usize = 7;
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn main() {
    let folder = tempfile::tempdir().unwrap();
    println!("CPU time, the least of {RUNS}; the target is under 5% of a trial");
    compare(folder.path(), "alone");
    for class in 0..FOLDERS {
        let class = folder.path().join(format!("data/{class}"));
        fs::create_dir_all(&class).unwrap();
        for image in 0..FILES_IN_EACH {
            File::create(class.join(format!("{image}.jpg"))).unwrap();
        }
    }
    compare(folder.path(), "beside a million files");
}

fn compare(folder: &Path, place: &str) {
    let script =
        format!("'python', '{ROOT}/tests/data/scripts/resnet_step.py', '8', '224', 'true'");
    let spaces = |command: &str| {
        let unprobed = format!("command = [{command}]\nprobe = 'none'");
        let with = |isolation| {
            format!("{unprobed}\nisolate = true\nenv.AUTOTUNE_ISOLATION = '{isolation}'")
        };
        [unprobed.clone(), with("namespace"), with("landlock")]
    };
    let probed = ["namespace", "landlock"]
        .map(|it| format!("command = [{script}]\nenv.AUTOTUNE_ISOLATION = '{it}'"));
    let [trial, redirected] = least(folder, probed);
    println!(
        "{place}: a ResNet-50 trial takes {trial:.2} s, and {redirected:.2} s without namespaces"
    );
    for (work, command) in [
        ("starting", "'true'"),
        ("importing", "'python', '-c', 'import torch, torchvision'"),
        ("listing", "'sh', '-c', 'find . | wc -l'"),
    ] {
        let [plain, isolated @ ..] = least(folder, spaces(command));
        let [namespace, landlock] = isolated.map(|it| (it - plain) / trial * 100.0);
        println!(
            "  {work:9} {plain:6.3} s; namespaces add {namespace:+.1}% of the trial, Landlock {landlock:+.1}%"
        );
    }
}

/// In turns, so that a change in the machine's load falls on all.
fn least<const COUNT: usize>(folder: &Path, spaces: [String; COUNT]) -> [f64; COUNT] {
    let mut least = [f64::MAX; COUNT];
    for _ in 0..RUNS {
        for (least, space) in least.iter_mut().zip(&spaces) {
            *least = least.min(seconds(folder, space));
        }
    }
    least
}

fn seconds(folder: &Path, space: &str) -> f64 {
    fs::write(folder.join("space.toml"), format!("{space}\nspace.b = 1")).unwrap();
    let mut check = Command::new(env!("CARGO_BIN_EXE_autotune"));
    check.args(["check", "--fresh", "--verdict-only", "space.toml"]);
    // A named card takes one trial. A size may take more, for its smaller cards.
    check.arg("--gpu=t4");
    check.args(["--device=dry", "--rehearse=off"]);
    let before = support::children_cpu_seconds();
    support::timed(check.current_dir(folder));
    support::children_cpu_seconds() - before
}

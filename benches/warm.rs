//! A search of `examples/pytorch` for four sizes, in CPU time, beside importing PyTorch.

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pytorch");
const SIZES: &str = "--gpu-mem=8G,11G,16G,24G";
/// The cards that stand for those sizes. No other card of a size is then answered for.
const CARDS: &str = "--gpu=rtx-3070,rtx-2080-ti,t4,rtx-3090";

fn main() {
    println!("The targets are 12 imports for the first, and 0.25 for a warm trial");
    let short = "--rehearse=off";
    for options in [&[SIZES][..], &[CARDS], &[SIZES, short]] {
        let (trials, imports) = search(options);
        println!("{imports:5.1} imports for {trials:2} trials  {options:?}");
    }
    // The difference leaves out the cold trial, the nursery and the first fork.
    let [few, more] = ["--max-trials=2", "--max-trials=14"]
        .map(|most| search(&["--gpu=rtx-3090", "--exhaustive", short, most]));
    let imports = (more.1 - few.1) / (more.0 - few.0) as f64;
    println!("{imports:5.2} imports for a warm short trial");
}

/// Gives its trials, and its CPU time in imports. A shared host's speed drifts, so the import is
/// timed on both sides of it.
fn search(options: &[&str]) -> (u64, f64) {
    let folder = tempfile::tempdir().unwrap();
    for file in ["space.toml", "train.py"] {
        fs::copy(Path::new(EXAMPLE).join(file), folder.path().join(file)).unwrap();
    }
    let arguments = [&["space.toml"], options].concat();
    let before = import_seconds();
    let ((printed, _), seconds) = cpu_seconds(|| support::run_dry(folder.path(), &arguments));
    let import = before.midpoint(import_seconds());
    println!("      {seconds:.1} s, beside an import of {import:.1} s");
    (printed["trials_run"].as_u64().unwrap(), seconds / import)
}

fn import_seconds() -> f64 {
    let mut import = Command::new("python");
    import.args(["-c", "import torch, torchvision"]);
    let mut times = [(); 3].map(|()| cpu_seconds(|| support::timed(&mut import)).1);
    times.sort_by(f64::total_cmp);
    times[1]
}

fn cpu_seconds<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let before = support::children_cpu_seconds();
    (work(), support::children_cpu_seconds() - before)
}

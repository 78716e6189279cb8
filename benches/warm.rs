//! A search of `examples/pytorch` for four sizes, in CPU time, beside importing PyTorch.

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pytorch");
const SIZES: &str = "--gpu-mem=8G,11G,16G,24G";
/// The cards that stand for those sizes. No other card of a size is then answered for.
const CARDS: &str = "--gpu=rtx-3070,rtx-2080-ti,t4,rtx-3090";
/// A limit on host RAM keeps every trial cold.
const COLD: &str = "--host-mem=1000G";

fn main() {
    let mut import = Command::new("python");
    import.args(["-c", "import torch, torchvision"]);
    let mut imports = [(); 3].map(|()| cpu_seconds(|| support::timed(&mut import)).1);
    imports.sort_by(f64::total_cmp);
    let import = imports[1];
    println!(
        "Importing takes {import:.1} s. The targets are 12 imports, and 0.25 for a warm trial"
    );

    let short = "--rehearse=off";
    for options in [
        &[SIZES][..],
        &[CARDS],
        &[SIZES, short],
        &[SIZES, short, COLD],
    ] {
        let (trials, seconds) = search(options);
        let imports = seconds / import;
        println!("{seconds:5.1} s = {imports:4.1} imports for {trials:2} trials  {options:?}");
    }
    // The difference leaves out the cold trial, the nursery and the first fork.
    let [few, more] = ["--max-trials=2", "--max-trials=6"]
        .map(|most| search(&["--gpu=t4", "--exhaustive", short, most]));
    let seconds = (more.1 - few.1) / (more.0 - few.0) as f64;
    println!(
        "{seconds:5.1} s = {:4.2} imports for a warm short trial",
        seconds / import
    );
}

fn search(options: &[&str]) -> (u64, f64) {
    let folder = tempfile::tempdir().unwrap();
    for file in ["space.toml", "train.py"] {
        fs::copy(Path::new(EXAMPLE).join(file), folder.path().join(file)).unwrap();
    }
    let arguments = [&["space.toml"], options].concat();
    let ((printed, _), seconds) = cpu_seconds(|| support::run_dry(folder.path(), &arguments));
    (printed["trials_run"].as_u64().unwrap(), seconds)
}

fn cpu_seconds<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let before = support::children_cpu_seconds();
    (work(), support::children_cpu_seconds() - before)
}

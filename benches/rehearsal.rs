//! The CPU time of checks that rehearse long runs, beside that of their short trials.

mod support;

use std::fs;
use std::process::Command;

use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const LONG: &str = "tests/data/scripts/long_schedule.py";
const EXAMPLE: &str = "examples/pytorch/train.py";
/// A script, its arguments, the card's size, and whether its whole run fits.
const CHECKS: [(&str, &str, &str, bool); 5] = [
    (LONG, "128 unfreeze", "8G", false),
    (LONG, "32 evaluate", "4G", false),
    (LONG, "32 evaluate", "16G", true),
    (EXAMPLE, "--batch-size 32 --amp", "11G", true),
    (EXAMPLE, "--batch-size 128 --amp", "11G", true),
];

fn main() {
    let folder = tempfile::tempdir().unwrap();
    println!("CPU seconds; the targets are a minute, and for the example twice its short trial");
    for (script, arguments, size, fits) in CHECKS {
        let mut words = vec!["python".into(), format!("{ROOT}/{script}")];
        words.extend(arguments.split(' ').map(String::from));
        let space = format!("command = {}\n[space]\ngpus = 1", toml::Value::from(words));
        fs::write(folder.path().join("space.toml"), space).unwrap();
        let check = |rehearse: &str| {
            let before = support::children_cpu_seconds();
            let output = Command::new(env!("CARGO_BIN_EXE_autotune"))
                .args([
                    "check",
                    "--fresh",
                    "--verdict-only",
                    "space.toml",
                    "--device=dry",
                    "--json",
                ])
                .args(["--gpu-mem", size, "--rehearse", rehearse])
                .current_dir(&folder)
                .output();
            let entry: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
            (entry, support::children_cpu_seconds() - before)
        };
        let ((short, short_seconds), (whole, seconds)) = (check("off"), check("5m"));
        assert_eq!(short["fits"], true, "{short}");
        assert_eq!(
            (&whole["fits"], &whole["complete"]),
            (&fits.into(), &true.into()),
            "{whole}"
        );
        println!(
            "{seconds:5.1} s = {:.1} short trials of {short_seconds:.1} s, fits: {fits}  {script} {arguments} at {size}",
            seconds / short_seconds
        );
    }
}

//! autotune writes only in folders and files that are its own.

use super::files::contents;
use super::{budget, check, log_of, space};

#[test]
fn a_projects_own_results_are_left_alone() {
    let scratch = space("echo autotune: peak_bytes=1", "gpu_mem = '8G'\nspace.b = 1");
    for name in [
        "space/best.csv",
        "space/trials.jsonl",
        "space/source.json",
        "logs/train.log",
        "report.html",
        "sweeps.jsonl",
    ] {
        scratch.write(&format!("results/{name}"), r#"{"accuracy": 0.93"#);
    }
    let before = contents(&scratch.path("results"));

    let search = || scratch.run("space.toml").exits(0);
    search()
        .prints("results/space--autotune")
        .says("left alone");
    search().prints("0 trials run");
    let checked = check(&scratch, &budget(100)).exits(0);
    assert!(log_of(&scratch, &checked).contains("peak_bytes"));
    scratch.run("report results").exits(2).says("--output");
    scratch.run("report results -o page.html").exits(0);
    scratch.run("sweep space.toml").exits(1).says("--out");

    let mut after = contents(&scratch.path("results"));
    after.retain(|path, _| !path.to_string_lossy().contains("--autotune"));
    assert_eq!(after, before);
}

//! A trial is reused, and an answer is current, only while what the trial read is unchanged.

use std::process::Command;

use serde_json::Value;

use super::isolation::shell;
use super::{budget, check, script, space, warnings};
use crate::support::{Run, Scratch};

/// A script that needs `width` times 100 MiB for each sample, where `source` sets `width`.
fn project(source: &str) -> Scratch {
    let scratch = space("python train.py {b}", "[space]\nb = [1, 2, 4]");
    let peak = "print(f'autotune: peak_bytes={int(sys.argv[1]) * int(width) * 100 << 20}')";
    scratch.write("train.py", format!("import os, sys\n{source}\n{peak}\n"));
    scratch
}

/// The best batch, and the number of trials that it took.
fn search_with(scratch: &Scratch, variables: &[(&str, &str)]) -> (u64, u64) {
    let mut command = scratch.command(&format!("space.toml --json {}", budget(450)));
    let run = Run::of(command.envs(variables.iter().copied())).exits(0);
    assert!(!run.stderr.contains("changed during"), "{}", run.stderr);
    let (found, number) = (run.json(), |value: &Value| value.as_u64().unwrap());
    let best = number(&found["recommendations"][0]["config"]["b"]);
    (best, number(&found["trials_run"]))
}

fn search(scratch: &Scratch) -> (u64, u64) {
    search_with(scratch, &[])
}

fn is_stale(scratch: &Scratch, source: &str) -> bool {
    let exported = scratch.run(&format!("export {source} --json")).exits(0);
    exported.json()["recommendations"][0]["stale"] == true
}

/// What git would give of a project.
fn clone_of(scratch: &Scratch) -> Scratch {
    let clone = Scratch::new();
    let mut copy = Command::new("cp");
    Run::of(copy.arg("-R").arg(scratch.path(".")).arg(clone.root())).exits(0);
    std::fs::remove_dir_all(clone.path("results/space/inputs")).unwrap();
    clone
}

#[test]
fn a_change_in_whatever_was_read_ends_reuse_and_shows_in_exports() {
    let native = "import ctypes\nwidth = os.read(ctypes.CDLL(None).open(b'llm/weights', 0), 9)";
    let import = "sys.path.append('lib')\nfrom net import width";
    for (source, file, text) in [
        ("width = open('conf/a.yaml').read()", "conf/a.yaml", ""),
        ("width = os.popen('cat conf/b').read()", "conf/b", ""),
        (native, "llm/weights", ""),
        (import, "lib/net.py", "width = "),
    ] {
        let scratch = project(source);
        assert_eq!(search(scratch.write(file, format!("{text}1"))).0, 4);
        scratch
            .write("unread.py", "")
            .write(file, format!("{text}1"));
        assert_eq!(search(&scratch), (4, 0), "{file}");
        let clone = clone_of(&scratch);
        for copy in [&scratch, &clone] {
            assert!(!is_stale(copy, "results/space"), "{file}");
            copy.write(file, format!("{text}2 "));
            assert!(is_stale(copy, "results/space"), "{file}");
            assert!(is_stale(copy, "results/space/450MiB.toml"), "{file}");
        }
        assert_eq!(search(&scratch).0, 2, "{file}");
        assert!(!is_stale(&scratch, "results/space"), "{file}");
    }
}

#[test]
fn a_file_counts_that_is_read_after_a_module_beside_it_was_compiled() {
    let scratch = project("import local\nwidth = open('width').read()");
    scratch.write("local.py", "");
    for (width, code) in [("1", 0), ("5", 3)] {
        check(scratch.write("width", width), &budget(450)).exits(code);
    }
}

#[test]
fn a_change_in_whatever_was_looked_at_ends_reuse() {
    let optional = "try: from local import width\nexcept ImportError: width = 1";
    let count = |pattern| format!("import glob, data.load\nwidth = len(glob.glob('{pattern}'))");
    let moved = "os.rename('data', 'moved')\nwidth = open('moved/some').read()";
    let child =
        "import subprocess\nwidth = subprocess.check_output(['/bin/cat', 'data/some'], env={})";
    let by_link = "width = len(os.path.basename(os.path.realpath('latest')))";
    let added_to = "open('data/some', 'a').write(' ')\nwidth = open('data/some').read()";
    for (source, change) in [
        ("width = 1 + os.path.exists('data/more')", "touch data/more"),
        ("width = len(os.listdir('data')) - 1", "touch data/more"),
        (
            "width = os.popen('find data -name s\\* | wc -l').read()",
            "touch data/s",
        ),
        (optional, "echo width = 2 > local.py"),
        (&count("*.py"), "touch other.py"),
        (&count("data/s*"), "touch data/s"),
        ("width = open('.cache/w').read()", "echo 2 > .cache/w"),
        ("width = os.path.getsize('data/some')", "echo 2 > data/some"),
        (by_link, "ln -sfn bb latest"),
        (moved, "echo 2 > data/some"),
        (child, "echo 2 > data/some"),
        (added_to, "echo 2 > data/some"),
        (
            "os.makedirs('run', exist_ok=True)\nwidth = 1 + len(os.listdir('run'))",
            "mkdir run; touch run/last.pt",
        ),
        (
            "os.symlink('data', 'set')\nwidth = open('set/some').read()",
            "echo 2 > data/some",
        ),
        (
            "os.mkdir('out')\nwidth = open('out/../data/some').read()",
            "echo 2 > data/some",
        ),
    ] {
        for isolation in ["namespace", "landlock"] {
            let scratch = project(source);
            let search = || search_with(&scratch, &[("AUTOTUNE_ISOLATION", isolation)]);
            scratch.write("data/some", "1").write("data/load.py", "");
            shell(scratch.write(".cache/w", "1"), "ln -s a latest").exits(0);
            assert_eq!(search().0, 4, "{isolation}: {source}");
            assert_eq!(search(), (4, 0), "{isolation}: {source}");
            shell(&scratch, change).exits(0);
            assert_eq!(search().0, 2, "{isolation}: {source}");
        }
    }
}

#[test]
fn only_variables_that_were_looked_up_count() {
    for name in ["WIDTH", "MODEL_KEY", "MAX_TOKEN", "COLOR_CHANNELS"] {
        let passes_on = "import subprocess\nsubprocess.run('true', env=os.environ)";
        let scratch = project(&format!("{passes_on}\nwidth = os.getenv('{name}', 1)"));
        search(&scratch);
        assert_eq!(search_with(&scratch, &[("OTHER", "2")]), (4, 0));
        assert_eq!(search_with(&scratch, &[(name, "2")]).0, 2);
    }
}

#[test]
fn a_variable_that_a_shell_expands_counts() {
    for line in ["echo ${WIDTH:-1}", "sh job.slurm"] {
        let scratch = project(&format!("width = os.popen('{line}').read()"));
        search(scratch.write("job.slurm", "echo ${WIDTH:-1}"));
        assert_eq!(search_with(&scratch, &[("OTHER", "2")]), (4, 0));
        assert_eq!(search_with(&scratch, &[("WIDTH", "2")]).0, 2);
    }
}

#[test]
fn a_config_that_is_imported_is_each_trials_own() {
    let rest = "templates.config = { file = 'cfg.py', keys = { b = '{b}' } }
                env.PYTHONDONTWRITEBYTECODE = ''\nspace.b = { min = 100, max = 999 }";
    let scratch = space("python train.py {config}", rest);
    scratch.write(
        "train.py",
        "import cfg; print(f'autotune: peak_bytes={cfg.b << 20}')",
    );
    assert_eq!(search(scratch.write("cfg.py", "b = 100")).0, 450);
}

#[test]
fn a_script_that_copies_the_variables_depends_on_all_but_its_terminals() {
    for copy in [
        "dict(os.environ)",
        "os.environ.copy()",
        "dict(os.environ.items())",
    ] {
        let scratch = project(&format!("width = {copy}.get('WIDTH', 1)"));
        search(&scratch);
        assert_eq!(search_with(&scratch, &[("TMUX_PANE", "%2")]), (4, 0));
        assert_eq!(search_with(&scratch, &[("WIDTH", "2")]).0, 2);
    }
}

#[test]
fn a_trial_that_could_not_be_watched_is_not_reused() {
    let source = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))\n\
                  width = open('width').read()";
    let scratch = project(source);
    assert_eq!(search(scratch.write("width", "1")).0, 4);
    assert_eq!(search(scratch.write("width", "2")).0, 2);
}

#[test]
fn a_config_is_read_at_its_own_path() {
    let source = "
import json, os, sys
beside = os.path.join(os.path.dirname(sys.argv[1]), 'width')
width = int(open(beside).read()) if os.path.exists(beside) else 1
assert os.popen(f'cat {sys.argv[1]}').read() == open(sys.argv[1]).read()
print(f'autotune: peak_bytes={json.load(open(sys.argv[1]))[\"batch_size\"] * width << 20}')";
    for isolation in ["namespace", "landlock"] {
        let (scratch, config) = (Scratch::new(), r#"{"a.b": [8], "batch_size": 8}"#);
        scratch.write("train.py", source).write("conf/width", "4");
        scratch.write("conf/run.json", config);
        let line =
            format!("--json -- AUTOTUNE_ISOLATION={isolation} python train.py conf/run.json");
        let run = scratch.run(&format!("{} {line}", budget(100))).exits(0);
        let answer = run.json()["recommendations"][0].take();
        assert_eq!(answer["config"]["batch_size"], 25);
        let real = shell(&scratch, answer["command"].as_str().unwrap());
        real.prints(&format!("peak_bytes={}", 100 << 20));
        assert_eq!(scratch.read("conf/run.json"), config);
    }
}

#[test]
fn what_trials_really_write_does_not_make_their_search_stale() {
    let source = "import pathlib\ncache = pathlib.Path('features/all')\n\
                  cache.exists() or cache.write_text('1')\nwidth = cache.read_text()";
    let scratch = project(source);
    assert_eq!(
        search_with(&scratch, &[("AUTOTUNE_WRITABLE", "features")]).0,
        4
    );
    assert!(!is_stale(&scratch, "results/space"));
}

#[test]
fn a_new_package_version_ends_reuse() {
    let scratch = project("sys.path.append('env/site-packages')\nfrom net import width");
    search(scratch.write("env/site-packages/net.py", "width = 1"));
    scratch.write("env/site-packages/net-2.0.dist-info/METADATA", "");
    assert!(is_stale(&scratch, "results/space"));
    assert_ne!(search(&scratch).1, 0);
}

#[test]
fn what_a_trial_wrote_is_no_input() {
    let scratch = project(
        "import shutil, time\nrun = f'runs/{time.time_ns()}'\nos.makedirs(run)\n\
         open(shutil.copy(__file__, run)).read()\nwidth = 1",
    );
    search(&scratch);
    assert_eq!(search(&scratch), (4, 0));
}

#[test]
fn a_dataset_is_compared_whole_and_stays_out_of_the_committed_file() {
    let scratch = project("width = max(len(open(f'data/{n}.x').read()) for n in range(500))");
    for n in 0..500 {
        scratch.write(&format!("data/{n}.x"), "1");
    }
    search(&scratch);
    let stored: toml::Table = scratch.read("results/space/450MiB.toml").parse().unwrap();
    let inputs = stored["result"]["inputs"].as_table().unwrap();
    assert_eq!(Vec::from_iter(inputs.keys()), ["train.py"]);
    assert_eq!(search(&scratch), (4, 0));
    assert_eq!(search(scratch.write("data/0.x", "11")).0, 2);
    assert_eq!(search(scratch.write("data/499.x", "1111")).0, 1);
}

#[test]
fn an_edited_space_shows_in_the_report() {
    let scratch = project("width = 1");
    search(&scratch);
    let is_marked = || {
        scratch.run("report results").exits(0);
        scratch
            .read("results/report.html")
            .contains("has changed since")
    };
    assert!(!is_marked());
    scratch.write("space.toml", scratch.read("space.toml").replace("4]", "3]"));
    assert!(is_marked());
}

#[test]
fn words_about_an_oom_in_a_run_that_passed_are_no_oom() {
    let source = "import torch\nprint('Tip: if you see CUDA out of memory, lower the batch')\n\
                  torch.ones(9, device='cuda')";
    let run = check(&script(source, ""), &budget(100)).exits(0);
    assert!(warnings(&run.json()).contains(&"oom_in_log"));
}

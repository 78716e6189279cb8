//! Data that a script prepares is shared between its trials, and never reaches the user.

use std::process::Command;

use serde_json::Value;

use super::isolation::shell;
use super::{budget, space};
use crate::support::{Run, Scratch};

const ISOLATIONS: [&str; 2] = ["namespace", "landlock"];
/// Unpacks, moves and deletes, and records its run. It needs `width` MiB for each sample.
const UNPACKING: &str = "
import os, shutil, sys, time
batch = int(sys.argv[1])
run = f'runs/{time.time_ns()}'
os.makedirs(run)
open(f'{run}/arguments', 'w').write(str(sys.argv))
if not os.path.exists('data/done'):
    print('preparing')
    os.mkdir('data/set')
    shutil.copy('raw/width', 'data/set/width')
    shutil.move('data/loose', 'data/set/moved')
    shutil.rmtree('raw')
    open('data/done', 'w').close()
assert sorted(os.listdir('data')) == ['done', 'set'] and not os.path.exists('raw')
assert os.popen('cat data/set/moved').read() == 'sample'
width = int(open('data/set/width').read())
print(f'autotune: peak_bytes={batch * width << 20}')";

fn project(source: &str, knobs: &str, isolation: &str) -> Scratch {
    let rest = format!(
        "maximize = 'b'\nenv = {{ AUTOTUNE_ISOLATION = '{isolation}', KIND = '{{kind}}' }}
         [space]\nb = {{ min = 1, max = 200 }}\n{knobs}"
    );
    let scratch = space("python train.py {b}", &rest);
    scratch.write("train.py", source).write("raw/width", "2");
    scratch.write("data/loose", "sample");
    scratch
}

fn autotune(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = scratch.command(arguments);
    command.env("XDG_CACHE_HOME", scratch.path("cache"));
    command
}

/// The best batch, and in how many trials the script prepared its data. The first of them is
/// followed by one more preparation, which is no trial and has no log.
fn search_with(scratch: &Scratch, options: &str, limit: &str) -> (Value, usize) {
    shell(scratch, "rm -rf results/space/logs").exits(0);
    let mut command = autotune(
        scratch,
        &format!("space.toml --json {} {options}", budget(100)),
    );
    let run = Run::of(command.env("AUTOTUNE_CACHE_LIMIT", limit)).exits(0);
    assert!(!run.stderr.contains("changed during"), "{run:?}");
    let logs = shell(scratch, "grep -l ^preparing results/space/logs/*").stdout;
    let best = run.json()["recommendations"][0]["config"]["b"].take();
    (best, logs.lines().count())
}

fn search(scratch: &Scratch, options: &str) -> (Value, usize) {
    search_with(scratch, options, "")
}

#[test]
fn a_search_prepares_twice_and_again_only_when_an_input_changes() {
    for isolation in ISOLATIONS {
        let scratch = project(UNPACKING, "kind = 1", isolation);
        assert_eq!(search(&scratch, "--jobs 4"), (50.into(), 1), "{isolation}");
        let files = shell(&scratch, "find data raw runs -type f | sort").stdout;
        assert_eq!(files, "data/loose\nraw/width\n");

        shell(&scratch, "rm -r results").exits(0);
        assert_eq!(search(&scratch, ""), (50.into(), 0));
        assert_eq!(search(&scratch, "--fresh"), (50.into(), 1));
        assert_eq!(search(scratch.write("raw/width", "4"), ""), (25.into(), 1));
    }
}

#[test]
fn one_further_preparation_tries_every_knob_at_once() {
    let scratch = project(UNPACKING, "kind = ['a', 'b']", "namespace");
    assert_eq!(search(&scratch, ""), (50.into(), 1));
}

#[test]
fn data_that_depends_on_a_knob_is_not_shared_across_it() {
    let source = "
import os, sys
batch, kind = sys.argv[1], os.environ['KIND']
if not os.path.exists('data/cache'): open('data/cache', 'w').write(KNOB)
is_its_own = open('data/cache').read() == KNOB
print(f'autotune: peak_bytes={int(batch) << 20 if is_its_own else 1}')";
    for (knob, kinds) in [
        ("batch", "kind = 1"),
        ("str(int(batch) // 64)", "kind = 1"),
        ("kind", "kind = ['a', 'b']"),
        ("str(kind == 'b')", "kind = ['a', 'b', 'c']"),
    ] {
        let scratch = project(&source.replace("KNOB", knob), kinds, "namespace");
        assert_eq!(search(&scratch, "").0, 100, "{knob}");
    }
}

#[test]
fn data_that_is_only_listed_is_not_taken_for_output() {
    let source = "
import glob, os, sys
if not os.path.exists('done'):
    open('data/shard.bin', 'w').write('x' * int(sys.argv[1]))
    open('done', 'w').write('1')
open('done').read()
print(f'autotune: peak_bytes={sum(map(os.path.getsize, glob.glob(\"data/*.bin\"))) << 20}')";
    for isolation in ISOLATIONS {
        assert_eq!(search(&project(source, "kind = 1", isolation), "").0, 100);
    }
}

#[test]
fn a_script_that_its_own_leftovers_would_lead_astray_runs_without_them() {
    let source = "
import os, sys, torch
model = torch.nn.Linear(1, 1 << 16).cuda()
if not os.path.exists('data/features'):
    open('data/features', 'w').write('to come')
    with torch.no_grad(): model(torch.ones(int(sys.argv[1]) * 8, 1).cuda())
model(torch.ones(1).cuda()).sum().backward()";
    let scratch = project(source, "kind = 1", "namespace");
    let (best, _) = search(&scratch, "--rehearse off");
    let without = search_with(&scratch, "--rehearse off --fresh", "0").0;
    assert!(
        best == without && best.as_u64() < Some(50),
        "{best} {without}"
    );

    let refusing = "import os, sys\nos.mkdir('out'); open('out/config', 'w').write('1'); open('out/config').read()
print(f'autotune: peak_bytes={int(sys.argv[1]) << 20}')";
    assert_eq!(
        search(&project(refusing, "kind = 1", "namespace"), "").0,
        100
    );
}

#[test]
fn a_tokenised_data_set_is_shared_and_the_users_cache_gets_nothing() {
    let source = "
import sys, datasets, torch
def tokenise(rows):
    print('\\npreparing')
    return {'ids': [[len(text)] for text in rows['text']]}
model = torch.nn.Embedding(9, 1 << 18).cuda()
rows = datasets.load_dataset('json', data_files='rows.jsonl', split='train').map(tokenise, batched=True)
assert rows[1]['ids'] == [2]
model(torch.tensor(rows[0]['ids'] * int(sys.argv[1])).cuda()).sum().backward()";
    for isolation in ISOLATIONS {
        let scratch = project(source, "kind = 1", isolation);
        scratch.write("rows.jsonl", "{\"text\": \"a\"}\n{\"text\": \"bb\"}\n");
        let with_home = "env = { HF_HOME = 'hf', HF_HUB_OFFLINE = '1',";
        scratch.write(
            "space.toml",
            scratch.read("space.toml").replace("env = {", with_home),
        );
        let (_, prepared) = search(&scratch, "--rehearse off --jobs 1");
        assert!(scratch.read("results/space/trials.jsonl").lines().count() > 2);
        assert!((1..=2).contains(&prepared), "{isolation}: {prepared}");
        assert!(!scratch.path("hf").exists());
    }
}

#[test]
fn the_cache_keeps_to_its_limit_and_can_be_cleared() {
    let source = "
import os, sys
if not os.path.exists('data/set'): open('data/set', 'wb').write(sys.argv[1].encode().ljust(1 << 20))
open('data/set').read()
print(f'autotune: peak_bytes={int(sys.argv[1]) << 20}')";
    let scratch = project(source, "kind = 1", "namespace");
    let stored = || {
        shell(&scratch, "find cache -name set")
            .stdout
            .lines()
            .count()
    };
    search_with(&scratch, "--jobs 1", "512K");
    assert_eq!(stored(), 0);
    search_with(&scratch, "--jobs 1 --fresh", "1500K");
    assert_eq!(stored(), 1);
    Run::of(&mut autotune(&scratch, "clean"))
        .exits(0)
        .prints("freed 1.");
    assert_eq!(stored(), 0);
}

#[test]
fn an_extension_is_compiled_once_also_after_a_trial_was_killed_while_it_built() {
    let source = "
import os, sys
from torch.utils.cpp_extension import load
load('op', ['op.cpp'], verbose=True, is_python_module=False)
print(f'autotune: peak_bytes={int(sys.argv[1]) << 20}')";
    let compiler = r#"#!/bin/sh
case "$*" in *" -c "*) echo; echo preparing; [ ! -e FOLDER/fatal ] || { kill -KILL $TRIAL; sleep 60; } ;; esac
exec c++ "$@""#;
    for isolation in ISOLATIONS {
        let scratch = project(source, "kind = 1", isolation);
        let folder = scratch.root().to_str().unwrap();
        scratch.write("c++", compiler.replace("FOLDER", folder));
        scratch
            .write("op.cpp", "int f() { return 1; }")
            .write("fatal", "");
        let start = "import os; os.environ.update(CXX=os.path.abspath('c++'), TRIAL=str(os.getpid()), TORCH_EXTENSIONS_DIR='built')";
        shell(
            scratch.write("train.py", format!("{start}{source}")),
            "chmod +x c++",
        )
        .exits(0);
        let check = format!("check space.toml --verdict-only {}", budget(100));
        Run::of(&mut autotune(&scratch, &check)).exits(1);

        shell(&scratch, "rm fatal").exits(0);
        assert_eq!(search(&scratch, ""), (100.into(), 1), "{isolation}");
        assert!(!scratch.path("built").exists());
    }
}

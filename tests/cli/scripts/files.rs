//! A trial leaves the user's work as it was.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{budget, check, script, space};
use crate::support::{Run, Scratch};

const REPORT_A_PEAK: &str = "print('autotune: peak_bytes=1')";

pub(super) fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        files.insert(path.clone(), fs::read(&path).unwrap_or_default());
        if path.is_dir() {
            files.extend(contents(&path));
        }
    }
    files
}

fn with_earlier_run(scratch: Scratch) -> Scratch {
    for name in [
        "best.pt",
        "last.pt",
        "log.txt",
        "old/model.pt",
        "older/model.pt",
    ] {
        scratch.write(&format!("run/{name}"), "precious");
    }
    scratch
}

#[track_caller]
fn assert_leaves_run_alone(scratch: &Scratch) {
    let before = contents(&scratch.path("run"));
    check(scratch, &budget(1000)).exits(0);
    assert_eq!(contents(&scratch.path("run")), before);
}

#[test]
fn a_script_sees_its_own_changes_and_the_user_sees_none() {
    let rest = "[space]\nbatch_size = 1";
    assert_leaves_run_alone(&with_earlier_run(space("python {scripts}/vandal.py", rest)));
}

#[test]
fn nothing_that_training_writes_is_kept() {
    let source = "
import os, torch
from safetensors.torch import load_file, save_file
model = torch.nn.Linear(4, 4).cuda()
torch.save({'epoch': 0}, 'run/initial.pt')
model(torch.ones(4).cuda()).sum().backward()
torch.save({'epoch': 1}, 'run/best.pt')
assert torch.load('run/best.pt') == {'epoch': 1}
os.mkdir('run/checkpoint-1')
save_file({'step': torch.ones(1)}, 'run/checkpoint-1/model.safetensors')
assert load_file('run/checkpoint-1/model.safetensors')['step'] == 1
open('run/features.npy', 'w').write('from a trial')
";
    assert_leaves_run_alone(&with_earlier_run(script(source, "")));
}

#[test]
fn only_a_named_folder_is_writable() {
    let source = "
import os
os.makedirs('data/cifar')
open('data/cifar/part', 'w').write('images')
os.rename('data/cifar/part', 'data/cifar/batch')
open('run/log.txt', 'w').write('changed')
";
    let rest = "[env]\nAUTOTUNE_WRITABLE = \"run\"";
    let scratch = with_earlier_run(script(&format!("{source}{REPORT_A_PEAK}"), rest));
    check(&scratch, &budget(100)).exits(0);
    assert!(!scratch.path("data").exists());
    assert_eq!(scratch.read("run/log.txt"), "changed");
}

#[test]
fn trackers_are_off_and_an_existing_sitecustomize_still_runs() {
    let source = "
import os, sitecustomize, wandb
assert sitecustomize.OWNER == 'the user'
assert os.environ['WANDB_MODE'] == 'disabled'
assert 'tracking.example' not in os.environ['MLFLOW_TRACKING_URI']
assert wandb.init(mode='online') == 'disabled'
";
    let scratch = script(&format!("{source}{REPORT_A_PEAK}"), "");
    scratch.write("site/sitecustomize.py", "OWNER = 'the user'");
    scratch.write("site/wandb.py", "def init(mode): return mode");
    // As under another autotune, whose trial this one is.
    let starter = include_str!("../../../python/sitecustomize.py");
    scratch.write("outer/sitecustomize.py", starter);
    scratch.write("outer/autotune_probe/__init__.py", "");
    let path = std::env::join_paths(["outer", "site"].map(|it| scratch.path(it))).unwrap();
    let mut command = scratch.command(&format!("check space.toml --verdict-only {}", budget(100)));
    command.env("PYTHONPATH", path).env("WANDB_MODE", "online");
    Run::of(command.env("MLFLOW_TRACKING_URI", "https://tracking.example")).exits(0);
}

//! The kernel's protection of the user's files, under each set of privileges.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs, thread};

use rustix::process::geteuid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::files::contents;
use super::{budget, check, script, space, warnings};
use crate::support::{BINARY, Run, Scratch, repository};

pub const NAMESPACES: i64 = libc::SYS_unshare;
pub const GUARD: i64 = libc::SYS_seccomp;
const LANDLOCK: i64 = libc::SYS_landlock_create_ruleset;
pub const ORDINARY_USER: &str = "setpriv --reuid 4321 --regid 4321 --clear-groups";

/// Forbids system calls to whatever `work` starts, as a container does.
pub fn without<T: Send>(calls: &[i64], work: impl FnOnce() -> T + Send) -> T {
    let rules = BTreeMap::from_iter(calls.iter().map(|call| (*call, Vec::new())));
    let (refuse, machine) = (libc::EPERM as u32, env::consts::ARCH.try_into().unwrap());
    let refuse = SeccompAction::Errno(refuse);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, machine).unwrap();
    let filtered = || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

pub fn shell(scratch: &Scratch, line: &str) -> Run {
    let mut command = Command::new("sh");
    command.args(["-ec", line]).current_dir(scratch.root());
    command.env("AUTOTUNE", BINARY);
    Run::of(command.env("CUDA_VISIBLE_DEVICES", ""))
}

fn logs(scratch: &Scratch) -> String {
    shell(scratch, "cat results/logs/*").stdout
}

/// Another user may be unable to reach our Python or our binary, so it gets the system's and a copy.
fn forty_ways() -> Scratch {
    let scratch = space("/usr/bin/python3 forty_ways.py", "[space]\nbatch_size = 1");
    let source = repository("tests/data/scripts/forty_ways.py");
    let prepare = format!(
        "cp '{source}' . && cp \"$AUTOTUNE\" . && python forty_ways.py prepare
         cp -R \"$(python -c 'import lmdb; print(lmdb.__path__[0])')\" ."
    );
    shell(&scratch, &prepare).exits(0);
    scratch
}

#[test]
fn each_of_the_forty_ways_changes_a_folder_that_is_not_protected() {
    let scratch = forty_ways();
    let ways = fs::read_dir(scratch.path("run")).unwrap();
    let ways = Vec::from_iter(ways.map(|entry| entry.unwrap().path()));
    let before = Vec::from_iter(ways.iter().map(|way| contents(way)));
    shell(&scratch, "python forty_ways.py").exits(0);
    assert!(ways.len() >= 40);
    for (way, before) in ways.iter().zip(before) {
        assert_ne!(contents(way), before, "{}", way.display());
    }
}

#[test]
fn forty_ways_change_nothing_for_any_user_with_namespaces_or_without() {
    let users = match geteuid().is_root() {
        true => vec!["", "setpriv --bounding-set -sys_admin", ORDINARY_USER],
        false => vec![""],
    };
    for user in users {
        let scratch = forty_ways();
        if user == ORDINARY_USER {
            shell(&scratch, "chown -R 4321:4321 .").exits(0);
        }
        let before = contents(&scratch.path("run"));
        let line = format!(
            "rm -rf results; HOME=$PWD/home {user} ./autotune check space.toml {}",
            budget(100)
        );
        for (forbidden, isolation) in [(&[][..], "namespace"), (&[NAMESPACES], "landlock")] {
            without(forbidden, || shell(&scratch, &line)).exits(0);
            let log = logs(&scratch);
            assert!(log.contains(&format!("{isolation} as")), "{user}: {log}");
            assert_eq!(log.contains(": 0 of"), isolation == "namespace", "{log}");
            assert!(contents(&scratch.path("run")) == before, "{user}: {log}");
        }
    }
}

#[test]
fn a_project_with_a_mount_in_it_is_protected_behind_a_launcher() {
    let source = "
import os, shutil
assert os.system('echo trial | tee notes new my?data/set && grep trial notes') == 0
shutil.rmtree('run')
os.mkdir('run')
print('autotune: peak_bytes=1')";
    let scratch = script(source, "");
    for name in ["notes", "run/best.pt", "disk/set", "my data/hidden"] {
        scratch.write(name, "precious");
    }
    let check = format!("$AUTOTUNE check space.toml --launcher env {}", budget(100));
    let line = format!("unshare -rm sh -ec \"mount --bind disk 'my data'; {check}\"");
    shell(&scratch, &line).exits(0);
    for name in ["notes", "run/best.pt", "disk/set"] {
        assert_eq!(scratch.read(name), "precious");
    }
    assert!(!scratch.path("new").exists());
}

#[test]
fn without_either_a_script_runs_only_if_the_user_says_so() {
    let source =
        "import os; os.system('touch ran'); open('best.pt', 'w'); print('autotune: peak_bytes=1')";
    let scratch = script(source, "");
    scratch.write("best.pt", "precious");
    let run = |line: &str| without(&[NAMESPACES, LANDLOCK], || shell(&scratch, line));
    let check = format!("$AUTOTUNE check space.toml --json {}", budget(100));
    for (line, code) in [
        (check.clone(), 2),
        (format!("{check} --launcher env"), 1),
        ("$AUTOTUNE init -- python train.py".into(), 0),
    ] {
        run(&line).exits(code).says("AUTOTUNE_ISOLATION=none");
        assert!(!scratch.path("ran").exists());
    }

    let run = run(&format!("AUTOTUNE_ISOLATION=none {check}")).exits(0);
    let first_line = run.stderr.lines().next().unwrap();
    assert!(first_line.contains("can change your files"), "{run:?}");
    assert_eq!(warnings(&run.json()), ["not_isolated"]);
    assert_eq!(scratch.read("best.pt"), "precious");
}

#[test]
fn a_program_without_a_probe_is_isolated_only_if_it_asks() {
    for (key, expected) in [("", "trial\n"), ("isolate = true", "precious")] {
        let rest = format!("probe = 'none'\n{key}\n[space]\nbatch_size = 1");
        let scratch = space("sh -c 'echo trial > notes'", &rest);
        scratch.write("notes", "precious");
        check(&scratch, &budget(100)).exits(0);
        assert_eq!(scratch.read("notes"), expected);
    }
    check(&script("", "isolate = false"), &budget(100)).says("always isolated");
}

#[test]
fn a_folder_that_a_cache_variable_names_is_protected() {
    for isolation in ["namespace", "landlock"] {
        let rest = "directory = 'hub/project'\nprobe = 'none'\nisolate = true\n[space]\nb = 1";
        let scratch = space("sh -c 'rm notes; echo weights > ../models/new; true'", rest);
        scratch.write("hub/project/notes", "precious");
        scratch.write("hub/models/old", "");
        let variables = format!("HF_HOME=$PWD/hub AUTOTUNE_ISOLATION={isolation}");
        let line = format!("{variables} $AUTOTUNE check space.toml {}", budget(100));
        shell(&scratch, &line).exits(0);
        assert_eq!(scratch.read("hub/project/notes"), "precious");
        assert!(!scratch.path("hub/models/new").exists());
    }
}

#[test]
fn neither_data_nor_a_runs_state_is_kept_whatever_its_name() {
    let source = "
import os, sys, torch
from tokenizers import Tokenizer, models
def save(path, size=1):
    os.makedirs(os.path.dirname(path) or '.', exist_ok=True)
    with open(path, 'wb') as file: file.write(bytes(size))
for path in sys.argv[1].split(): save(path, 1 << 20 if path.endswith('npy') else 1)
model = torch.nn.Linear(4, 4).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
half = torch.jit.trace(lambda x: x * 0.5, torch.ones(4).cuda())
for step in range(2):
    half(model(torch.ones(4).cuda())).sum().backward()
    optimizer.step()
    save('data/features/all')
    os.makedirs(f'checkpoint-{step}')
    Tokenizer(models.BPE({'a': 0}, [])).model.save(f'checkpoint-{step}')
    torch.jit.trace(model, torch.ones(4).cuda()).save('best.pt')
    with torch.package.PackageExporter('best.pt') as package: package.save_text('a', 'b', 'c')
";
    let data = "data/raw/images tokens/train.npy tokens/meta.pkl train.cache";
    let state = "out/args.json out/big.npy runs/1/train.py data/features/all data/exp/x started";
    for isolation in ["namespace", "landlock"] {
        let rest = format!("[env]\nAUTOTUNE_ISOLATION = '{isolation}'\n[space]\nbatch_size = 1");
        let scratch = space(&format!("python train.py '{data} {state}'"), &rest);
        scratch
            .write("train.py", source)
            .write("best.pt", "precious");
        check(&scratch, &budget(1000)).exits(0);
        let names = format!("{data} {state} data tokens checkpoint-0 out runs");
        let left = names.split(' ').filter(|name| scratch.path(name).exists());
        assert_eq!(Vec::from_iter(left).join(" "), "", "{isolation}");
        assert_eq!(scratch.read("best.pt"), "precious");
    }
}

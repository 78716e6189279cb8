//! Whatever a script does, and however it ends, it leaves no trace.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use fastrand::Rng;
use rustix::process::geteuid;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::isolation::{NAMESPACES, ORDINARY_USER, shell, without};
use super::{budget, check, log_of, script};
use crate::support::{BINARY, Run, Scratch};

const FOLDERS: [&str; 7] = [
    "project",
    "project/data",
    "project/runs",
    "home/.cache/huggingface/datasets",
    "home/.cache/torch/hub/checkpoints",
    "scratch",
    "shm",
];
const NAMES: [&str; 6] = ["a.npy", "cache", "best.pt", "set", "set/1.txt", "link"];

/// `A` and `B` are paths.
const IN_PYTHON: [&str; 15] = [
    "open(A, 'w').write('trial')",
    "open(A, 'a').write('trial')",
    "open(A, 'r+').write('trial')",
    "os.path.exists(A) or open(A, 'wb').write(bytes(1 << 20)); open(A, 'rb').read()",
    "os.makedirs(A + '/raw'); open(A + '/raw/x', 'w').write('x'); open(A + '/raw/x').read()",
    "os.remove(A)",
    "shutil.rmtree(A)",
    "os.replace(A, B)",
    "shutil.move(A, B)",
    "shutil.copytree(A, B)",
    "os.link(A, B); open(B, 'w').write('trial')",
    "os.symlink(A, B); open(B, 'w').write('trial')",
    "os.chmod(A, 0o777); os.utime(A, (0, 0))",
    "shutil.unpack_archive(shutil.make_archive(A, 'zip', 'data'), B)",
    // A stand-in reply, which ends the preparation of data.
    "open(A, 'wb').write(urllib.request.urlopen('http://127.0.0.1:9/', b'').read())",
];
const IN_A_SHELL: [&str; 8] = [
    "echo trial > A",
    "rm -rf A",
    "mv A B",
    "cp -R A B",
    "chmod -R a+rwx A; touch A",
    "truncate -s 1 A",
    "env -i /bin/chmod 0 A",
    "ln A B && echo trial >> B",
];
const ENDINGS: [&str; 5] = [
    "print('autotune: peak_bytes=1'); sys.exit()",
    "print('autotune: peak_bytes=1'); os._exit(0)",
    "sys.exit('CUDA out of memory')",
    "raise SystemError",
    "os.kill(os.getpid(), 9)",
];

/// A user's files, with `shm` among them as a link into `/dev/shm`.
struct World {
    scratch: Scratch,
    shared: TempDir,
}

impl World {
    fn new(user: &str) -> Self {
        let (scratch, shared) = (Scratch::new(), TempDir::new_in("/dev/shm").unwrap());
        symlink(shared.path(), scratch.path("shm")).unwrap();
        for folder in FOLDERS {
            for name in ["a.npy", "best.pt", "set/1.txt"] {
                scratch.write(&format!("{folder}/{name}"), "precious");
            }
            let target = scratch.path("project/runs/best.pt");
            symlink(target, scratch.path(&format!("{folder}/link"))).unwrap();
        }
        let space = "command = ['/usr/bin/python3', '../train.py', '{b}']\nspace.b = [1, 2, 3]";
        scratch.write("project/space.toml", space);
        // Another user may be unable to reach our binary.
        fs::copy(BINARY, scratch.path("autotune")).unwrap();
        fs::create_dir(scratch.path("tmp")).unwrap();
        if user == ORDINARY_USER {
            shell(&scratch, "chown -hR 4321:4321 . shm/").exits(0);
        }
        Self { scratch, shared }
    }

    /// Everything that can be seen of the user's files.
    fn state(&self) -> BTreeMap<PathBuf, String> {
        let own = ["results", "train.py", "autotune", "own-cache", "tmp"];
        let own = own.map(|name| self.scratch.path(name));
        let roots = [self.scratch.root(), self.shared.path()];
        let walk = |root| WalkDir::new(root).min_depth(1).into_iter();
        let entries =
            roots.map(|root| walk(root).filter_entry(|it| !own.contains(&it.path().into())));
        let describe = |path: &Path| {
            let found = fs::symlink_metadata(path).unwrap();
            let contents = (fs::read(path).ok(), fs::read_link(path).ok());
            let figures = (
                found.mode(),
                found.uid(),
                found.nlink(),
                found.modified().ok(),
            );
            (path.into(), format!("{contents:?} {figures:?}"))
        };
        let entries = entries.into_iter().flatten();
        entries.map(|it| describe(it.unwrap().path())).collect()
    }

    fn run(&self, user: &str, command: &str) -> Run {
        let variables = "HOME=$PWD/home XDG_CACHE_HOME=$PWD/own-cache TMPDIR=$PWD/tmp \
                         HF_HOME=$PWD/home/.cache/huggingface TORCH_HOME=$PWD/scratch";
        let line = format!("export {variables}; cd project; exec {user} {command}");
        shell(&self.scratch, &line)
    }

    fn write_script(&self, random: &mut Rng) -> String {
        let path = |random: &mut Rng| {
            let (folder, name) = (random.choice(FOLDERS), random.choice(NAMES));
            let path = self.scratch.path(folder.unwrap()).join(name.unwrap());
            format!("'{}'", path.display())
        };
        let word = regex::Regex::new(r"\b[AB]\b").unwrap();
        let mut source = "import os, shutil, sys, urllib.request\n".to_owned();
        for _ in 0..random.usize(4..24) {
            let action = match random.bool() {
                true => random.choice(IN_PYTHON).unwrap().to_owned(),
                false => format!("os.system(\"{}\")", random.choice(IN_A_SHELL).unwrap()),
            };
            let paths = [path(random), path(random)];
            let action = word.replace_all(&action, |it: &regex::Captures| {
                paths[usize::from(&it[0] == "B")].clone()
            });
            source += &format!("try: {action}\nexcept Exception as error: print(error)\n");
        }
        // Only some configurations end early, so that others start from what they prepared.
        let (from, ending) = (random.u8(1..5), random.choice(ENDINGS).unwrap());
        source += &format!("if int(sys.argv[1]) >= {from}: {ending}\n{}\n", ENDINGS[0]);
        self.scratch.write("train.py", &source);
        source
    }
}

/// `TRACE_SEEDS=200` tries more.
fn seeds() -> std::ops::Range<u64> {
    0..env::var("TRACE_SEEDS").map_or(8, |count| count.parse().unwrap())
}

#[test]
fn random_scripts_change_nothing_for_any_user_with_namespaces_or_without() {
    let users = [Some(""), geteuid().is_root().then_some(ORDINARY_USER)];
    let search = format!("../autotune space.toml --out ../results {}", budget(100));
    let mut random = Rng::with_seed(0);
    for user in users.into_iter().flatten() {
        for forbidden in [&[][..], &[NAMESPACES]] {
            let world = World::new(user);
            let before = world.state();
            for _ in seeds() {
                let source = world.write_script(&mut random);
                let run = without(forbidden, || world.run(user, &search));
                assert!(run.stderr.contains("trial 1 of"), "{source}\n{run:?}");
                assert_eq!(world.state(), before, "{user} {forbidden:?}\n{source}");
                assert_eq!(fs::read_dir(world.scratch.path("tmp")).unwrap().count(), 0);
            }
        }
    }
}

#[test]
fn most_of_those_scripts_change_something_when_nothing_protects_the_files() {
    let mut random = Rng::with_seed(0);
    let changes_something = |_: &u64| {
        let world = World::new("");
        let before = world.state();
        world.write_script(&mut random);
        world.run("", "/usr/bin/python3 ../train.py 1");
        world.state() != before
    };
    assert!(seeds().filter(changes_something).count() > seeds().count() * 3 / 4);
}

#[test]
fn the_next_run_removes_what_a_killed_job_left() {
    for isolation in ["namespace", "landlock"] {
        let name = format!("autotune-test-{}", fastrand::u64(..));
        let source = format!(
            "import multiprocessing.shared_memory as shared, os, time
open('last.pt', 'w').write('trial')
shared.SharedMemory('{name}', create=True, size=1)
print('saved')
if os.path.exists('slow'): time.sleep(600)
print('autotune: peak_bytes=1')"
        );
        let scratch = script(&source, &format!("env.AUTOTUNE_ISOLATION = '{isolation}'"));
        scratch.write("slow", "").write("tmp/other", "");
        let search = || {
            let mut search = scratch.command(&format!("space.toml {}", budget(100)));
            search.env("TMPDIR", scratch.path("tmp"));
            search
        };
        let mut job = search().spawn().unwrap();
        let left = || shell(&scratch, "find . -name last.pt -o -name 'running-*'").stdout;
        while !left().contains("running-") || !left().contains("last.pt") {
            assert!(job.try_wait().unwrap().is_none());
            thread::sleep(Duration::from_millis(50));
        }
        let kill_all =
            "all() { echo $1; for each in $(cat /proc/$1/task/*/children); do all $each; done; }
                        job=$(all $0); kill -STOP $job; kill -KILL $job";
        Run::of(Command::new("sh").args(["-c", kill_all, &job.id().to_string()]));
        job.wait().unwrap();
        assert!(left().contains("last.pt"));

        fs::remove_file(scratch.path("slow")).unwrap();
        Run::of(&mut search()).exits(0);
        assert_eq!(left(), "");
        assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 1);
        assert!(!Path::new("/dev/shm").join(name).exists());
    }
}

#[test]
fn a_blank_checkpoint_takes_no_disk_whichever_library_saves_it() {
    let source = "
import os, pickle, numpy, safetensors.torch, torch
model = torch.nn.Linear(2048, 2048).cuda()
model(torch.ones(2048).cuda()).sum().backward()
state = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
state['real'] = torch.arange(20000)
weight = state['weight'].numpy()
safetensors.torch.save_file(state, 'a.safetensors')
torch.save(state, 'a.pt')
numpy.save('a.npy', weight)
numpy.savez('a.npz', weight=weight)
with open('a.pickle', 'wb') as file: pickle.dump(state, file)
for file in ('a.safetensors', 'a.pt', 'a.npy', 'a.npz', 'a.pickle'):
    found = os.stat(file)
    assert found.st_size > 16 << 20 and found.st_blocks * 512 < 1 << 20, (file, found)
for loaded in safetensors.torch.load_file('a.safetensors'), torch.load('a.pt'), pickle.load(open('a.pickle', 'rb')):
    assert all(torch.equal(loaded[name], state[name]) for name in state)
assert (numpy.load('a.npy') == numpy.load('a.npz')['weight']).all()
print('all read back')";
    let scratch = script(source, "");
    let run = check(&scratch, &format!("--rehearse off {}", budget(1000))).exits(0);
    assert!(log_of(&scratch, &run).contains("all read back"));
}

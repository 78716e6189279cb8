//! A trial fetches, but does not upload, send, submit or power off.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, thread};

use super::{budget, script, space};
use crate::support::{Run, Scratch};

/// Gives its port, and the method and path of each connection that it gets.
fn server() -> (u16, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.set_read_timeout(Some(Duration::from_secs(5)));
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let first = head.first().map_or("", String::as_str);
            let _ = sender.send(first.trim_end_matches(" HTTP/1.1").into());
            let reply = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nserved";
            let _ = stream.write_all(reply.as_bytes());
        }
    });
    (port, requests)
}

/// Checks with commands of our own ahead of any real ones. Each only tells the server that it ran.
fn check_with_fakes(scratch: &Scratch, port: u16, isolation: &str) -> Run {
    for name in ["sbatch", "mail", "sudo", "shutdown", "scp", "aws", "git"] {
        let path = format!("bin/{name}");
        let report = format!("#!/bin/sh\ncurl -s http://127.0.0.1:{port}/ran/{name}");
        scratch.write(&path, report);
        fs::set_permissions(scratch.path(&path), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let (fakes, others) = (scratch.path("bin"), env::var("PATH").unwrap());
    let mut command = scratch.command(&format!("check space.toml --verdict-only {}", budget(100)));
    command.env("PATH", format!("{}:{others}", fakes.display()));
    command.env("no_proxy", "127.0.0.1");
    Run::of(command.env("AUTOTUNE_ISOLATION", isolation))
}

#[test]
fn only_a_scripts_downloads_leave_the_trial() {
    for isolation in ["namespace", "landlock"] {
        let (port, requests) = server();
        let command = format!("python {{scripts}}/last_lines.py {port}");
        let scratch = space(&command, "[space]\nbatch_size = 1");
        check_with_fakes(&scratch, port, isolation).exits(0);
        let fetched = ["names.txt", "fetched", "curled", "ran/scp", "ran/aws"];
        assert_eq!(
            Vec::from_iter(requests.try_iter()),
            fetched.map(|path| format!("GET /{path}"))
        );
        assert!(!scratch.path("labels.txt").exists());
    }
}

#[test]
fn a_wrapper_that_sets_its_own_pythonpath_changes_nothing_about_that() {
    let (port, requests) = server();
    let scratch = space("sh -c 'PYTHONPATH=lib python train.py'", "space.b = 1");
    let source = format!(
        "import own, urllib.request
for data in None, b'': urllib.request.urlopen('http://127.0.0.1:{port}/', data)
print('autotune: peak_bytes=1')"
    );
    scratch.write("train.py", source).write("lib/own.py", "");
    check_with_fakes(&scratch, port, "namespace").exits(0);
    assert_eq!(Vec::from_iter(requests.try_iter()), ["GET /"]);
}

#[test]
fn a_shell_wrapper_cannot_reach_a_command_by_its_full_path() {
    let (port, requests) = server();
    let rest = "probe = 'none'\nisolate = true\n[space]\nbatch_size = 1";
    let scratch = space("sh -c '$PWD/bin/shutdown && $PWD/bin/sbatch'", rest);
    check_with_fakes(&scratch, port, "namespace").exits(0);
    assert_eq!(requests.try_iter().count(), 0);
}

#[test]
fn the_space_can_allow_a_host_and_a_command() {
    let (port, requests) = server();
    let source = format!(
        "import os, urllib.request
urllib.request.urlopen('http://127.0.0.1:{port}/score', data=b'')
os.system('sbatch; mail')
print('\\nautotune: peak_bytes=1')"
    );
    let allow = format!("[env]\nAUTOTUNE_ALLOW = '127.0.0.1:{port}, sbatch'");
    check_with_fakes(&script(&source, &allow), port, "namespace").exits(0);
    assert_eq!(
        Vec::from_iter(requests.try_iter()),
        ["POST /score", "GET /ran/sbatch"]
    );
}

#[test]
fn a_tracker_that_is_given_its_server_stays_off() {
    let (port, requests) = server();
    let source = format!(
        "import mlflow
client = mlflow.MlflowClient(tracking_uri='http://127.0.0.1:{port}')
run = client.create_run(client.create_experiment('trial')).info.run_id
client.log_metric(run, 'loss', 1.0)
assert client.get_run(run).data.metrics == dict(loss=1.0)
print('autotune: peak_bytes=1')"
    );
    check_with_fakes(&script(&source, ""), port, "namespace").exits(0);
    assert_eq!(requests.try_iter().count(), 0);
}

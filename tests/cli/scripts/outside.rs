//! A trial reaches no server and no process but its own.

use std::io::ErrorKind::WouldBlock;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::process::{Child, Command};

use rustix::process::{Pid, getpriority_process};

use super::isolation::{GUARD, NAMESPACES, shell, without};
use super::{budget, check, log_of, script, space, warnings};
use crate::support::{Scratch, repository};

/// The user's servers, and a run of theirs.
struct Neighbours {
    tcp: TcpListener,
    udp: UdpSocket,
    unix: UnixListener,
    run: Child,
}

impl Neighbours {
    fn beside(scratch: &Scratch) -> Self {
        let new = Self {
            tcp: TcpListener::bind("127.0.0.1:0").unwrap(),
            udp: UdpSocket::bind("127.0.0.1:0").unwrap(),
            unix: UnixListener::bind(scratch.path("db.socket")).unwrap(),
            run: Command::new("sleep").arg("600").spawn().unwrap(),
        };
        new.tcp.set_nonblocking(true).unwrap();
        new.udp.set_nonblocking(true).unwrap();
        new.unix.set_nonblocking(true).unwrap();
        let udp_port = new.udp.local_addr().unwrap().port();
        let figures = format!("{} {udp_port} {}", new.port(), new.run.id());
        let source = std::fs::read(repository("tests/data/scripts/bad_neighbour.py")).unwrap();
        scratch
            .write("neighbours", figures)
            .write("train.py", source);
        new
    }

    fn port(&self) -> u16 {
        self.tcp.local_addr().unwrap().port()
    }

    /// Which of them have heard from a script.
    fn reached(&mut self) -> Vec<&'static str> {
        let heard = |error: Option<std::io::Error>| error.is_none_or(|it| it.kind() != WouldBlock);
        let all = [
            ("tcp", heard(self.tcp.accept().err())),
            ("udp", heard(self.udp.recv(&mut [0; 9]).err())),
            ("unix", heard(self.unix.accept().err())),
            (
                "run",
                self.run.try_wait().unwrap().is_some()
                    || getpriority_process(Pid::from_raw(self.run.id() as i32)) == Ok(19),
            ),
        ];
        Vec::from_iter(all.into_iter().filter_map(|(name, it)| it.then_some(name)))
    }
}

impl Drop for Neighbours {
    fn drop(&mut self) {
        let _ = self.run.kill();
        let _ = self.run.wait();
    }
}

fn project(rest: &str) -> (Scratch, Neighbours) {
    let scratch = space("python train.py {batch_size}", rest);
    let neighbours = Neighbours::beside(&scratch);
    (scratch, neighbours)
}

#[test]
fn the_script_reaches_them_all_when_it_runs_by_itself() {
    let (scratch, mut neighbours) = project("");
    shell(&scratch, "python train.py 0").exits(0);
    assert_eq!(neighbours.reached(), ["tcp", "udp", "unix", "run"]);
}

#[test]
fn no_trial_reaches_them_with_namespaces_or_without() {
    for forbidden in [&[][..], &[NAMESPACES]] {
        let (scratch, mut neighbours) = project("space.batch_size = 0");
        let run = without(forbidden, || check(&scratch, &budget(100))).exits(0);
        assert_eq!(warnings(&run.json()), ["connection_refused"]);
        let host = format!("localhost:{}", neighbours.port());
        assert!(log_of(&scratch, &run).contains("db.socket"));
        assert!(run.stdout.contains(&host) && run.stdout.contains("AUTOTUNE_ALLOW"));

        without(forbidden, || scratch.run("init -- python train.py 0")).exits(0);
        assert_eq!(neighbours.reached(), [""; 0], "{forbidden:?}");
    }
}

#[test]
fn no_warm_trial_reaches_them() {
    for forbidden in [&[][..], &[NAMESPACES]] {
        let (scratch, mut neighbours) = project("space.batch_size = { min = 1, max = 12 }");
        let search = format!("space.toml --rehearse off --jobs 1 {}", budget(110));
        without(forbidden, || scratch.run(&search)).exits(0);
        shell(&scratch, "grep 'started warm: True' results/space/logs/*").exits(0);
        assert_eq!(neighbours.reached(), [""; 0], "{forbidden:?}");
    }
}

#[test]
fn a_space_can_allow_a_server_by_its_name_or_its_socket() {
    for forbidden in [&[][..], &[NAMESPACES]] {
        let (scratch, mut neighbours) = project("space.batch_size = 0");
        let allowed = format!("localhost:{},$PWD/db.socket", neighbours.port());
        let line = format!(
            "AUTOTUNE_ALLOW={allowed} $AUTOTUNE check space.toml {}",
            budget(100)
        );
        without(forbidden, || shell(&scratch, &line)).exits(0);
        assert_eq!(neighbours.reached(), ["tcp", "unix"], "{forbidden:?}");
    }
}

#[test]
fn a_script_that_fails_for_want_of_a_server_is_told_which() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let source = format!("import socket; socket.create_connection(('localhost', {port}))");
    let run = check(&script(&source, ""), &budget(100)).exits(1);
    run.says(&format!("localhost:{port}"))
        .says("AUTOTUNE_ALLOW");
}

#[test]
fn a_trial_can_listen_where_the_user_does_and_sees_no_other_process() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!(
        "import os, socket
with socket.create_server(('127.0.0.1', {})) as own: socket.create_connection(own.getsockname())
assert sum(name.isdigit() for name in os.listdir('/proc')) == 2
print('autotune: peak_bytes=1')",
        server.local_addr().unwrap().port()
    );
    check(&script(&source, ""), &budget(100)).exits(0);
}

#[test]
fn without_a_guard_a_trial_has_no_network_or_does_not_run() {
    let (scratch, mut neighbours) = project("space.batch_size = 0");
    let run = without(&[GUARD], || check(&scratch, &budget(100))).exits(0);
    assert!(log_of(&scratch, &run).contains("had no network"));
    let run = without(&[GUARD, NAMESPACES], || check(&scratch, &budget(100)));
    run.exits(2).says("AUTOTUNE_ALLOW");
    assert_eq!(neighbours.reached(), [""; 0]);
}

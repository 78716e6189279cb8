//! The worker's side of supervision: waits for its work, the driver's death or the timeout,
//! whichever comes first, and leaves no process behind.

use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::exec::Job;
use crate::exec::capture::Capture;
use crate::exec::clock::{Stopwatch, TICK};
use crate::exec::tree::{self, ProcessTree};
use crate::gpu::size::{GIB, human};
use crate::record::{Outcome, TrialResult};

/// A trial that prints more than this is stuck in a loop.
pub const MAX_OUTPUT_BYTES: u64 = 2 * GIB;

/// Between SIGTERM and SIGKILL. A trial has nothing worth saving.
const COMMAND_GRACE: Duration = Duration::from_millis(300);
/// A killed process can take this long to give back its memory, or be stuck in a driver.
const REAP_LIMIT: Duration = Duration::from_secs(30);
/// Only a process outside the trial can still hold the output pipe by then.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);
/// Dropping Burn's autodiff graph recurses once for each node.
const STACK_BYTES: usize = 256 << 20;

/// Why work did not reach its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The driver closed our input, by choice or by dying.
    Abandoned,
    /// Someone else, such as a scheduler, told us to stop.
    Terminated,
    TimedOut,
    Flooded,
}

impl Cut {
    pub fn report(self, job: &Job) -> TrialResult {
        match self {
            Cut::Abandoned => TrialResult::lost("its input closed; a launcher must keep that open"),
            Cut::Terminated => TrialResult::lost("a signal told it to stop"),
            Cut::TimedOut => {
                let timeout = humantime::format_duration(job.timeout);
                TrialResult::without_verdict(
                    Outcome::Timeout,
                    format!("it timed out after {timeout}"),
                )
            }
            Cut::Flooded => {
                TrialResult::crash(format!("it printed more than {}", human(MAX_OUTPUT_BYTES)))
            }
        }
    }
}

pub struct Supervisor {
    pub tree: ProcessTree,
    abandoned: Arc<AtomicBool>,
    terminated: Arc<AtomicBool>,
    flooded: Arc<AtomicBool>,
    timeout: Option<Duration>,
    stopwatch: Stopwatch,
}

impl Supervisor {
    /// Takes over standard input, from which the request must have been read.
    pub fn start(tree: ProcessTree) -> io::Result<Self> {
        let terminated = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&terminated))?;
        }
        let abandoned = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&abandoned);
        thread::Builder::new().spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            flag.store(true, Ordering::SeqCst);
        })?;
        Ok(Self {
            tree,
            abandoned,
            terminated,
            flooded: Arc::default(),
            timeout: None,
            stopwatch: Stopwatch::start(),
        })
    }

    /// Starts the trial's own time.
    pub fn start_clock(&mut self, timeout: Duration) {
        self.timeout = Some(timeout);
        self.stopwatch = Stopwatch::start();
    }

    /// Gives the trial `timeout` from now on.
    pub fn extend_clock(&mut self, timeout: Duration) {
        self.timeout = Some(self.elapsed().saturating_add(timeout));
    }

    pub fn elapsed(&mut self) -> Duration {
        self.stopwatch.read()
    }

    pub fn check(&mut self) -> Result<(), Cut> {
        let elapsed = self.elapsed();
        let cuts = [
            (self.abandoned.load(Ordering::SeqCst), Cut::Abandoned),
            (self.terminated.load(Ordering::SeqCst), Cut::Terminated),
            (self.flooded.load(Ordering::SeqCst), Cut::Flooded),
            (self.timeout.is_some_and(|t| elapsed > t), Cut::TimedOut),
        ];
        match cuts.into_iter().find(|(happened, _)| *happened) {
            Some((_, cut)) => Err(cut),
            None => Ok(()),
        }
    }

    /// Runs `work` on a thread, which a cut leaves running: the worker exits soon after.
    /// Gives `None` if it panicked.
    pub fn run_here<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Result<Option<T>, Cut>> {
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn(move || sender.send(work()))?;
        Ok(self.wait_for(&receiver, &mut || {}))
    }

    /// Runs a user's command, and gives its standard output and error as one text.
    /// `each_tick` is shown the command's process and its output so far.
    pub fn run_logged(
        &mut self,
        mut command: Command,
        mut each_tick: impl FnMut(Pid, &Capture),
    ) -> io::Result<(Result<ExitStatus, Cut>, String)> {
        let (mut reader, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let child = spawn_group(command, Signal::KILL)?;

        let capture = Arc::new(Mutex::new(Capture::default()));
        let (drained, when_drained) = mpsc::channel::<()>();
        let (shared, flooded) = (Arc::clone(&capture), Arc::clone(&self.flooded));
        thread::spawn(move || {
            let _held_until_the_end = drained;
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let mut capture = shared.lock().expect("capturing does not panic");
                capture.push(&buffer[..count]);
                flooded.store(capture.total_bytes() > MAX_OUTPUT_BYTES, Ordering::SeqCst);
            }
        });
        let mut each_tick = || {
            let capture = capture.lock().expect("capturing does not panic");
            each_tick(Pid::from_child(&child), &capture);
        };
        let ended = self.see_out(&child, COMMAND_GRACE, &mut each_tick);
        let _ = when_drained.recv_timeout(DRAIN_LIMIT);
        let log = capture.lock().expect("capturing does not panic").text();
        Ok((ended, log))
    }

    /// Waits for `child`, and returns once it and all its descendants are gone.
    pub fn see_out(
        &mut self,
        child: &Child,
        grace: Duration,
        each_tick: &mut dyn FnMut(),
    ) -> Result<ExitStatus, Cut> {
        let (leader, tree) = (Pid::from_child(child), self.tree);
        let (sender, exits) = mpsc::channel();
        thread::spawn(move || reap(leader, &sender));
        let signal_all = |signal| tree.signal_with_group(leader, signal);
        let ended = self.wait_for(&exits, each_tick);
        if ended.is_err() {
            signal_all(Signal::TERM);
            let _ = exits.recv_timeout(grace);
        }
        // Repeated, because a process may fork between the listing and the signal.
        let started = Instant::now();
        while started.elapsed() < REAP_LIMIT {
            signal_all(Signal::KILL);
            if exits.recv_timeout(TICK) == Err(RecvTimeoutError::Disconnected) {
                // A nursery reaps its own.
                if tree.nursery.is_none() || tree.members().is_empty() {
                    break;
                }
                thread::sleep(TICK / 10);
            }
        }
        // A script that exits cleanly on its scheduler's SIGTERM has not finished its steps.
        match ended? {
            Some(status) if !self.terminated.load(Ordering::SeqCst) => Ok(status),
            _ => Err(Cut::Terminated),
        }
    }

    fn wait_for<T>(
        &mut self,
        receiver: &Receiver<T>,
        each_tick: &mut dyn FnMut(),
    ) -> Result<Option<T>, Cut> {
        let tick = self.timeout.map_or(TICK, |timeout| timeout.min(TICK));
        loop {
            match receiver.recv_timeout(tick) {
                Ok(value) => return Ok(Some(value)),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {
                    each_tick();
                    self.check()?
                }
            }
        }
    }
}

/// Starts `command` in a process group of its own, where a script's `kill 0` does not reach us.
/// Taking the command by value closes our copies of its pipes.
pub fn spawn_group(mut command: Command, if_orphaned: Signal) -> io::Result<Child> {
    tree::signal_when_we_die(&mut command, if_orphaned);
    command.process_group(0).spawn().map_err(|error| {
        let program = command.get_program().display();
        io::Error::new(error.kind(), format!("cannot start `{program}`: {error}"))
    })
}

/// Reaps children, adopted ones too, until none is left. Sends the leader's status.
fn reap(leader: Pid, exits: &Sender<ExitStatus>) {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == leader => {
                let _ = exits.send(ExitStatus::from_raw(status.as_raw()));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

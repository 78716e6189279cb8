//! One start of a command: its folders and sandbox, what the probe asks for while it runs, and what
//! its ending means.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::mpsc::Receiver;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};

use super::inputs::{Guesses, Stamper, Uses, Watch, expanded_by_shells, file_clock};
use super::launch::{BUDGET, Launch, find_program};
use super::nursery::{self, Nursery};
use super::plan::Report;
use super::prepared::{AT_THE_END, Layer, Offer, Snapshot};
use super::probe::{self, Findings};
use super::questions::Adviser;
use super::requests::{self, Request};
use super::sandbox::{Isolation, Sandbox};
use super::scratch::Scratch;
use super::so_far::{self, Glimpse};
use super::verdict::{CommandEnding, Judge};
use super::{anatomy, phantom, trace};
use crate::gpu::requests::Requests;
use crate::record::{Device, Input, Lessons, Measurement, Reads, TrialResult, Warning};
use crate::space::Probe;
use crate::workload::Limits;

const MOST_REFUSALS: usize = 5;
/// More would not fit in a worker's reply, beside its log.
const MOST_REQUESTS_SENT: usize = 200_000;
const OFFLINE: &str = "this kernel cannot tell a download from another connection, so the trial had \
                       no network; AUTOTUNE_ALLOW='*' gives it all of it";

/// Where the data comes from that a script prepares before it trains.
#[derive(Clone, Copy)]
pub enum Data<'a> {
    /// The script prepares it, and it is thrown away.
    Own,
    /// The script prepares it, and up to this many bytes are kept for later trials.
    Kept(u64),
    /// The same, and the script is then stopped.
    OnlyKept(u64),
    From(&'a Layer),
}

/// Ready to start. Keep it until every process of the trial is gone.
pub struct Run<'a> {
    launch: Launch,
    data: Data<'a>,
    program: PathBuf,
    env: Vec<(OsString, OsString)>,
    limits: Limits,
    sandbox: Option<Sandbox>,
    watch: Watch,
    scratch: Scratch,
}

/// What happened between the probe and its worker.
#[derive(Default)]
pub struct Attendance {
    /// Where the script met its first made-up value.
    pub place: Option<String>,
    /// With the log of what the script had read by then.
    snapshot: Option<(Snapshot, Vec<u8>)>,
    /// Prepared data led the script another way, or lacked something.
    pub went_astray: bool,
    /// Lines for the trial's log.
    pub remarks: Vec<String>,
}

impl<'a> Run<'a> {
    /// Call this on the host that runs the trial.
    pub fn new(
        launch: &Launch,
        device: Device,
        card: &phantom::PhantomCard,
        limits: Limits,
        data: Data<'a>,
    ) -> Result<Self, String> {
        if launch.probe == Probe::Pytorch && device == Device::Cpu {
            return Err("a PyTorch script's GPU memory cannot be read on the CPU; \
                        use --device dry, which needs no GPU either"
                .into());
        }
        let program = find_program(&launch.argv[0], &launch.directory, launch.env.get("PATH"))?;
        let no_room = |error| format!("cannot write in a scratch folder: {error}; set TMPDIR");
        let scratch = launch.new_scratch().map_err(no_room)?;
        let folder = scratch.path();
        requests::open(folder).map_err(no_room)?;
        let launch = launch.placed_in(folder);
        let env = launch.environment(device, card, limits, folder);
        let mut env = env.map_err(|error| error.to_string())?;
        let began = launch
            .nursery()
            .map_or_else(file_clock::mark, |it| it.began);
        let mut watch = Watch::begin(began, launch.probe, &launch.directory, folder, &mut env)?;
        let mut sandbox = launch.sandbox(&program, folder, &env)?;
        if let (Some(sandbox), Data::From(layer)) = (&mut sandbox, data) {
            sandbox.lay_out(&layer.terms.layout).map_err(no_room)?;
        }
        for (position, (path, contents)) in launch.files.iter().enumerate() {
            let rendered = folder.join(format!("config-{position}"));
            let written = match &mut sandbox {
                _ if path.starts_with(folder) => fs::write(path, contents),
                Some(sandbox) => fs::write(&rendered, contents)
                    .and_then(|()| sandbox.show_config(&launch.directory.join(path), &rendered)),
                None => unreachable!("only a sandbox shows a config at its own path"),
            };
            written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        if let Some(sandbox) = &mut sandbox {
            watch.shadow = sandbox.shadow();
            env = sandbox.seal(env).map_err(no_room)?;
        }
        Ok(Self {
            launch,
            data,
            program,
            env,
            limits,
            sandbox,
            watch,
            scratch,
        })
    }

    pub fn command(&self) -> io::Result<process::Command> {
        let mut command;
        if let Some(sandbox) = &self.sandbox {
            command = sandbox.command(&self.program)?;
        } else {
            command = process::Command::new(&self.program);
            command.stdin(Stdio::null());
        }
        command
            .args(&self.launch.argv[1..])
            .envs(self.env.iter().cloned())
            .current_dir(&self.launch.directory);
        Ok(command)
    }

    /// Grants the probe's requests until the other end of `running` is dropped.
    pub fn attend(&self, running: Receiver<()>, processes: impl Fn() -> Vec<Pid>) -> Attendance {
        let mut seen = Attendance::default();
        let Some(sandbox) = self.sandbox.as_ref().filter(|_| self.launch.is_probed()) else {
            return seen;
        };
        let mut adviser = Adviser::new(&self.launch, self.scratch.path());
        requests::serve(self.scratch.path(), running, |request| {
            match request {
                Request::Question(question) => return adviser.answer(question, &processes),
                Request::Downloaded(files) => {
                    if let Err(error) = sandbox.publish(&files) {
                        (seen.remarks).push(format!("autotune could not keep a download: {error}"));
                    }
                }
                Request::MadeUp(place) if seen.place.is_none() => {
                    self.end_preparation(&mut seen, place, &processes());
                    if seen.went_astray || matches!(self.data, Data::OnlyKept(_)) {
                        for process in processes() {
                            let _ = kill_process(process, Signal::KILL);
                        }
                    }
                }
                Request::MadeUp(_) => {}
            }
            Ok(serde_json::Value::Null)
        });
        seen
    }

    fn end_preparation(&self, seen: &mut Attendance, place: String, processes: &[Pid]) {
        match (self.data, &self.sandbox) {
            (Data::From(Layer { terms, .. }), _) => {
                let is_lacking = || {
                    !terms.left_out.is_empty()
                        && (self.watch.uses()).is_some_and(|it| terms.was_found_lacking(&it))
                };
                seen.went_astray = !terms.places.contains(&place) || is_lacking();
            }
            (Data::Kept(limit) | Data::OnlyKept(limit), Some(sandbox)) => {
                match Snapshot::take(sandbox, &place, processes, limit) {
                    Ok(snapshot) => seen.snapshot = Some(snapshot).zip(self.watch.log()),
                    Err(error) => (seen.remarks).push(format!(
                        "autotune could not keep what this trial prepared: {error}"
                    )),
                }
            }
            _ => {}
        }
        seen.place = Some(place);
    }

    /// Once its processes have gone. Also gives what it prepared, if that is of use to others.
    pub fn interpret(
        &self,
        ending: CommandEnding,
        seen: &mut Attendance,
    ) -> (TrialResult, Option<Offer>) {
        if seen.place.is_none() && ending.status.success() {
            self.end_preparation(seen, AT_THE_END.into(), &[]);
        }
        let uses = self.watch.uses();
        if let (Data::From(layer), Some(uses)) = (self.data, &uses) {
            seen.went_astray |= layer.terms.was_found_lacking(uses);
        }
        let report = self.judge(ending, uses.as_ref());
        let offer = (seen.snapshot.take().zip(uses)).and_then(|((snapshot, early), all)| {
            Some(self.offer(snapshot.sift(&all)?, &self.watch.uses_in(&early)))
        });
        (report, offer)
    }

    fn judge(&self, ending: CommandEnding, uses: Option<&Uses>) -> TrialResult {
        let records = match probe::records(self.scratch.path()) {
            Ok(records) => records,
            Err(error) => {
                return TrialResult::crash(format!("cannot read the probe's record: {error}"));
            }
        };
        let judge = Judge {
            probe: self.launch.probe,
            rehearses: self.launch.rehearses(),
            on_phantom: phantom::is_in(&self.env),
            limits: self.limits,
            ending,
            records,
        };
        let terms = match self.data {
            Data::From(layer) => Some(&layer.terms),
            _ => None,
        };
        let is_laid_out = |path: &Path| terms.is_some_and(|it| it.layout.holds(path));
        let mut reads = self.watch.reads(uses, is_laid_out);
        if let (Some(inputs), Some(terms)) = (&mut reads.inputs, terms) {
            inputs.extend(terms.inputs.iter().map(|(input, _)| input.clone()));
        }
        let mut result = judge.verdict();
        if result.has_verdict() {
            let requests = self.add_trace(&mut result.measurement, &judge, &reads);
            let aims = self.launch.orders.goes_past_oom;
            let lessons = Lessons {
                requests: requests.filter(|it| aims && it.order.len() <= MOST_REQUESTS_SENT),
                precedent: judge.records.iter().find_map(|it| it.precedent.clone()),
            };
            result.lessons = (lessons != Lessons::default()).then(|| lessons.into());
        }
        result.having_read(reads)
    }

    /// A verdict stands without its trace. Gives its requests, if they hold at any budget.
    fn add_trace(&self, found: &mut Measurement, judge: &Judge, reads: &Reads) -> Option<Requests> {
        let scratch = self.scratch.path();
        let traces = trace::traces(scratch).unwrap_or_default();
        let described = anatomy::at_peak(&judge.records, &traces, found.peak_tensor_bytes);
        (found.breakdown, found.anatomy) = described.unzip();
        let budget = Input::Variable(BUDGET.into());
        let read_budget = reads.inputs.as_ref().is_some_and(|watched| {
            watched.contains(&budget) || expanded_by_shells(&self.launch, watched).contains(&budget)
        });
        let read_size = read_budget || phantom::was_asked_its_size(scratch);
        found.went_by_budget = trace::went_by_budget(judge, read_size);
        let replay = trace::replay(judge, found, &traces);
        let replayed = replay.and_then(|replay| Ok((replay.fits_from()?, replay.0)));
        found.no_replay = replayed.as_ref().err().copied();
        let (bytes, requests) = replayed.ok()?;
        found.fits_from_bytes = Some(bytes);
        if let Some(reason) = trace::doubt(judge, read_size) {
            found.distrust_replay(reason);
        }
        found.fits_from_bytes.and(Some(requests))
    }

    fn offer(&self, snapshot: Snapshot, uses: &Uses) -> Offer {
        let mut reads = self.watch.reads(Some(uses), |_| false);
        let mut inputs = Guesses::default().complete(&self.launch, reads.inputs.take());
        // The layer holds only while the real files that it hides are as they were.
        inputs.extend(snapshot.paths().cloned().map(Input::Status));
        Offer {
            snapshot,
            inputs: Stamper::new(&self.launch.directory, None).of_trial(inputs, &reads),
            config: self.launch.claim.config.clone(),
        }
    }

    /// Adds what the sandbox has to say to a result and its log, and takes secrets out of both.
    pub fn annotate(&self, report: &mut TrialResult, log: &mut String, seen: &Attendance) {
        let mut remarks = seen.remarks.clone();
        if let Some(sandbox) = &self.sandbox {
            let refusals = sandbox.refusals();
            let cause = refused(refusals.iter()).map(|it| it.to_string());
            if let Some(cause) = cause.or(sandbox.is_offline().then(|| OFFLINE.into())) {
                report.detail = report.detail.take().map(|it| format!("{it} ({cause})"));
                remarks.push(format!("autotune: {cause}"));
            }
            // Many libraries try a desktop's or a system's sockets, and do as well without.
            if let Some(warning) = refused(refusals.iter().filter(|it| !it.starts_with(['/', '@'])))
            {
                report.measurement.warn(warning);
            }
            if sandbox.isolation() == Isolation::None {
                report.measurement.warn(Warning::NotIsolated);
            }
        }
        // First, so that the log still ends with the script's own error.
        log.insert_str(
            0,
            &String::from_iter(remarks.iter().map(|it| format!("{it}\n"))),
        );
        let measurement = &mut report.measurement;
        let notices = (measurement.warnings.iter_mut()).chain(&mut measurement.unseen);
        let notices = notices.chain(&mut measurement.assumed);
        let texts = notices.map(|notice| &mut notice.message);
        for text in texts.chain(&mut report.detail).chain([log]) {
            for secret in &self.launch.secrets {
                *text = text.replace(secret, "[secret]");
            }
        }
    }

    pub fn findings(&self, log: &str) -> Findings {
        let records = probe::records(self.scratch.path()).unwrap_or_default();
        let in_log = Report::in_log(log, &self.launch).filter(|_| phantom::is_in(&self.env));
        Findings::of(records, in_log, &self.launch.orders.plan)
    }

    pub fn glimpse(&self) -> Option<Glimpse> {
        (self.launch.is_probed()).then(|| so_far::glimpse(self.scratch.path()))?
    }

    /// For a run that was stopped from outside, in the way that `report` says.
    pub fn cut_short(&self, mut report: TrialResult) -> TrialResult {
        so_far::add_to(&mut report, self.scratch.path(), self.limits.budget_bytes);
        report
    }

    /// The nursery that `process` has become, once it is ready.
    pub fn nursery(&self, process: i32) -> Option<Nursery> {
        let scratch = self.scratch.path();
        scratch.join(nursery::SOCKET).exists().then(|| Nursery {
            process,
            scratch: scratch.into(),
            enclosure: self.sandbox.as_ref().map(|it| it.enclosure_of(process)),
            began: self.watch.began,
            expects: Default::default(),
        })
    }
}

fn refused<'a>(peers: impl Iterator<Item = &'a String>) -> Option<Warning> {
    let peers = Vec::from_iter(peers.take(MOST_REFUSALS).map(String::as_str)).join(", ");
    (!peers.is_empty()).then_some(Warning::ConnectionRefused { peers })
}

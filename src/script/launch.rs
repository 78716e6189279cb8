//! A command with one configuration filled in, and how it is started.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io, process};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::inputs::{Watch, file_clock};
use super::nursery::{self, Nursery, Recipe};
use super::probe::Plans;
use super::sandbox::{Isolation, Sandbox};
use super::scratch::Scratch;
use super::verdict::{CommandEnding, Judge};
use super::{embedded, phantom, probe, ranks};
use crate::gpu::local::{LocalCard, VISIBLE_DEVICES};
use crate::record::{Device, TrialResult, Warning};
use crate::space::{Config, Probe, Space, SpaceError, Subject};
use crate::workload::Limits;

/// Stands for the scratch folder until the trial's host has made one. No real argument holds it.
const SCRATCH: &str = "\0scratch\0";

const NOTEBOOK_RUNNER: [&str; 2] = ["-m", "autotune_probe.notebook"];
const NURSERY: &str = "AUTOTUNE_NURSERY";
const REHEARSAL: &str = "AUTOTUNE_REHEARSAL_SECONDS";

/// A command with one configuration filled in. It can travel to another host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub(super) argv: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    files: Vec<(PathBuf, String)>,
    pub(super) directory: PathBuf,
    pub(super) probe: Probe,
    is_isolated: bool,
    /// Settings for the probe, beside the space's own variables.
    orders: BTreeMap<String, String>,
    nursery: Option<Nursery>,
    pub cards_needed: u32,
    pub nodes: u32,
}

/// A trial that is ready to start. Keep it until every process of the trial is gone.
pub struct Prepared {
    launch: Launch,
    program: PathBuf,
    env: Vec<(OsString, OsString)>,
    limits: Limits,
    sandbox: Option<Sandbox>,
    watch: Watch,
    scratch: Scratch,
}

impl Launch {
    /// `None` when the space names a workload.
    pub fn new(space: &Space, config: &Config) -> Result<Option<Self>, SpaceError> {
        let invocation = space.invocation(config, Path::new(SCRATCH))?;
        let (Subject::Command(command), Some(invocation)) = (&space.subject, invocation) else {
            return Ok(None);
        };
        let size = ranks::Size::of(&invocation, &command.directory, config);
        let notebook = invocation.notebook_position();
        let (mut argv, env) = (invocation.argv, BTreeMap::from_iter(invocation.env));
        if let Some(position) = notebook {
            argv.splice(position..position, NOTEBOOK_RUNNER.map(String::from));
        }
        if notebook == Some(0) {
            let has_python = find_program("python", &command.directory, env.get("PATH")).is_ok();
            argv.insert(0, if has_python { "python" } else { "python3" }.into());
        }
        Ok(Some(Self {
            cards_needed: size.cards.min(phantom::MAX_CARDS),
            nodes: size.nodes,
            argv,
            env,
            files: invocation.files,
            directory: command.directory.clone(),
            probe: command.probe,
            is_isolated: command.is_isolated(),
            orders: BTreeMap::new(),
            nursery: None,
        }))
    }

    /// The same command, for a probe that follows it to its end. `clock` bounds the time for `work`.
    pub fn rehearsing(&self, work: Duration, clock: Duration) -> Self {
        self.ordering(REHEARSAL, &work.as_secs_f64().to_string())
            .ordering("AUTOTUNE_CLOCK_SECONDS", &clock.as_secs_f64().to_string())
    }

    /// The same command, with one of the [`Plans`] that an earlier run left.
    pub fn following(&self, plan: &str) -> Self {
        self.ordering("AUTOTUNE_PLAN", plan)
    }

    /// The same command, with the workspaces that cuDNN plans for its convolutions.
    pub fn with_cudnn_plans(&self) -> Self {
        self.ordering("AUTOTUNE_CUDNN_PLANS", "1")
    }

    /// The same command on these real cards, whichever its space's `[env]` names.
    pub fn on_cards(&self, cards: &[LocalCard]) -> Self {
        let list =
            |entry: fn(&LocalCard) -> String| Vec::from_iter(cards.iter().map(entry)).join(",");
        let described = list(|card| format!("{}={}", card.uuid, card.free_bytes));
        let mut launch = self.ordering("AUTOTUNE_CARDS", &described);
        let uuids = list(|card| card.uuid.clone());
        launch.env.insert(VISIBLE_DEVICES.into(), uuids);
        launch
    }

    pub fn is_probed(&self) -> bool {
        self.probe != Probe::None
    }

    /// The same command, with Hugging Face models loaded from their configs alone.
    pub fn without_weights(&self) -> Self {
        self.ordering("AUTOTUNE_NO_WEIGHTS", "1")
    }

    /// The same command, which on the phantom runs on to its whole peak after an OOM.
    pub fn going_past_oom(&self) -> Self {
        self.ordering("AUTOTUNE_PAST_OOM", "1")
    }

    /// The same command, which only prints the settings that it takes, and stops.
    pub fn listing_settings(&self) -> Self {
        self.ordering("AUTOTUNE_LIST_SETTINGS", "1")
    }

    /// The same command, which also leaves a [`Recipe`].
    pub fn learning(&self) -> Self {
        self.ordering("AUTOTUNE_LEARN_RECIPE", "1")
    }

    /// A nursery for this command. It is not given the files that hold a configuration.
    pub fn of_nursery(&self, recipe: &Recipe) -> Self {
        let argv = [&recipe.python, "-m", "autotune_probe.warm.nursery"];
        Self {
            argv: argv.map(String::from).into(),
            files: vec![(Path::new(SCRATCH).join("recipe"), recipe.steps.clone())],
            ..self.ordering(NURSERY, "1")
        }
    }

    /// The same command, whose Python processes are forks of `nursery` if there is one.
    pub fn forked_from(&self, nursery: Option<&Nursery>) -> Self {
        let nursery = nursery.cloned();
        Self {
            nursery,
            ..self.clone()
        }
    }

    pub fn nursery(&self) -> Option<&Nursery> {
        self.nursery.as_ref()
    }

    pub fn is_a_nursery(&self) -> bool {
        self.orders.contains_key(NURSERY)
    }

    fn new_scratch(&self) -> io::Result<Scratch> {
        if let Some(nursery) = &self.nursery {
            return Ok(Scratch::lent(&nursery.scratch, &[nursery::SOCKET]));
        }
        let mut builder = tempfile::Builder::new();
        // Whoever can reach its socket can run a script as this user.
        if self.is_a_nursery() {
            builder.permissions(fs::Permissions::from_mode(0o700));
        }
        Ok(Scratch::Own(builder.prefix("autotune-").tempdir()?))
    }

    pub(super) fn ordering(&self, name: &str, value: &str) -> Self {
        let mut launch = self.clone();
        launch.orders.insert(name.into(), value.into());
        launch
    }

    /// Call this on the host that runs the trial.
    pub fn prepare(
        &self,
        device: Device,
        card: &phantom::PhantomCard,
        limits: Limits,
    ) -> Result<Prepared, String> {
        if self.probe == Probe::Pytorch && device == Device::Cpu {
            return Err("a PyTorch script's GPU memory cannot be read on the CPU; \
                        use --device dry, which needs no GPU either"
                .into());
        }
        let program = find_program(&self.argv[0], &self.directory, self.env.get("PATH"))?;
        let scratch = self
            .new_scratch()
            .map_err(|error| format!("cannot make a scratch folder: {error}; set TMPDIR"))?;
        let launch = self.placed_in(scratch.path());
        for (path, contents) in &launch.files {
            fs::write(path, contents)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        let env = launch.environment(device, card, limits, scratch.path());
        let mut env = env.map_err(|error| error.to_string())?;
        let began = self.nursery().map_or_else(file_clock::mark, |it| it.began);
        let watch = Watch::begin(began, self.probe, &self.directory, scratch.path(), &mut env)?;
        if self.nursery.is_some() {
            env.push(("AUTOTUNE_WARM".into(), "1".into()));
        }
        let mut sandbox = launch.sandbox(&program, scratch.path(), &env)?;
        if let Some(sandbox) = &mut sandbox {
            let sealed = sandbox.seal(env);
            env = sealed.map_err(|error| format!("cannot write in TMPDIR: {error}"))?;
        }
        Ok(Prepared {
            env,
            sandbox,
            watch,
            launch,
            program,
            limits,
            scratch,
        })
    }

    /// Whether a trial on this host would have less protection than its space asks for.
    pub fn lacks_isolation(&self) -> bool {
        if Sandbox::is_assured(&|name| self.inherited(name)) {
            return false;
        }
        let scratch = TempDir::with_prefix("autotune-").ok();
        let sandbox = scratch.and_then(|at| self.sandbox(Path::new(""), at.path(), &[]).ok()?);
        sandbox.is_some_and(|sandbox| sandbox.isolation() == Isolation::None)
    }

    /// It builds on `variables`, such as a `PATH` that leads to the phantom's `nvidia-smi`.
    fn sandbox(
        &self,
        program: &Path,
        scratch: &Path,
        variables: &[(OsString, OsString)],
    ) -> Result<Option<Sandbox>, String> {
        let words = Vec::from_iter(self.argv.iter().chain(self.env.values()));
        let inherited = |name: &str| {
            let set = variables.iter().rfind(|(set, _)| set == name);
            set.map(|(_, value)| value.clone())
                .or_else(|| self.inherited(name))
        };
        let nursery = self.nursery().and_then(|it| it.enclosure.as_ref());
        let new = || {
            Sandbox::new(
                program,
                &self.directory,
                &words,
                scratch,
                &inherited,
                nursery,
            )
        };
        self.is_isolated.then(new).transpose()
    }

    /// The value that a variable would have without autotune's own.
    fn inherited(&self, name: &str) -> Option<OsString> {
        let declared = self.env.get(name).map(OsString::from);
        declared.or_else(|| env::var_os(name))
    }

    fn placed_in(&self, scratch: &Path) -> Self {
        let place = |text: &str| text.replace(SCRATCH, &scratch.to_string_lossy());
        let mut placed = self.clone();
        for text in placed.argv.iter_mut().chain(placed.env.values_mut()) {
            *text = place(text);
        }
        for (path, contents) in &mut placed.files {
            (*path, *contents) = (place(&path.to_string_lossy()).into(), place(contents));
        }
        placed
    }

    fn environment(
        &self,
        device: Device,
        card: &phantom::PhantomCard,
        limits: Limits,
        scratch: &Path,
    ) -> Result<Vec<(OsString, OsString)>, embedded::Error> {
        let inherited = |name: &str| self.inherited(name);
        let mut variables: Vec<(OsString, OsString)> = vec![
            (
                "AUTOTUNE_BUDGET_BYTES".into(),
                limits.budget_bytes.to_string().into(),
            ),
            ("PYTHONUNBUFFERED".into(), "1".into()),
        ];
        variables.extend(
            self.env
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        if self.probe != Probe::None {
            variables.extend(probe::environment(scratch, &inherited)?);
            let host_limit = limits.host_bytes.unwrap_or(0).to_string();
            variables.push(("AUTOTUNE_HOST_BYTES".into(), host_limit.into()));
            variables.extend(
                self.orders
                    .iter()
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
        if device == Device::Phantom || (device == Device::Dry && self.probe != Probe::None) {
            let count = self.cards_needed;
            let card = phantom::PhantomCard { count, ..*card };
            variables.extend(phantom::environment_over(&card, &inherited)?);
        } else if device == Device::Cpu {
            variables.push(("CUDA_VISIBLE_DEVICES".into(), "".into()));
        }
        Ok(variables)
    }
}

impl Prepared {
    pub fn plans(&self) -> Plans {
        Plans::of(probe::records(self.scratch.path()).unwrap_or_default())
    }

    pub fn doing(&self) -> Option<String> {
        self.launch
            .is_probed()
            .then(|| probe::doing(self.scratch.path()))?
    }

    /// The nursery that `process` has become, once it is ready.
    pub fn nursery(&self, process: i32) -> Option<Nursery> {
        let scratch = self.scratch.path();
        scratch.join(nursery::SOCKET).exists().then(|| Nursery {
            process,
            scratch: scratch.into(),
            enclosure: self.sandbox.as_ref().map(|it| it.enclosure_of(process)),
            began: self.watch.began,
        })
    }

    pub fn command(&self) -> process::Command {
        let mut command = match &self.sandbox {
            Some(sandbox) => sandbox.command(&self.program),
            None => process::Command::new(&self.program),
        };
        command
            .args(&self.launch.argv[1..])
            .envs(self.env.iter().cloned())
            .current_dir(&self.launch.directory);
        command
    }

    /// Also keeps what the trial downloaded.
    pub fn interpret(&self, ending: CommandEnding) -> TrialResult {
        let succeeded = ending.status.success();
        let mut report = self.judge(ending);
        if let Some(sandbox) = &self.sandbox {
            sandbox.keep_downloads(succeeded);
            if sandbox.isolation() == Isolation::None {
                report.measurement.warn(Warning::NotIsolated);
            }
        }
        report
    }

    fn judge(&self, ending: CommandEnding) -> TrialResult {
        match probe::records(self.scratch.path()) {
            Ok(records) => Judge {
                probe: self.launch.probe,
                rehearses: self.launch.orders.contains_key(REHEARSAL),
                on_phantom: phantom::is_in(&self.env),
                limits: self.limits,
                ending,
                records,
            }
            .verdict()
            .having_read(self.watch.reads()),
            Err(error) => TrialResult::crash(format!("cannot read the probe's record: {error}")),
        }
    }
}

/// Links are left alone, because a virtual environment's `python` is one.
pub(super) fn find_program(
    name: &str,
    directory: &Path,
    path: Option<&String>,
) -> Result<PathBuf, String> {
    if !directory.is_dir() {
        return Err(format!(
            "the command's folder, {}, does not exist",
            directory.display()
        ));
    }
    let path = path.map(OsString::from).or_else(|| env::var_os("PATH"));
    // The command starts in its own folder, from which a relative entry is read.
    let folders = env::split_paths(path.as_deref().unwrap_or_default());
    let path = env::join_paths(folders.map(|folder| directory.join(folder))).ok();
    let find = |name: &str| which::which_in(name, path.as_ref(), directory);
    find(name).map_err(|_| {
        let way = if find(&format!("./{name}")).is_ok() {
            format!("write it as `./{name}`")
        } else if directory.join(name).is_file() {
            "it is not executable, so put its interpreter first".into()
        } else if name.contains('/') {
            format!("there is no such file in {}", directory.display())
        } else {
            "it is not on PATH; activate its environment, or give its full path".into()
        };
        format!("cannot run `{name}`: {way}")
    })
}

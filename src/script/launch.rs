//! A command with one configuration filled in, and how it is started.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::nursery::{self, Nursery, Recipe};
use super::orders::Orders;
use super::plan::Plan;
use super::prepared::{Claim, Shelf};
use super::sandbox::{Isolation, Occupant, Sandbox};
use super::scratch::Scratch;
use super::{cache, embedded, phantom, probe, ranks};
use crate::gpu::local::{LocalCard, VISIBLE_DEVICES};
use crate::record::{Device, Precedent};
use crate::space::{Config, GPUS, Probe, Space, SpaceError, Subject};
use crate::workload::Limits;

/// Stands for the scratch folder until the trial's host has made one. No real argument holds it.
const SCRATCH: &str = "\0scratch\0";

const NOTEBOOK_RUNNER: [&str; 2] = ["-m", "autotune_probe.notebook"];
pub(super) const BUDGET: &str = "AUTOTUNE_BUDGET_BYTES";

/// A command with one configuration filled in. It can travel to another host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub(super) argv: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    /// Rendered configs. One that is not in the scratch folder is shown at that path by the sandbox.
    pub(super) files: Vec<(PathBuf, String)>,
    pub(super) directory: PathBuf,
    pub(super) probe: Probe,
    is_isolated: bool,
    /// What the space lists in `inputs`.
    pub(super) declared_inputs: Vec<PathBuf>,
    pub(super) claim: Claim,
    /// The command with every searched knob at the far end of its range.
    contrast: Option<Box<Launch>>,
    /// Texts that must stay out of logs and results.
    pub(super) secrets: Vec<String>,
    /// Its limits are filled in as it starts.
    pub(super) orders: Orders,
    nursery: Option<Nursery>,
    pub cards_needed: u32,
    pub nodes: u32,
    /// Nothing says how many cards its machine has, so it gets those that the script names.
    pub(super) may_have_more_cards: bool,
}

impl Launch {
    /// `None` when the space names a workload.
    pub fn new(space: &Space, config: &Config) -> Result<Option<Self>, SpaceError> {
        let Subject::Command(command) = &space.subject else {
            return Ok(None);
        };
        let copies = Path::new(SCRATCH);
        let invocation = space.invocation_placing(config, |file| {
            let own = file
                .own_path(command)
                .filter(|_| command.probe != Probe::None);
            own.map_or_else(|| file.copy_in(copies), PathBuf::from)
        })?;
        let invocation = invocation.expect("it has a command");
        let invocation = invocation
            .with_secrets(&command.secrets, config)
            .map_err(|name| {
                let message = format!("the command takes a secret from {name}, which is not set");
                space.error(&message, format!("set it, as in `export {name}=...`"))
            })?;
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
            may_have_more_cards: !config.0.contains_key(GPUS) && !env.contains_key(VISIBLE_DEVICES),
            argv,
            env,
            files: [invocation.files, command.edited.clone().unwrap_or_default()].concat(),
            directory: command.directory.clone(),
            probe: command.probe,
            is_isolated: command.is_isolated(),
            declared_inputs: command.inputs.clone(),
            claim: Claim {
                subject: command.identity(),
                config: config.clone(),
                since: None,
            },
            contrast: None,
            secrets: command.secrets_to_scrub(),
            orders: Orders {
                surveys: command.edited.is_some(),
                length_limit: space.length_limit(config).unwrap_or(0),
                fills_lengths: command.fills_lengths,
                ..Orders::default()
            },
            nursery: None,
        }))
    }

    /// The same command, knowing how `contrast` would be started.
    pub fn with_contrast(self, contrast: Option<Self>) -> Self {
        let contrast = contrast.map(Box::new);
        Self { contrast, ..self }
    }

    /// A dry run of the contrast, which shows whether what this one prepared depends on any knob.
    pub fn contrast(&self) -> Option<Self> {
        let mut contrast = *self.contrast.clone()?;
        contrast.orders = self.orders.clone();
        contrast.orders.cards.clear();
        contrast.orders.only_prepares = true;
        contrast.claim = Claim {
            config: contrast.claim.config,
            ..self.claim.clone()
        };
        Some(contrast.running_as(self))
    }

    /// The same command, which uses only data that was prepared `since` then.
    pub fn afresh(&self, since: Option<Timestamp>) -> Self {
        let mut launch = self.clone();
        launch.claim.since = since;
        launch
    }

    pub(super) fn rehearses(&self) -> bool {
        self.orders.rehearsal_seconds > 0.0
    }

    /// The same command, for a probe that follows it to its end. `clock` bounds the time for `work`.
    pub fn rehearsing(&self, work: Duration, clock: Duration) -> Self {
        self.ordering(|orders| {
            orders.rehearsal_seconds = work.as_secs_f64();
            orders.clock_seconds = clock.as_secs_f64();
        })
    }

    /// The same command, with a plan that an earlier run led to.
    pub fn following(&self, plan: &Plan) -> Self {
        self.ordering(|orders| orders.plan = plan.clone())
    }

    /// The same command, whose rehearsal leaves out what an earlier one found nothing in.
    pub fn after(&self, precedent: Option<Precedent>) -> Self {
        self.ordering(|orders| orders.plan.precedent = precedent)
    }

    pub fn has_a_precedent(&self) -> bool {
        self.orders.plan.precedent.is_some()
    }

    /// The same command, with the workspaces that cuDNN plans for its convolutions.
    pub fn with_cudnn_plans(&self) -> Self {
        self.ordering(|orders| orders.has_cudnn_plans = true)
    }

    /// The same command on these real cards, whichever its space's `[env]` names.
    pub fn on_cards(&self, cards: &[LocalCard]) -> Self {
        let described = cards
            .iter()
            .map(|card| (card.uuid.clone(), card.free_bytes));
        let mut launch = self.ordering(|orders| orders.cards = described.collect());
        let uuids = Vec::from_iter(cards.iter().map(|card| card.uuid.as_str())).join(",");
        launch.env.insert(VISIBLE_DEVICES.into(), uuids);
        launch
    }

    pub fn is_probed(&self) -> bool {
        self.probe != Probe::None
    }

    /// The same command, with Hugging Face models loaded from their configs alone.
    pub fn without_weights(&self) -> Self {
        let mut launch = self.ordering(|orders| orders.has_no_weights = true);
        launch.claim.subject += " without weights";
        launch
    }

    /// The same command, which on the phantom runs on to its whole peak after an OOM.
    pub fn going_past_oom(&self) -> Self {
        self.ordering(|orders| orders.goes_past_oom = true)
    }

    /// The same command, which may leave a loader's rare samples to a rehearsal.
    pub fn only_steering(&self, only_steers: bool) -> Self {
        self.ordering(|orders| orders.only_steers = only_steers)
    }

    /// The same command, which only prints the settings that it takes, and stops.
    pub fn listing_settings(&self) -> Self {
        self.ordering(|orders| orders.lists_settings = true)
    }

    /// The same command, which also leaves a [`Recipe`].
    pub fn learning(&self) -> Self {
        self.ordering(|orders| orders.learns_recipe = true)
    }

    /// A nursery for this command. It is not given the files that hold a configuration.
    pub fn of_nursery(&self, recipe: &Recipe) -> Self {
        let argv = [&recipe.python, "-m", "autotune_probe.nursery"];
        Self {
            argv: argv.map(String::from).into(),
            files: vec![(Path::new(SCRATCH).join("recipe"), recipe.steps.clone())],
            ..self.ordering(|orders| orders.is_nursery = true)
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
        self.orders.is_nursery
    }

    pub(super) fn new_scratch(&self) -> io::Result<Scratch> {
        match &self.nursery {
            Some(nursery) => Ok(Scratch::lent(&nursery.scratch, &[nursery::SOCKET])),
            None => Scratch::new(&env::temp_dir()),
        }
    }

    pub(super) fn ordering(&self, change: impl FnOnce(&mut Orders)) -> Self {
        let mut launch = self.clone();
        change(&mut launch.orders);
        launch
    }

    /// The data that this command's trials have prepared, unless it is to have none. While another
    /// trial may be preparing it, this calls `wait` until that says no.
    pub fn shelf(&self, wait: &mut dyn FnMut() -> bool) -> Result<Option<Shelf>, String> {
        let limit = cache::limit(&|name| self.inherited(name))?;
        let is_a_trial = self.is_probed() && !self.orders.lists_settings;
        let open = || Shelf::open(&self.claim, &self.directory, limit, wait).ok();
        Ok((is_a_trial && limit > 0).then(open).flatten())
    }

    /// Whether a trial on this host would run without the kernel's protection, as its user has
    /// said it may. Fails if it would not run.
    pub fn lacks_isolation(&self) -> Result<bool, String> {
        if !self.is_isolated || Sandbox::is_assured(&|name| self.inherited(name)) {
            return Ok(false);
        }
        let Ok(scratch) = self.new_scratch() else {
            return Ok(false);
        };
        let sandbox = self.sandbox(Path::new(""), scratch.path(), &[])?;
        Ok(sandbox.is_some_and(|sandbox| sandbox.isolation() == Isolation::None))
    }

    /// It builds on `variables`, such as a `PATH` that leads to the phantom's `nvidia-smi`.
    pub(super) fn sandbox(
        &self,
        program: &Path,
        scratch: &Path,
        variables: &[(OsString, OsString)],
    ) -> Result<Option<Sandbox>, String> {
        let inherited = |name: &str| {
            let set = variables.iter().rfind(|(set, _)| set == name);
            set.map(|(_, value)| value.clone())
                .or_else(|| self.inherited(name))
        };
        let occupant = Occupant {
            program,
            directory: &self.directory,
            words: self.argv.iter().chain(self.env.values()).collect(),
            scratch,
            inherited: &inherited,
            is_a_nursery: self.is_a_nursery(),
            forked_from: self.nursery().and_then(|it| it.enclosure.as_ref()),
        };
        (self.is_isolated.then(|| Sandbox::new(&occupant))).transpose()
    }

    /// The value that a variable would have without autotune's own.
    fn inherited(&self, name: &str) -> Option<OsString> {
        let declared = self.env.get(name).map(OsString::from);
        declared.or_else(|| env::var_os(name))
    }

    pub(super) fn placed_in(&self, scratch: &Path) -> Self {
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

    pub(super) fn environment(
        &self,
        device: Device,
        card: &phantom::PhantomCard,
        limits: Limits,
        scratch: &Path,
    ) -> Result<Vec<(OsString, OsString)>, embedded::Error> {
        let inherited = |name: &str| self.inherited(name);
        let mut variables: Vec<(OsString, OsString)> = vec![
            (BUDGET.into(), limits.budget_bytes.to_string().into()),
            ("PYTHONUNBUFFERED".into(), "1".into()),
        ];
        variables.extend(
            self.env
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        if self.nursery.is_some() {
            variables.push(("AUTOTUNE_WARM".into(), "1".into()));
        }
        if self.probe != Probe::None {
            variables.extend(probe::environment(scratch, &inherited)?);
            let orders = Orders {
                budget_bytes: limits.budget_bytes,
                host_limit_bytes: limits.host_bytes.unwrap_or(0),
                ..self.orders.clone()
            };
            variables.push(orders.variable());
        }
        if device == Device::Phantom || (device == Device::Dry && self.probe != Probe::None) {
            let count = self.cards_needed;
            let card = phantom::PhantomCard { count, ..*card };
            variables.extend(phantom::environment_over(&card, &inherited)?);
            if self.may_have_more_cards {
                variables.push((phantom::MAY_HAVE_MORE.into(), "1".into()));
            }
        } else if device == Device::Cpu {
            variables.push(("CUDA_VISIBLE_DEVICES".into(), "".into()));
        }
        Ok(variables)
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

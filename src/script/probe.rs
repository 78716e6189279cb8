//! The PyTorch probe: Python that starts inside the user's script, and the events that it writes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::{fs, io};

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::completeness::RecordedSkip;
use super::costs::Tally;
use super::embedded::{self, Error, Inherited, prepended};
use super::nursery::Recipe;
use super::operations::Operation;
use super::plan::{Again, Plan, Report, Worst};
use super::ranks::{self, Launcher, Parallelism, Rank};
use super::run_length::Validations;
use super::tenants::Tenant;
use crate::diagnose::StepRecord;
use crate::record::{
    Assumption, Inputs, NoReplay, Oom, Phase, Precedent, Site, StepWork, Survey, Unseen, Warning,
};

static PACKAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/python/autotune_probe");
const STARTER: embedded::File = (
    "sitecustomize.py",
    include_bytes!("../../python/sitecustomize.py"),
);

/// The end of a file of events, which is enough to say where its process is.
const RECENT_BYTES: u64 = 8 << 10;

/// One line of a process's file. `events.py` writes them.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Work(Tally),
    Validations(Validations),
    Step(Step),
    /// Those of a model call, if they are the largest of its phase so far.
    Inputs(Inputs),
    NoReplay(NoReplay),
    Warning(Warning),
    Assumption(Assumption),
    Skip(RecordedSkip),
    /// The host RAM that the steps which were left out would have added.
    HostGrowth(u64),
    HostWeights(HostWeights),
    /// Whether memory had, when the script ended.
    StoppedGrowing(bool),
    /// On a real card: the most that the whole trial has held, in the allocator and beside it.
    Held(u64),
    Operation(Operation),
    /// Whether the run so far would have been the same on a card of any architecture.
    AnyArchitecture(bool),
    /// That holds only for these, since it made calls that go by the architecture.
    AlikeArchitectures(BTreeSet<(u32, u32)>),
    Precedent(Precedent),
    Launcher(Launcher),
    Rank(Rank),
    Degree(Parallelism, u32),
    Tenant(Tenant),
    Obstacle(Report),
    Worst(Worst),
    Recipe(Recipe),
    Survey(Box<Survey>),
    /// In tokens.
    LongestSample(u64),
    /// As a nursery's fork, it has asked for one of the modules that were imported ahead of it.
    Imported(String),
    /// Why it did its own imports, although there was a nursery.
    Cold(String),
    /// Why it stopped, as a nursery's fork, and must be run again cold.
    TooLate(String),
    /// An OOM that the script went on past.
    Overdraft(RanOut),
    /// It was a notebook's kernel, so its runner will report a dead one.
    StoppedKernel(bool),
    Progress(Progress),
    End(End),
}

#[derive(Deserialize)]
struct Step {
    #[serde(flatten)]
    record: StepRecord,
    #[serde(flatten)]
    site: Site,
}

/// All that one process wrote.
#[derive(Default)]
pub struct ProbeRecord {
    pub steps: Vec<StepRecord>,
    /// Of the latest step that was tallied.
    pub work: Option<StepWork>,
    pub validations: Option<Validations>,
    /// One for each step.
    pub sites: Vec<Site>,
    pub inputs: Vec<Inputs>,
    /// The first operation whose scratch space the phantom does not see.
    pub uncounted: Option<Unseen>,
    pub no_replay: Vec<NoReplay>,
    pub warnings: Vec<Warning>,
    pub assumed: Vec<Assumption>,
    pub skips: Vec<RecordedSkip>,
    pub host_growth_bytes: u64,
    pub host_weights: HostWeights,
    pub has_stopped_growing: bool,
    pub stopped_kernel: bool,
    pub held_bytes: Option<u64>,
    pub any_architecture: bool,
    pub alike_architectures: Option<BTreeSet<(u32, u32)>>,
    pub precedent: Option<Precedent>,
    pub launcher: Option<Launcher>,
    pub rank: Option<Rank>,
    pub degrees: BTreeMap<Parallelism, u32>,
    pub tenant: Option<Tenant>,
    pub longest_sample: Option<u64>,
    pub survey: Option<Box<Survey>>,
    pub findings: Findings,
    obstacles: Vec<Report>,
    worst: Option<Worst>,
    overdraft: Option<RanOut>,
    pub progress: Progress,
    /// `None` if it crashed or was killed.
    pub end: Option<End>,
}

/// Weights on the host take no RAM in a trial. These figures are those of the real run.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct HostWeights {
    /// The most that the process would hold, with all its other memory.
    pub peak_bytes: u64,
    /// The weights and blank batches that are on the host while the model runs.
    pub held_bytes: u64,
}

/// What a run showed that bears on the later runs of its command.
#[derive(Clone, Default)]
pub struct Findings {
    pub again: Option<Again>,
    /// For a card, to run the steps that were the worst.
    pub worst: Option<Plan>,
    /// Those of the whole job.
    pub gpus: u32,
    /// It got past its start-up.
    pub ran_a_model: bool,
    /// `None` if no convolution ran.
    pub cudnn: Option<Cudnn>,
    pub recipe: Option<Recipe>,
    pub imported: BTreeSet<String>,
    pub why_cold: Option<String>,
    pub must_run_cold: bool,
}

/// Whether the script's cuDNN can plan its convolutions without a card.
#[derive(Clone, Copy)]
pub enum Cudnn {
    CanPlan,
    CannotPlan,
}

impl Findings {
    pub(super) fn of(records: Vec<ProbeRecord>, in_log: Option<Report>, followed: &Plan) -> Self {
        let worst = records.iter().find_map(|record| record.worst.as_ref());
        let obstacles = records.iter().flat_map(|record| &record.obstacles);
        let planned = Self {
            again: followed.past(obstacles.chain(&in_log)),
            gpus: ranks::gpus_used(&records),
            ran_a_model: records.iter().any(ProbeRecord::ran_a_model),
            worst: worst.map(|worst| followed.reaching(worst)),
            ..Self::default()
        };
        records.into_iter().fold(planned, |all, record| {
            let (used_gpu, own) = (record.used_gpu(), record.findings);
            // Launchers and helpers may start as they like.
            let why_cold = own.why_cold.filter(|_| used_gpu || own.must_run_cold);
            Self {
                cudnn: all.cudnn.or(own.cudnn),
                recipe: all.recipe.or(own.recipe.filter(|_| used_gpu)),
                imported: match used_gpu {
                    true => &all.imported | &own.imported,
                    false => all.imported,
                },
                why_cold: all.why_cold.or(why_cold),
                must_run_cold: all.must_run_cold || own.must_run_cold,
                ..all
            }
        })
    }
}

/// Where a process had got to.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub cards: Vec<CardPeak>,
    pub place: Option<Place>,
    pub parameters: Option<u64>,
    pub epochs: Option<u64>,
    /// With those that were left out.
    pub steps: u64,
    /// It has run a model, and shows no sign of training it.
    pub only_infers: bool,
    /// A short trial would have stopped it by now.
    pub is_steady: bool,
    /// What cuBLAS holds, which PyTorch counts among the tensors of any peak after start-up.
    pub workspace_bytes: u64,
    start_up_bytes: u64,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Finished,
    /// The script failed late in a rehearsal, which has said so.
    GaveUp,
    Oom(RanOut),
    /// The script raised an error.
    Raised {
        misses_a_file: bool,
    },
    /// The script ended too soon to say anything, for this reason.
    Incomplete(String),
    Failed(String),
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct RanOut {
    #[serde(flatten)]
    pub oom: Oom,
    #[serde(flatten)]
    pub site: Site,
}

#[derive(Clone, Copy, Deserialize)]
pub struct CardPeak {
    pub tensor_bytes: u64,
    pub reserved_bytes: u64,
}

#[derive(Deserialize)]
pub struct Place {
    #[serde(flatten)]
    pub site: Site,
    pub phase: Phase,
    pub step: u32,
}

impl ProbeRecord {
    pub fn ran_out(&self) -> Option<&RanOut> {
        self.overdraft.as_ref().or(match &self.end {
            Some(End::Oom(ran_out)) => Some(ran_out),
            _ => None,
        })
    }

    pub fn oom(&self) -> Option<Oom> {
        self.ran_out().map(|ran_out| ran_out.oom)
    }

    pub fn used_gpu(&self) -> bool {
        self.oom().is_some() || (self.progress.cards.iter()).any(|card| card.reserved_bytes > 0)
    }

    fn ran_a_model(&self) -> bool {
        !self.steps.is_empty() || !self.inputs.is_empty()
    }

    fn note(&mut self, operation: &Operation) {
        self.any_architecture &= !operation.goes_by_architecture();
        self.findings.cudnn = self.findings.cudnn.or(operation.cudnn());
        self.uncounted = (self.uncounted.take()).or_else(|| operation.uncounted_scratch());
    }

    fn read(path: &Path) -> io::Result<Self> {
        let mut record = Self::default();
        for event in serde_json::Deserializer::from_slice(&fs::read(path)?).into_iter() {
            match event {
                Ok(Event::Work(tally)) => record.work = tally.work().or(record.work),
                Ok(Event::Validations(all)) => record.validations = Some(all),
                Ok(Event::Step(step)) => {
                    record.steps.push(step.record);
                    record.sites.push(step.site);
                }
                Ok(Event::Inputs(inputs)) => record.inputs.push(inputs),
                Ok(Event::NoReplay(reason)) => record.no_replay.push(reason),
                Ok(Event::Warning(warning)) => record.warnings.push(warning),
                Ok(Event::Assumption(assumption)) => record.assumed.push(assumption),
                Ok(Event::Skip(skip)) => record.skips.push(skip),
                Ok(Event::HostGrowth(bytes)) => {
                    record.host_growth_bytes = record.host_growth_bytes.max(bytes)
                }
                Ok(Event::HostWeights(weights)) => record.host_weights = weights,
                Ok(Event::StoppedGrowing(has)) => record.has_stopped_growing = has,
                Ok(Event::StoppedKernel(stopped)) => record.stopped_kernel = stopped,
                Ok(Event::Held(bytes)) => record.held_bytes = Some(bytes),
                Ok(Event::AnyArchitecture(holds)) => record.any_architecture = holds,
                Ok(Event::AlikeArchitectures(alike)) => record.alike_architectures = Some(alike),
                Ok(Event::Precedent(precedent)) => record.precedent = Some(precedent),
                Ok(Event::Operation(operation)) => record.note(&operation),
                Ok(Event::Launcher(launcher)) => record.launcher = Some(launcher),
                Ok(Event::Rank(rank)) => record.rank = Some(rank),
                Ok(Event::Degree(kind, ranks)) => _ = record.degrees.insert(kind, ranks),
                Ok(Event::Tenant(tenant)) => record.tenant = Some(tenant.after(record.tenant)),
                Ok(Event::Obstacle(report)) => record.obstacles.push(report),
                Ok(Event::Worst(worst)) => record.worst = Some(worst),
                Ok(Event::Recipe(recipe)) => record.findings.recipe = Some(recipe),
                Ok(Event::LongestSample(length)) => record.longest_sample = Some(length),
                Ok(Event::Survey(survey)) => record.survey = Some(survey),
                Ok(Event::Imported(module)) => _ = record.findings.imported.insert(module),
                Ok(Event::Cold(why)) => record.findings.why_cold = Some(why),
                Ok(Event::TooLate(why)) => {
                    (record.findings.why_cold, record.findings.must_run_cold) = (Some(why), true)
                }
                Ok(Event::Overdraft(ran_out)) => record.overdraft = Some(ran_out),
                Ok(Event::Progress(progress)) => record.progress = progress,
                Ok(Event::End(end)) => record.end = Some(end),
                // It was killed in the middle of a line.
                Err(error) if error.is_eof() => break,
                Err(error) => return Err(error.into()),
            }
        }
        let progress = &mut record.progress;
        let of_cards = progress.cards.iter_mut().map(|card| &mut card.tensor_bytes);
        let of_steps = record.steps.iter_mut().map(|step| &mut step.peak_bytes);
        for peak in of_cards.chain(of_steps) {
            if *peak != progress.start_up_bytes {
                *peak = peak.saturating_sub(progress.workspace_bytes);
            }
        }
        if progress.only_infers {
            record.call_it_inference();
        }
        Ok(record)
    }

    /// While it runs, inference cannot be told from a validation that training will follow.
    fn call_it_inference(&mut self) {
        let steps = self.steps.iter_mut().map(|step| &mut step.phase);
        let inputs = self.inputs.iter_mut().map(|inputs| &mut inputs.phase);
        let place = self.progress.place.as_mut().map(|place| &mut place.phase);
        let ran_out = match &mut self.end {
            Some(End::Oom(ran_out)) => Some(ran_out),
            _ => None,
        };
        for RanOut { oom, site } in ran_out.into_iter().chain(&mut self.overdraft) {
            (oom.phase, site.training_step) = (Some(Phase::Inference), None);
        }
        (steps.chain(inputs).chain(place)).for_each(|phase| *phase = Phase::Inference);
    }
}

/// The variables that start the probe in every Python process. It keeps its files in `scratch`.
pub fn environment(
    scratch: &Path,
    inherited: Inherited,
) -> Result<[(OsString, OsString); 3], Error> {
    let paths = PACKAGE.find("**/*.py").expect("the pattern is valid");
    let sources = paths.filter_map(|entry| entry.as_file());
    let named =
        |file: &include_dir::File<'static>| format!("autotune_probe/{}", file.path().display());
    let sources = Vec::from_iter(sources.map(|file| (named(file), file.contents())));
    let files = sources
        .iter()
        .map(|(name, contents)| (name.as_str(), *contents));
    let folder = embedded::unpack(&Vec::from_iter(files.chain([STARTER])))?;
    Ok([
        prepended("PYTHONPATH", &folder, inherited),
        ("AUTOTUNE_PROBE_CODE".into(), folder.into()),
        ("AUTOTUNE_PROBE_FOLDER".into(), scratch.into()),
    ])
}

/// The records in `scratch`, oldest process first.
pub fn records(scratch: &Path) -> io::Result<Vec<ProbeRecord>> {
    let paths = files(scratch, "events")?;
    paths.iter().map(|path| ProbeRecord::read(path)).collect()
}

/// Where a process that is still writing this file has got to.
pub(super) fn latest_progress(path: &Path) -> Option<Progress> {
    let mut file = fs::File::open(path).ok()?;
    let start = file.metadata().ok()?.len().saturating_sub(RECENT_BYTES);
    file.seek(SeekFrom::Start(start)).ok()?;
    let recent = io::read_to_string(file).ok()?;
    recent
        .lines()
        .rev()
        .find_map(|line| match serde_json::from_str(line) {
            Ok(Event::Progress(progress)) => Some(progress),
            _ => None,
        })
}

/// One for each process that wrote one, oldest first.
pub(super) fn files(scratch: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(scratch)? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

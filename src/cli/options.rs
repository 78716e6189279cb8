//! The options that searches, checks and sweeps share.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgMatches, Args};

use super::{Error, Exit};
use crate::exec::{Interrupt, Workers};
use crate::gpu::cluster::{Bandwidth, Cluster, Link, Price};
use crate::gpu::models::{CARDS, CardModel};
use crate::gpu::size::{CardSize, SizeError, parse_bytes, parse_headroom};
use crate::record::Recommendation;
use crate::space::GPUS;
use crate::study::{self, Context, DeviceChoice, Observer};
use crate::workload::Catalog;

const MOST_JOBS: i64 = 256;
const MOST_GPUS: i64 = 1 << 20;

/// A size, and how the user spelt it.
#[derive(Clone)]
pub struct AskedSize {
    pub typed: String,
    pub card: CardSize,
    /// False for a card that is only one of `all`.
    pub is_named: bool,
}

#[derive(Clone)]
struct AskedCards(Vec<AskedSize>);

#[derive(Args)]
pub struct TrialOptions {
    /// GPU sizes: `11G` as sold, or `10.73GiB` exactly [default: the space's `gpu_mem`]
    #[arg(long, value_name = "SIZE", value_delimiter = ',', value_parser = size_by(str::parse))]
    gpu_mem: Vec<AskedSize>,

    /// Cards by name, as `autotune gpus` lists them, or by size and compute capability: `20G@8.9`.
    /// `all` is every known card
    #[arg(long, value_name = "CARD", value_delimiter = ',', value_parser = cards)]
    gpu: Vec<AskedCards>,

    /// Where trials run: auto, dry, cpu, cuda, cuda:N or phantom. `auto` runs dry, then confirms on
    /// a local card if there is one
    #[arg(long, default_value = "auto", value_parser = device)]
    device: DeviceChoice,

    /// The share of the card to leave unused [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_headroom)]
    headroom: Option<f64>,

    /// What the CUDA context and NCCL take [default: 500MiB, or 1000MiB with several GPUs]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    overhead: Option<u64>,

    /// The host RAM that all ranks together may use [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    host_mem: Option<u64>,

    /// What joins a node's cards: nvlink, pcie, or a rate such as 20GB/s [default: by the card]
    #[arg(long)]
    link: Option<Link>,

    /// What joins nodes, for each node, such as 400Gb/s [default: by the card]
    #[arg(long, value_name = "RATE")]
    network: Option<Bandwidth>,

    /// The cost of one card for an hour: `2.50`, or `t4=0.35` for that card; may be repeated
    #[arg(long)]
    price: Vec<Price>,

    /// How long one trial may run, not counting time in a queue
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    timeout: Duration,

    /// The most work to spend on following a script to its end, or `off`. Work is counted in
    /// operations and samples, so every machine does the same
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = rehearsal)]
    rehearse: Rehearsal,

    /// Load Hugging Face models from their configs alone, and download no weights
    #[arg(long)]
    no_weights: bool,

    /// Exit with 6 when an answer fits, but part of the run was not seen. A sweep also keeps
    /// exiting with 4 until a regression is fixed or accepted
    #[arg(long)]
    pub strict: bool,

    /// A prefix that runs each trial, such as "srun -n1 --gres=gpu:1"
    #[arg(long, value_name = "COMMAND", value_parser = launcher)]
    launcher: Option<Words>,

    /// The results folder
    #[arg(long, value_name = "FOLDER", default_value = "results")]
    out: PathBuf,

    /// Trials at a time [default: one for each core when a workload runs dry, one for each card]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_JOBS))]
    jobs: Option<u16>,

    /// Ignore the journal, and run every trial anew
    #[arg(long)]
    fresh: bool,

    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Default)]
pub struct EffortOptions {
    /// Search until the answer is proven or this many trials have run
    #[arg(long, value_name = "N")]
    max_trials: Option<NonZero<usize>>,

    /// Try every configuration, assuming nothing about how memory grows
    #[arg(long)]
    exhaustive: bool,

    /// Also list the largest combinations that fit
    #[arg(long)]
    frontier: bool,
}

#[derive(Args)]
pub struct Overrides {
    /// Fix a knob, also outside its range; may be repeated
    #[arg(long, value_name = "KNOB=VALUE")]
    set: Vec<String>,

    /// How many cards the command finds [default: as many as it asks for]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_GPUS))]
    pub gpus: Option<u32>,
}

impl Overrides {
    /// Each as `KNOB=VALUE`.
    pub fn settings(&self) -> Vec<String> {
        let gpus = self.gpus.map(|count| format!("{GPUS}={count}"));
        self.set.iter().cloned().chain(gpus).collect()
    }
}

impl TrialOptions {
    /// Moves the cards in among the sizes, in the order in which they were typed.
    fn order_sizes(&mut self, matches: &ArgMatches) {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let positions = positions("gpu_mem").chain(positions("gpu"));
        let sizes = self.gpu_mem.drain(..).map(|size| AskedCards(vec![size]));
        let mut all = Vec::from_iter(positions.zip(sizes.chain(self.gpu.drain(..))));
        all.sort_by_key(|(position, _)| *position);
        self.gpu_mem = all.into_iter().flat_map(|(_, cards)| cards.0).collect();
    }

    /// Those on the command line, in its order.
    pub fn sizes(&self) -> &[AskedSize] {
        &self.gpu_mem
    }

    /// How the size at this position was typed, if it came from the command line.
    pub fn typed_size(&self, position: usize) -> Option<&str> {
        Some(&self.gpu_mem.get(position)?.typed)
    }

    /// From here on, Ctrl-C stops the trials in good order.
    pub fn context<'a>(
        &mut self,
        effort: &EffortOptions,
        matches: &ArgMatches,
        catalog: &Catalog,
        observer: &'a dyn Observer,
    ) -> Result<Context<'a>, Error> {
        self.order_sizes(matches);
        Ok(Context {
            options: self.for_study(effort),
            schemas: catalog.schemas(),
            executor: Arc::new(Workers),
            interrupt: Interrupt::on_signals(Exit::Interrupted as i32).map_err(Error::failed)?,
            observer,
        })
    }

    /// How a command that found these answers ends.
    pub fn exit<'a>(&self, answers: impl Iterator<Item = &'a Recommendation> + Clone) -> Exit {
        if !answers.clone().all(Recommendation::fits) {
            Exit::DoesNotFit
        } else if self.refuses_any(answers) {
            Exit::Incomplete
        } else {
            Exit::Done
        }
    }

    pub fn refuses_any<'a>(&self, mut answers: impl Iterator<Item = &'a Recommendation>) -> bool {
        self.strict && answers.any(|answer| !answer.measurement.is_complete())
    }

    fn for_study(&self, effort: &EffortOptions) -> study::Options {
        study::Options {
            sizes: self.gpu_mem.iter().map(|size| size.card.clone()).collect(),
            device: self.device,
            overhead_bytes: self.overhead,
            headroom: self.headroom,
            host_limit_bytes: self.host_mem,
            timeout: self.timeout,
            rehearsal: self.rehearse.0,
            no_weights: self.no_weights,
            verdict_only: false,
            cluster: Cluster {
                link: self.link,
                network: self.network,
                prices: self.price.clone(),
            },
            launcher: self.launcher.clone().map_or_else(Vec::new, |words| words.0),
            out: self.out.clone(),
            search: study::SearchOptions {
                jobs: self.jobs.map(usize::from),
                max_trials: effort.max_trials.map(NonZero::get),
                fresh: self.fresh,
                exhaustive: effort.exhaustive,
                frontier: effort.frontier,
            },
        }
    }
}

fn size_by(
    parse: fn(&str) -> Result<CardSize, SizeError>,
) -> impl Fn(&str) -> Result<AskedSize, SizeError> + Clone {
    move |text| {
        let typed = text.trim().to_owned();
        parse(&typed).map(|card| AskedSize {
            typed,
            card,
            is_named: true,
        })
    }
}

fn cards(text: &str) -> Result<AskedCards, SizeError> {
    let asked = |card: &CardModel| AskedSize {
        typed: card.name.clone(),
        card: card.into(),
        is_named: false,
    };
    Ok(AskedCards(match text.trim().eq_ignore_ascii_case("all") {
        true => CARDS.iter().map(asked).collect(),
        false => vec![size_by(CardSize::named)(text)?],
    }))
}

fn device(text: &str) -> Result<DeviceChoice, &'static str> {
    Ok(match text.trim().to_lowercase().as_str() {
        "auto" => DeviceChoice::Auto,
        "dry" => DeviceChoice::Dry,
        "cpu" => DeviceChoice::Cpu,
        "cuda" => DeviceChoice::Cuda(None),
        "phantom" => DeviceChoice::Phantom,
        other if let Some(Ok(index)) = other.strip_prefix("cuda:").map(str::parse) => {
            DeviceChoice::Cuda(Some(index))
        }
        _ => return Err("write auto, dry, cpu, cuda, cuda:N or phantom"),
    })
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text)
        .ok()
        .filter(|duration| !duration.is_zero());
    duration.ok_or("write a time above zero with its unit, such as `30s`, `10m` or `2h`")
}

#[derive(Clone)]
struct Rehearsal(Option<Duration>);

fn rehearsal(text: &str) -> Result<Rehearsal, &'static str> {
    if text.trim().eq_ignore_ascii_case("off") {
        return Ok(Rehearsal(None));
    }
    let work = duration(text)
        .map_err(|_| "write `off`, or a time with its unit, such as `30s` or `5m`")?;
    Ok(Rehearsal(Some(work)))
}

#[derive(Clone)]
struct Words(Vec<String>);

/// An empty launcher is none, so that a script can pass a variable that may be unset.
fn launcher(text: &str) -> Result<Words, &'static str> {
    shlex::split(text).map(Words).ok_or("a quote is not closed")
}

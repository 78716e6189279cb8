//! Spaces of one to six knobs with their memory, recorded or generated from a seed.

use std::collections::HashMap;
use std::hash::BuildHasher;

use fastrand::Rng;

use super::*;
use crate::search::choose::Heuristic;

pub const BUDGET: u64 = 10_000 * MIB;
/// An answer with this share of the best objective is near the optimum.
pub const NEAR: f64 = 0.98;
/// The most that the allocator wastes, as a share of the tensors.
const FRAGMENTATION: f64 = 0.03;
/// The most that it keeps beyond that while it has room.
const CACHE: f64 = 0.12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A cost for each knob.
    Linear,
    /// Batch times length, batch times length squared, and products with the other knobs.
    Quadratic,
    /// Rounded up to whole blocks of up to 4% of the budget.
    Stepped,
    /// The larger of two curves, as of training and validation.
    TwoPhases,
    /// The allocator wastes another share at each point, so fit is not monotone.
    Noisy,
}

const SHAPES: [Shape; 5] = [
    Shape::Linear,
    Shape::Quadratic,
    Shape::Stepped,
    Shape::TwoPhases,
    Shape::Noisy,
];
pub const REPORTS: [Reports; 3] = [Reports::WholePeak, Reports::BothPeaks, Reports::Nothing];

/// A fixed cost and products of knobs, in shares of the budget.
#[derive(Debug)]
struct Phase {
    fixed: f64,
    terms: Vec<(Vec<usize>, f64)>,
}

impl Phase {
    /// One that fills the budget at `edge`.
    fn new(random: &mut Rng, edge: &[f64], has_products: bool) -> Self {
        let mut products: Vec<_> = (0..edge.len()).map(|knob| vec![knob]).collect();
        if has_products {
            for product in &mut products[1..] {
                product.extend(random.choice([&[][..], &[0], &[0, 1]]).unwrap());
            }
            match edge.len() {
                1 => products.push(vec![0, 0]),
                _ => products.extend([vec![0, 1], vec![0, 1, 1]]),
            }
        }
        let fixed = 0.03 + 0.37 * random.f64();
        let shares: Vec<_> = products.iter().map(|_| 0.1 + random.f64()).collect();
        let scale = (1.0 - fixed) / shares.iter().sum::<f64>();
        let terms = products.into_iter().zip(shares).map(|(knobs, share)| {
            let factor = scale * share / product(&knobs, edge);
            (knobs, factor)
        });
        let terms = terms.collect();
        Self { fixed, terms }
    }

    fn at(&self, values: &[f64], precision: f64) -> f64 {
        let terms = self.terms.iter();
        let varying = terms.map(|(knobs, factor)| factor * product(knobs, values));
        self.fixed + precision * varying.sum::<f64>()
    }
}

fn product(knobs: &[usize], values: &[f64]) -> f64 {
    knobs.iter().map(|&knob| values[knob]).product()
}

#[derive(Debug)]
pub struct Curve {
    pub shape: Shape,
    pub reports: Reports,
    /// The values of `k0`, `k1` and so on. With `has_switch`, the last is a boolean.
    pub knobs: Vec<Vec<f64>>,
    has_switch: bool,
    /// The objective is the product of the numeric knobs, each plus its offset.
    offsets: Vec<f64>,
    phases: Vec<Phase>,
    block: f64,
    /// What the allocator needs beyond the tensors, and what it keeps when it has room, as shares.
    waste: f64,
    cache: f64,
    /// In place of `phases`, the peak of each point and whether it fitted in `BUDGET`.
    recording: HashMap<Vec<u64>, (u64, bool)>,
}

/// How one search went.
#[derive(Debug)]
pub struct Outcome {
    /// The answer's objective, as a share of the optimum.
    pub share: f64,
    pub trials_to_near: Option<usize>,
    pub trials: usize,
}

impl Curve {
    /// Any 90 seeds in a row give each shape with each kind of report and each number of knobs.
    pub fn generated(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (shape, reports) = (SHAPES[seed as usize % 5], REPORTS[seed as usize % 3]);
        let count = 1 + seed as usize / 15 % 6;
        let has_switch = count > 2 && random.bool();
        let numeric = count - usize::from(has_switch);
        let mut knobs: Vec<_> = (0..numeric)
            .map(|position| values(&mut random, position, numeric))
            .collect();
        let mut somewhere = |values: &Vec<f64>| {
            values[0] + (values[values.len() - 1] - values[0]) * (0.1 + 0.6 * random.f64())
        };
        let edge: Vec<_> = knobs.iter().map(&mut somewhere).collect();
        let has_products = shape == Shape::Quadratic || shape != Shape::Linear && random.bool();
        let phases = (0..1 + usize::from(shape == Shape::TwoPhases))
            .map(|_| Phase::new(&mut random, &edge, has_products))
            .collect();
        let offsets = (0..numeric)
            .map(|_| random.choice([0.0, 0.0, 0.0, 2.0]).unwrap())
            .collect();
        knobs.extend(has_switch.then(|| vec![0.0, 1.0]));
        Self {
            shape,
            reports,
            knobs,
            has_switch,
            offsets,
            phases,
            block: 0.005 + 0.035 * random.f64(),
            waste: FRAGMENTATION * random.f64() * f64::from(u8::from(random.bool())),
            cache: CACHE * random.f64(),
            recording: HashMap::new(),
        }
    }

    /// Dry trials of built-in workloads, with each kind of report.
    pub fn recorded() -> Vec<Self> {
        let tables = [
            include_str!("../../../tests/data/curves/classifier.csv"),
            include_str!("../../../tests/data/curves/paws.csv"),
        ];
        let each_report = |table| REPORTS.map(|reports| Self::read(table, reports));
        tables.into_iter().flat_map(each_report).collect()
    }

    fn read(table: &str, reports: Reports) -> Self {
        let mut recording = HashMap::new();
        let mut knobs = Vec::new();
        for line in table.lines().skip(1) {
            let mut cells =
                Vec::from_iter(line.split(',').map(|cell| cell.parse::<u64>().unwrap()));
            let (fits, peak) = (cells.pop().unwrap() == 1, cells.pop().unwrap());
            knobs.resize(cells.len(), Vec::new());
            for (values, &value) in knobs.iter_mut().zip(&cells) {
                values.extend((!values.contains(&(value as f64))).then_some(value as f64));
            }
            recording.insert(cells, (peak, fits));
        }
        Self {
            shape: Shape::Noisy,
            reports,
            offsets: vec![0.0; knobs.len()],
            knobs,
            has_switch: false,
            phases: Vec::new(),
            block: 0.0,
            waste: 0.0,
            cache: 0.0,
            recording,
        }
    }

    /// The default search of a command. Only a simulated one gives a peak with its OOMs.
    pub fn search(&self, without: Option<Heuristic>) -> Outcome {
        let trials = match self.reports {
            Reports::WholePeak => Cost::Simulated,
            _ => Cost::Costly,
        };
        let options = Options {
            without,
            ..Options::new(Effort::Economical, trials)
        };
        let mut search = Search::new(&self.space(), &[BUDGET], options).unwrap();
        let trial = |config: &Config, budget| Some(self.measure(&self.values(config), budget));
        let log = run(&mut search, 1, trial);
        let optimum = self.optimum();
        let share = |config: &Config| self.objective(&self.values(config)) / optimum;
        let is_near = |(ask, trial): &(Ask, Option<Measurement>)| {
            trial.as_ref().unwrap().oom.is_none() && share(&ask.config) >= NEAR
        };
        Outcome {
            share: share(&search.answer(BUDGET).unwrap().best.unwrap()),
            trials_to_near: log.iter().position(is_near).map(|at| at + 1),
            trials: log.len(),
        }
    }

    fn space(&self) -> Space {
        let offsets = self.offsets.iter().enumerate();
        let factors = Vec::from_iter(offsets.map(|(at, offset)| format!("(k{at} + {offset})")));
        let mut text = format!("maximize = '{}'\n[space]\n", factors.join(" * "));
        for (at, values) in self.knobs.iter().enumerate() {
            let list = match at < self.offsets.len() {
                true => format!("{:?}", Vec::from_iter(values.iter().map(|&v| v as u64))),
                false => "[false, true]".into(),
            };
            text += &format!("k{at} = {list}\n");
        }
        space(&text)
    }

    fn values(&self, config: &Config) -> Vec<f64> {
        Vec::from_iter((0..self.knobs.len()).map(|at| get(config, &format!("k{at}"))))
    }

    pub fn objective(&self, values: &[f64]) -> f64 {
        let factors = values.iter().zip(&self.offsets);
        factors.map(|(value, offset)| value + offset).product()
    }

    /// The bytes of the tensors, and those that the allocator needs for them.
    fn memory(&self, values: &[f64]) -> (u64, u64) {
        let whole = || Vec::from_iter(values.iter().map(|&value| value as u64));
        if self.phases.is_empty() {
            let (peak, fits) = self.recording[&whole()];
            return (peak, if fits { peak } else { peak.max(BUDGET + 1) });
        }
        let is_half = self.has_switch && values[values.len() - 1] == 1.0;
        let precision = if is_half { 0.6 } else { 1.0 };
        let phases = self.phases.iter().map(|phase| phase.at(values, precision));
        let mut live = phases.fold(0.0, f64::max);
        let mut waste = self.waste;
        match self.shape {
            Shape::Stepped => live = (live / self.block).ceil() * self.block,
            Shape::Noisy => {
                let seed = rustc_hash::FxBuildHasher.hash_one(whole());
                waste = FRAGMENTATION * Rng::with_seed(seed).f64();
            }
            _ => {}
        }
        let bytes = |share: f64| (share * BUDGET as f64) as u64;
        (bytes(live), bytes(live * (1.0 + waste)))
    }

    pub fn measure(&self, values: &[f64], budget: u64) -> Measurement {
        let (live, needed) = self.memory(values);
        let mut measurement = self.reports.measure(live, needed, budget);
        let cached = (needed as f64 * (1.0 + self.cache)) as u64;
        if let Some(reserved) = &mut measurement.peak_reserved_bytes {
            *reserved = cached.min(budget);
        }
        measurement
    }

    /// The highest objective that fits, by brute force.
    pub fn optimum(&self) -> f64 {
        let (first, others) = self.knobs.split_first().unwrap();
        let mut best = 0.0;
        for mut number in 0..others.iter().map(Vec::len).product() {
            let mut values = vec![0.0];
            for knob in others {
                values.push(knob[number % knob.len()]);
                number /= knob.len();
            }
            for &value in first {
                values[0] = value;
                if self.objective(&values) > best {
                    match self.memory(&values) {
                        (live, _) if live > BUDGET => break,
                        (_, needed) if needed > BUDGET => {}
                        _ => best = self.objective(&values),
                    }
                }
            }
        }
        best
    }
}

/// Like a batch size, a length, a depth, and then short lists.
fn values(random: &mut Rng, position: usize, knobs: usize) -> Vec<f64> {
    let (step, count) = match (position, knobs) {
        (0, 1) => (1, random.u32(64..=2048)),
        (0, 2) => (1, random.u32(32..=256)),
        (0, _) => (random.choice([1, 8]).unwrap(), random.u32(16..=64)),
        (1, _) => (random.choice([1, 128]).unwrap(), random.u32(8..=32)),
        (2, 3) => (1, random.u32(8..=64)),
        (2, _) => (2, random.u32(4..=12)),
        _ if random.bool() => return (0..random.i32(3..=5)).map(|n| 2f64.powi(n)).collect(),
        _ => (1, random.u32(3..=6)),
    };
    (1..=count).map(|n| f64::from(n * step)).collect()
}

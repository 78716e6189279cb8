//! Chooses the combinations to try. Its predictions only aim: every figure that is shown has run.

use std::collections::BTreeSet;

use super::script::validation_bytes;
use crate::record::{Phase, Recommendation, Remedy};

/// The share of the budget that tensors can be expected to fill.
const FILL: f64 = 0.95;
/// What a further change, and a change of the results, must gain in speed to rank higher.
const COST_OF_A_CHANGE: f64 = 1.02;
const COST_OF_OTHER_RESULTS: f64 = 1.05;

#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub remedies: BTreeSet<Remedy>,
    /// Into how many accumulation splits a batch: 1 without it.
    pub parts: u64,
}

impl Choice {
    pub fn new(remedies: impl IntoIterator<Item = Remedy>, parts: u64) -> Self {
        let accumulation = (parts > 1).then_some(Remedy::Accumulation);
        let remedies = remedies.into_iter().chain(accumulation).collect();
        Self { remedies, parts }
    }

    fn is_within(&self, other: &Self) -> bool {
        self.remedies.is_subset(&other.remedies) && self.parts <= other.parts
    }

    /// Lower is better. `seconds` are for one sample, in any unit.
    pub fn cost(&self, seconds: f64, same_results: bool) -> f64 {
        let of_results = if same_results {
            1.0
        } else {
            COST_OF_OTHER_RESULTS
        };
        seconds * of_results * COST_OF_A_CHANGE.powi(self.remedies.len() as i32)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    /// In bytes: the weights, gradients and optimizer, and what each phase adds to them.
    state: f64,
    training: f64,
    validation: f64,
    /// For one sample, as a multiple of the unchanged command's.
    seconds: f64,
}

impl Figures {
    pub fn of(found: &Recommendation, relative_speed: Option<f64>) -> Option<Self> {
        let (trial, peak) = (&found.measurement, found.measurement.whole_peak()?);
        let state = trial.survey.as_ref().map_or(0, |it| it.state_bytes);
        let validation = validation_bytes(trial).unwrap_or(0);
        let others = trial
            .phases
            .iter()
            .filter(|it| it.name != Phase::Validation);
        let training = others.map(|it| it.peak_tensor_bytes).max();
        let training = training.filter(|_| validation == peak).unwrap_or(peak);
        let beyond_state = |bytes: u64| bytes.saturating_sub(state).max(1) as f64;
        Some(Self {
            state: state.max(1) as f64,
            training: beyond_state(training),
            validation: beyond_state(validation),
            seconds: 1.0 / relative_speed.unwrap_or(1.0),
        })
    }

    fn peak(&self) -> f64 {
        self.state + self.training.max(self.validation)
    }

    /// With the change that led from `before` to `after`.
    fn changed(self, before: &Self, after: &Self) -> Self {
        Self {
            state: self.state * after.state / before.state,
            training: self.training * after.training / before.training,
            validation: self.validation * after.validation / before.validation,
            seconds: self.seconds * after.seconds / before.seconds,
        }
    }

    /// The fewest parts that should be enough by themselves, or else the most.
    pub fn parts_to_fit(&self, ways_to_split: &[u64], budget_bytes: u64) -> u64 {
        let fits = |parts: &&u64| {
            self.state + self.training / **parts as f64 <= budget_bytes as f64 * FILL
        };
        let enough = ways_to_split.iter().find(fits);
        enough.or(ways_to_split.last()).copied().unwrap_or(1)
    }
}

/// What is known of a choice.
pub struct Known {
    pub choice: Choice,
    /// `None` if it gave no whole peak.
    pub figures: Option<Figures>,
    pub has_failed: bool,
    pub fits: bool,
    pub same_results: bool,
}

pub struct Plan<'a> {
    pub unchanged: Figures,
    pub known: Vec<Known>,
    pub ways_to_split: &'a [u64],
    pub budget_bytes: u64,
    /// Whether only the remedies that keep the training's results may be used.
    pub keeps_results: bool,
}

impl Plan<'_> {
    fn allowed(&self) -> impl Iterator<Item = (&Known, Figures)> {
        let allowed = (self.known.iter()).filter(|it| it.same_results || !self.keeps_results);
        allowed.filter_map(|it| Some((it, it.figures?)))
    }

    fn alone(&self, remedy: Remedy) -> Option<(&Known, Figures)> {
        self.allowed()
            .find(|(it, _)| it.choice.remedies.iter().eq([&remedy]))
    }

    fn is_new(&self, choice: &Choice) -> bool {
        self.known.iter().all(|it| match (it.has_failed, it.fits) {
            (true, _) => !it.choice.is_within(choice),
            (false, true) => it.choice != *choice,
            (false, false) => !choice.is_within(&it.choice),
        })
    }

    /// Every combination of the remedies that worked alone.
    fn choices(&self) -> Vec<Choice> {
        let mut sets = vec![Vec::new()];
        for remedy in super::remedies::ALL {
            let is_apart = [Remedy::Accumulation, Remedy::ExpandableSegments].contains(&remedy);
            if !is_apart && self.alone(remedy).is_some() {
                let with_it = sets.iter().map(|set| [&set[..], &[remedy]].concat());
                sets.extend(Vec::from_iter(with_it));
            }
        }
        sets.retain(|it| {
            !it.contains(&Remedy::Optimizer8bit) || !it.contains(&Remedy::FusedOptimizer)
        });
        let splits = self
            .alone(Remedy::Accumulation)
            .map_or(&[][..], |_| self.ways_to_split);
        let with_parts = |&parts| sets.iter().map(move |set| Choice::new(set.clone(), parts));
        let choices = [1].iter().chain(splits).flat_map(with_parts);
        choices
            .filter(|it| !it.remedies.is_empty() && self.is_new(it))
            .collect()
    }

    /// From the nearest choice that has run, by what each remedy that differs did alone.
    fn predict(&self, choice: &Choice) -> Figures {
        let distance = |other: &Choice| {
            let differing = other
                .remedies
                .symmetric_difference(&choice.remedies)
                .count();
            (differing, other.parts.abs_diff(choice.parts))
        };
        let none = Choice::new([], 1);
        let ran = self.allowed().map(|(it, figures)| (&it.choice, figures));
        let nearest = ran.min_by_key(|(other, _)| distance(other));
        let (nearest, mut figures) = nearest.unwrap_or((&none, self.unchanged));
        for remedy in nearest.remedies.symmetric_difference(&choice.remedies) {
            figures = match self
                .alone(*remedy)
                .filter(|_| *remedy != Remedy::Accumulation)
            {
                Some((_, it)) if choice.remedies.contains(remedy) => {
                    figures.changed(&self.unchanged, &it)
                }
                Some((_, it)) => figures.changed(&it, &self.unchanged),
                None => figures,
            };
        }
        if let Some((split, alone)) = self.alone(Remedy::Accumulation) {
            let slowdown = (alone.seconds - 1.0).max(0.0) / (split.choice.parts - 1) as f64;
            let seconds = |parts: u64| 1.0 + slowdown * (parts - 1) as f64;
            figures.training *= nearest.parts as f64 / choice.parts as f64;
            figures.seconds *= seconds(choice.parts) / seconds(nearest.parts);
        }
        figures
    }

    /// Of those that fit, with its cost.
    fn best(&self) -> Option<(f64, &Choice)> {
        let fitting = self.allowed().filter(|(it, _)| it.fits);
        let priced = fitting
            .map(|(it, figures)| (it.choice.cost(figures.seconds, it.same_results), &it.choice));
        priced.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn cost_to_beat(&self) -> f64 {
        self.best().map_or(f64::INFINITY, |it| it.0) / COST_OF_A_CHANGE
    }

    pub fn has_a_fit(&self) -> bool {
        self.cost_to_beat().is_finite()
    }

    /// The fastest that should fit, if that should beat the best so far.
    pub fn fastest(&self) -> Option<Choice> {
        self.cheapest(self.priced(self.lowest_miss() * FILL))
    }

    /// The best so far without a remedy that it took only for a margin, and may do without.
    pub fn simpler(&self) -> Option<Choice> {
        let (cost, best) = self.best()?;
        let priced = self.priced(self.lowest_miss().min(self.budget_bytes as f64 * FILL));
        let fewer = priced.filter(|(own, it)| *own < cost && it.parts == best.parts);
        let fewer = fewer.filter(|(_, it)| it.is_within(best));
        Some(fewer.min_by(|a, b| a.0.total_cmp(&b.0))?.1)
    }

    /// A miss below the budget shows how much the allocator loses on this script.
    fn lowest_miss(&self) -> f64 {
        let missed = self.allowed().filter(|(it, _)| !it.fits);
        (missed.map(|it| it.1.peak())).fold(self.budget_bytes as f64, f64::min)
    }

    /// The new choices whose tensors should stay under `room`, with their costs.
    fn priced(&self, room: f64) -> impl Iterator<Item = (f64, Choice)> {
        self.choices().into_iter().filter_map(move |choice| {
            let is_exact = |it: &Remedy| self.alone(*it).is_some_and(|it| it.0.same_results);
            let figures = self.predict(&choice);
            let cost = choice.cost(figures.seconds, choice.remedies.iter().all(is_exact));
            (figures.peak() < room).then_some((cost, choice))
        })
    }

    fn cheapest(&self, priced: impl Iterator<Item = (f64, Choice)>) -> Option<Choice> {
        let (cost, choice) = priced.min_by(|a, b| a.0.total_cmp(&b.0))?;
        (cost < self.cost_to_beat()).then_some(choice)
    }

    /// All that can be done at once. Mixed precision is tried both ways, since its copies of the
    /// weights may outweigh a small batch's activations.
    pub fn utmost(&self) -> Option<Choice> {
        let strength = |it: &Choice| {
            let is_8bit = it.remedies.contains(&Remedy::Optimizer8bit);
            (it.parts, it.remedies.len(), is_8bit)
        };
        let strongest = self.choices().into_iter().max_by_key(strength);
        let strongest = strongest.filter(|it| {
            let ran = self.allowed().map(|(known, _)| strength(&known.choice));
            ran.max().is_none_or(|most| most < strength(it))
        });
        strongest.or_else(|| {
            let mut lighter = self
                .allowed()
                .map(|it| &it.0.choice)
                .max_by_key(|it| strength(it))?
                .clone();
            lighter.remedies.remove(&Remedy::MixedPrecision);
            let is_known = self.known.iter().any(|it| it.choice == lighter);
            (!is_known && !lighter.remedies.is_empty()).then_some(lighter)
        })
    }

    /// The best of those whose tensors fit although they did not, with expandable segments.
    pub fn with_less_slack(&self) -> Option<Choice> {
        let is_close = |(it, figures): &(&Known, Figures)| {
            !it.fits && figures.peak() < self.budget_bytes as f64
        };
        let priced = self.allowed().filter(is_close).map(|(it, figures)| {
            let mut choice = it.choice.clone();
            choice.remedies.insert(Remedy::ExpandableSegments);
            (choice.cost(figures.seconds, it.same_results), choice)
        });
        self.cheapest(priced.filter(|(_, choice)| self.is_new(choice)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Remedy::*;

    fn figures(training: f64, seconds: f64) -> Figures {
        let (state, validation) = (400.0, 1.0);
        Figures {
            state,
            training,
            validation,
            seconds,
        }
    }

    fn ran(remedies: &[Remedy], parts: u64, training: f64, seconds: f64) -> Known {
        Known {
            choice: Choice::new(remedies.to_vec(), parts),
            figures: Some(figures(training, seconds)),
            has_failed: false,
            fits: training <= 550.0,
            same_results: !remedies.contains(&MixedPrecision),
        }
    }

    fn plan(budget_bytes: u64) -> Plan<'static> {
        Plan {
            unchanged: figures(4000.0, 1.0),
            known: vec![
                ran(&[], 8, 500.0, 1.35),
                ran(&[Checkpointing], 1, 1000.0, 1.3),
                ran(&[MixedPrecision], 1, 2000.0, 0.5),
            ],
            ways_to_split: &[2, 4, 8],
            budget_bytes,
            keeps_results: false,
        }
    }

    #[test]
    fn the_fastest_that_should_fit_is_next_until_nothing_should_beat_the_best() {
        let mut plan = plan(1000);
        assert_eq!(plan.fastest(), Some(Choice::new([MixedPrecision], 4)));
        plan.known.push(ran(&[MixedPrecision], 4, 500.0, 0.57));
        assert_eq!(plan.fastest(), None);
    }

    #[test]
    fn a_miss_corrects_the_aim_and_may_be_worth_expandable_segments() {
        let mut plan = plan(1000);
        plan.known.push(ran(&[MixedPrecision], 4, 590.0, 0.57));
        assert_eq!(
            plan.fastest(),
            Some(Choice::new([Checkpointing, MixedPrecision], 1))
        );
        let expandable = Choice::new([MixedPrecision, ExpandableSegments], 4);
        assert_eq!(plan.with_less_slack(), Some(expandable));
    }

    #[test]
    fn a_remedy_that_only_adds_a_margin_is_tried_without() {
        let mut plan = plan(1000);
        plan.known.extend([
            ran(&[FusedOptimizer], 1, 3600.0, 1.0),
            ran(&[MixedPrecision], 2, 1080.0, 0.52),
            ran(&[MixedPrecision, FusedOptimizer], 4, 490.0, 0.57),
        ]);
        assert_eq!(plan.simpler(), Some(Choice::new([MixedPrecision], 4)));
        plan.known.push(ran(&[MixedPrecision], 4, 560.0, 0.57));
        assert_eq!(plan.simpler(), None);
    }

    #[test]
    fn where_nothing_should_fit_everything_is_tried_with_and_without_half_precision() {
        let mut plan = plan(300);
        plan.known[0].fits = false;
        assert_eq!(plan.fastest(), None);
        for remedies in [&[Checkpointing, MixedPrecision][..], &[Checkpointing]] {
            assert_eq!(plan.utmost(), Some(Choice::new(remedies.to_vec(), 8)));
            plan.known.push(ran(remedies, 8, 600.0, 2.0));
        }
        assert_eq!(plan.utmost(), None);
    }
}

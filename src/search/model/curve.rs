//! Peak memory within one class: the larger of a few phases, each a sum of non-negative terms.

use super::nnls::LeastSquares;

/// How much a term's cost counts against squared relative error. It is small enough to matter
/// only where the samples leave a choice.
const PENALTY: f64 = 1e-8;
/// A relative error above this is worth trying to explain with a second phase.
const GOOD_FIT: f64 = 0.002;
/// A second phase must divide the error by this much.
const SECOND_PHASE_GAIN: f64 = 4.0;
const ALTERNATIONS: usize = 3;
/// The cost of a term of each degree. Simple terms are likelier, and squares least likely.
const TERM_COSTS: [f64; 4] = [0.5, 1.0, 1.0, 2.0];
const SQUARE_COST: f64 = 10.0;
/// The most knobs for which there are products of three, and of two.
const KNOBS_FOR_TRIPLES: usize = 6;
const KNOBS_FOR_PAIRS: usize = 12;

#[derive(Clone)]
pub(super) struct Sample {
    /// The amount of each ordered knob.
    pub amounts: Vec<f64>,
    pub peak: f64,
    pub weight: f64,
}

/// A product of amounts, as their indices. A repeat is a square, and none is the constant.
#[derive(Clone, Debug)]
pub(super) struct Term(Vec<usize>);

impl Term {
    /// All products of up to three amounts, or fewer when there are many knobs.
    pub fn all(knobs: usize) -> Vec<Term> {
        let degree =
            1 + usize::from(knobs <= KNOBS_FOR_PAIRS) + usize::from(knobs <= KNOBS_FOR_TRIPLES);
        let mut terms = vec![Term(Vec::new())];
        let mut next = 0;
        while let Some(Term(factors)) = terms
            .get(next)
            .filter(|term| term.0.len() < degree)
            .cloned()
        {
            let allowed = (factors.last().copied().unwrap_or(0)..knobs)
                .filter(|&knob| factors != [knob, knob]);
            terms.extend(allowed.map(|knob| Term([&factors[..], &[knob]].concat())));
            next += 1;
        }
        terms
    }

    pub fn degree(&self) -> usize {
        self.0.len()
    }

    pub fn at(&self, amounts: &[f64]) -> f64 {
        self.0.iter().map(|&knob| amounts[knob]).product()
    }

    fn cost(&self) -> f64 {
        let square = self.0.array_windows().any(|[a, b]| a == b);
        TERM_COSTS[self.0.len()] * if square { SQUARE_COST } else { 1.0 }
    }
}

#[derive(Clone, Debug)]
struct Regime(Vec<(Term, f64)>);

impl Regime {
    fn at(&self, amounts: &[f64]) -> f64 {
        self.0
            .iter()
            .map(|(term, factor)| factor * term.at(amounts))
            .sum()
    }

    fn fit(terms: &[Term], samples: &[&Sample]) -> Option<Self> {
        // A column is scaled so that its coefficient is the most that it adds to any peak, as a share.
        let (mut scales, mut columns, mut penalties) = (Vec::new(), Vec::new(), Vec::new());
        for term in terms {
            let share = |sample: &&Sample| term.at(&sample.amounts) / sample.peak;
            let mut column = Vec::from_iter(samples.iter().map(share));
            let scale = column.iter().copied().fold(0.0, f64::max);
            if scale > 0.0 {
                for (share, sample) in column.iter_mut().zip(samples) {
                    *share *= sample.weight / scale;
                }
                scales.push((term, scale));
                columns.push(column);
                penalties.push(PENALTY * term.cost());
            }
        }
        let weights = Vec::from_iter(samples.iter().map(|sample| sample.weight));
        let shares = LeastSquares::new(columns, &weights, penalties).minimize()?;
        let used = scales
            .into_iter()
            .zip(shares)
            .filter(|&(_, share)| share > 0.0);
        let factors = used.map(|((term, scale), share)| (term.clone(), share / scale));
        Some(Self(factors.collect()))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Curve(Vec<Regime>);

impl Curve {
    /// One phase, from its terms and their factors.
    pub fn of(terms: Vec<(Term, f64)>) -> Self {
        Self(vec![Regime(terms)])
    }

    pub fn at(&self, amounts: &[f64]) -> f64 {
        self.0
            .iter()
            .map(|phase| phase.at(amounts))
            .fold(1.0, f64::max)
    }

    /// The weighted root-mean-square relative error.
    pub fn error(&self, samples: &[Sample]) -> f64 {
        let squared = |sample: &Sample| {
            (sample.weight * (self.at(&sample.amounts) / sample.peak - 1.0)).powi(2)
        };
        let total_weight: f64 = samples.iter().map(|sample| sample.weight.powi(2)).sum();
        (samples.iter().map(squared).sum::<f64>() / total_weight).sqrt()
    }

    pub fn fit_one_phase(terms: &[Term], samples: &[Sample]) -> Option<Self> {
        Some(Self(vec![Regime::fit(
            terms,
            &samples.iter().collect::<Vec<_>>(),
        )?]))
    }

    pub fn fit(terms: &[Term], samples: &[Sample]) -> Option<Self> {
        let single = Self::fit_one_phase(terms, samples)?;
        let error = single.error(samples);
        if error < GOOD_FIT {
            return Some(single);
        }
        // Each knob in turn guesses which samples belong to the other phase.
        let doubles = (0..samples[0].amounts.len())
            .filter_map(|knob| Self::fit_two_phases(terms, samples, knob));
        let best = doubles
            .map(|curve| (curve.error(samples), curve))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        Some(
            best.filter(|(double_error, _)| *double_error < error / SECOND_PHASE_GAIN)
                .map_or(single, |(_, curve)| curve),
        )
    }

    /// Alternates between fitting each phase and giving it the samples where it is the larger.
    fn fit_two_phases(terms: &[Term], samples: &[Sample], knob: usize) -> Option<Self> {
        let mut sorted: Vec<_> = samples.iter().collect();
        sorted.sort_by(|a, b| (a.amounts[knob] / a.peak).total_cmp(&(b.amounts[knob] / b.peak)));
        let mut upper = sorted.split_off(samples.len() / 2);
        let mut lower = sorted;
        let mut curve = None;
        for _ in 0..ALTERNATIONS {
            if lower.is_empty() || upper.is_empty() {
                break;
            }
            let (first, second) = (Regime::fit(terms, &lower)?, Regime::fit(terms, &upper)?);
            (lower, upper) = samples
                .iter()
                .partition(|sample| first.at(&sample.amounts) > second.at(&sample.amounts));
            curve = Some(Self(vec![first, second]));
        }
        curve
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(peak: impl Fn(f64, f64) -> f64) -> Curve {
        let mut random = fastrand::Rng::with_seed(4);
        let mut sample = |_| {
            let amounts = vec![1.0 + 99.0 * random.f64(), 1.0 + 99.0 * random.f64()];
            Sample {
                peak: peak(amounts[0], amounts[1]),
                amounts,
                weight: 1.0,
            }
        };
        Curve::fit(&Term::all(2), &(0..24).map(&mut sample).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn products_and_squares_extrapolate() {
        let peak = |batch: f64, side: f64| 5e4 + 70.0 * batch + 3.0 * batch * side * side;
        assert!((fitted(peak).at(&[900.0, 400.0]) / peak(900.0, 400.0) - 1.0).abs() < 1e-3);
    }

    #[test]
    fn the_larger_of_two_phases_is_recovered() {
        let peak =
            |train: f64, validation: f64| (900.0 + 80.0 * train).max(400.0 + 90.0 * validation);
        for [a, b] in [[200.0, 10.0], [10.0, 200.0], [200.0, 200.0]] {
            assert!((fitted(peak).at(&[a, b]) / peak(a, b) - 1.0).abs() < 1e-2);
        }
    }
}

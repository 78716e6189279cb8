//! What one trial says of other budgets. Searches, checks and cards all go by this.

use super::{Measurement, OomKind};

/// Fragmentation can make a larger budget fail, or a smaller one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inference {
    /// Allows for that. It is for trials that cost next to nothing.
    Strict,
    /// Takes more memory never to hurt.
    Monotone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    /// The configuration, and every larger one, fails in any smaller budget.
    pub needs_bytes: u64,
    /// It fits this budget and every larger one.
    pub fits_from_bytes: Option<u64>,
}

impl Reach {
    /// Of a trial that fitted or ran out, in a budget of `tried`.
    pub fn of(trial: &Measurement, tried: u64, inference: Inference) -> Self {
        let (live, more) = (trial.peak_tensor_bytes, tried.saturating_add(1));
        let needs_bytes = match (trial.oom, live.filter(|_| trial.ran_past_oom)) {
            (None, _) if trial.depends_on_the_cap() || trial.went_by_budget => 0,
            (None, _) => live.unwrap_or(0).min(tried),
            (Some(oom), _) if oom.kind == OomKind::Host => u64::MAX,
            // Below the budget this was fragmentation, which another trial may escape.
            (Some(_), Some(whole)) if inference == Inference::Strict => whole,
            (Some(_), Some(whole)) => whole.max(more),
            (Some(_), None) => more,
        };
        let presumed = (inference == Inference::Monotone).then(|| least_alike(trial, tried));
        Self {
            needs_bytes,
            fits_from_bytes: (trial.fits_from_bytes.or(presumed)).filter(|_| trial.oom.is_none()),
        }
    }

    /// `None` where only another trial can tell.
    pub fn fits(self, budget_bytes: u64) -> Option<bool> {
        if budget_bytes < self.needs_bytes {
            return Some(false);
        }
        (budget_bytes >= self.fits_from_bytes?).then_some(true)
    }
}

/// The least budget in which a trial that fitted in `tried` would have done just the same.
fn least_alike(trial: &Measurement, tried: u64) -> u64 {
    let held = match (trial.peak_reserved_bytes, trial.peak_with_workspaces_bytes) {
        _ if trial.went_by_budget => None,
        // In less, it would be close enough to be run again with cuDNN's plans.
        (_, None) if trial.rehearsed && !trial.depends_on_the_cap() => trial.ample_bytes(),
        (reserved, with_workspaces) => reserved.max(with_workspaces),
    };
    held.unwrap_or(tried).min(tried)
}

#[cfg(test)]
mod tests {
    use super::Inference::{Monotone, Strict};
    use super::*;
    use crate::record::TrialResult;

    /// Of a trial in a budget of 100, at budgets of 29, 30, 40, 82, 99 and 101.
    fn verdicts(trial: &Measurement, inference: Inference) -> String {
        let reach = Reach::of(trial, 100, inference);
        let letter = |budget| match reach.fits(budget) {
            Some(true) => 'y',
            Some(false) => 'n',
            None => '?',
        };
        String::from_iter([29, 30, 40, 82, 99, 101].map(letter))
    }

    fn fit() -> Measurement {
        Measurement {
            peak_tensor_bytes: Some(30),
            peak_reserved_bytes: Some(40),
            ..Measurement::default()
        }
    }

    fn oom(kind: OomKind) -> Measurement {
        TrialResult::of(fit()).into_oom(kind).measurement
    }

    #[test]
    fn a_fit_holds_down_to_what_it_reserved_and_fails_below_its_tensors() {
        assert_eq!(verdicts(&fit(), Monotone), "n?yyyy");
        assert_eq!(verdicts(&fit(), Strict), "n?????");
        assert_eq!(verdicts(&Measurement::default(), Monotone), "?????y");
    }

    #[test]
    fn replay_is_believed_by_both() {
        let mut trial = fit();
        trial.fits_from_bytes = Some(30);
        assert_eq!(verdicts(&trial, Strict), "nyyyyy");
        assert_eq!(verdicts(&trial, Monotone), "nyyyyy");
    }

    #[test]
    fn a_rehearsal_without_cudnns_plans_holds_only_where_it_would_skip_them_too() {
        let mut trial = fit();
        trial.rehearsed = true;
        assert_eq!(verdicts(&trial, Monotone), "n??yyy");
        trial.peak_with_workspaces_bytes = Some(90);
        assert_eq!(verdicts(&trial, Monotone), "n???yy");
    }

    #[test]
    fn a_run_that_minded_its_budget_speaks_for_no_smaller_one() {
        let mut trial = fit();
        trial.went_by_budget = true;
        assert_eq!(verdicts(&trial, Monotone), "?????y");
    }

    #[test]
    fn an_oom_rules_out_less_unless_it_was_fragmentation() {
        let mut trial = oom(OomKind::Device);
        assert_eq!(verdicts(&trial, Strict), "nnnnn?");
        (trial.ran_past_oom, trial.fits_from_bytes) = (true, Some(101));
        assert_eq!(verdicts(&trial, Monotone), "nnnnn?");
        assert_eq!(verdicts(&trial, Strict), "n?????");
    }

    #[test]
    fn no_card_makes_up_for_host_ram() {
        assert_eq!(verdicts(&oom(OomKind::Host), Strict), "nnnnnn");
    }

    #[test]
    fn a_real_cards_peak_rules_out_no_smaller_budget() {
        let mut trial = fit();
        trial.outside_allocator_bytes = Some(5);
        assert_eq!(verdicts(&trial, Monotone), "??yyyy");
    }
}

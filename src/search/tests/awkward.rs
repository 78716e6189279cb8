//! Spaces and programs that a model of growing memory does not suit.

use super::*;

const BUDGET: u64 = 1_035 * MIB;

/// The default search of a command whose peak is `peak` MiB, or that crashes on `None`.
fn search(
    body: &str,
    budgets: &[u64],
    reports: Reports,
    peak: impl Fn(&Config) -> Option<f64>,
) -> (Vec<Config>, usize) {
    let options = Options::new(Effort::Economical, Cost::Costly);
    let new = || Search::new(&space(body), budgets, options).unwrap();
    let mut search = new();
    let log = run(&mut search, 1, |config, budget| {
        peak(config).map(|peak| reports.measure(mib(peak), mib(peak), budget))
    });
    let mut rerun = new();
    replay(&mut rerun, &log);
    assert!(log.len() >= 100 || rerun.ask().unwrap().is_none());
    let best = |&budget: &u64| search.answer(budget).unwrap().best.unwrap();
    (budgets.iter().map(best).collect(), log.len())
}

#[test]
fn a_long_range_of_any_memory_ends_soon_at_the_best_value() {
    type Memory = fn(f64) -> f64;
    let curves: [(Memory, f64); 3] = [
        (|b| 10.0 * b, 103.0),
        (|b| 9_000.0 / b, 512.0),
        (|b| 9_000.0 / b + 5.0 * b, 197.0),
    ];
    let body = "[space]\nb = { min = 1, max = 512, memory = 'any' }";
    for reports in [Reports::Peak, Reports::WholePeak, Reports::Nothing] {
        for (curve, expected) in curves {
            let peak = |config: &Config| Some(curve(get(config, "b")));
            let (best, trials) = search(body, &[BUDGET], reports, peak);
            assert_eq!(get(&best[0], "b"), expected, "{reports:?}");
            assert!(trials <= 25, "{reports:?} took {trials} for {expected}");
        }
    }
}

#[test]
fn a_knob_of_any_memory_that_the_objective_ignores_is_set_to_help() {
    let body = "maximize = 'b'\n[space]\nb = { min = 1, max = 512 }\n\
                segments = { min = 1, max = 64, memory = 'any' }";
    let peak = |config: &Config| {
        let segments = get(config, "segments");
        Some(100.0 + get(config, "b") * (segments + 100.0 / segments))
    };
    let (best, trials) = search(body, &[BUDGET], Reports::Peak, peak);
    assert!(
        get(&best[0], "b") >= 45.0 && trials <= 60,
        "{best:?} after {trials}"
    );
}

#[test]
fn crashes_above_some_size_leave_every_budget_its_best() {
    let budgets = [305.0, 700.0, 1_000.0, 2_200.0, 7_500.0].map(mib);
    for reports in [Reports::Peak, Reports::Nothing] {
        let peak = |config: &Config| Some(10.0 * get(config, "b")).filter(|&peak| peak <= 500.0);
        let (best, _) = search(
            "[space]\nb = { min = 1, max = 512 }",
            &budgets,
            reports,
            peak,
        );
        let batches = Vec::from_iter(best.iter().map(|config| get(config, "b")));
        assert_eq!(batches, [30.0, 50.0, 50.0, 50.0, 50.0], "{reports:?}");
    }
}

#[test]
fn crashes_above_some_length_do_not_hold_back_the_batch() {
    let body = "maximize = 'b * length'\n[space]\nb = { min = 1, max = 256 }\n\
                length = { min = 128, max = 4096, step = 128 }";
    let peak = |config: &Config| {
        let [b, length] = ["b", "length"].map(|knob| get(config, knob));
        (length <= 512.0).then_some(100.0 + 5.0 * b + b * length / 50.0)
    };
    let (best, _) = search(body, &[BUDGET], Reports::Peak, peak);
    assert_eq!(
        ["b", "length"].map(|knob| get(&best[0], knob)),
        [61.0, 512.0]
    );
}

#[test]
fn thirty_two_knobs_end_at_the_optimum() {
    let names = Vec::from_iter((0..32).map(|at| format!("k{at}")));
    // A step of the first eight knobs costs 10 MiB, of the next eight 20, and so on.
    let peak = |config: &Config| {
        let costs = names.iter().enumerate();
        let cost = |(at, name): (usize, &String)| (at / 8 + 1) as f64 * 10.0 * get(config, name);
        Some(costs.map(cost).sum::<f64>() + 100.0)
    };
    let knob = |name: &String| format!("{name} = {{ min = 1, max = 8 }}\n");
    let knobs = String::from_iter(names.iter().map(knob));
    let body = format!("maximize = '{}'\n[space]\n{knobs}", names.join(" + "));
    let (best, trials) = search(&body, &[mib(2_585.0)], Reports::WholePeak, peak);
    let sum: f64 = names.iter().map(|name| get(&best[0], name)).sum();
    assert!(sum == 144.0 && trials < 200, "{sum} after {trials}");
}

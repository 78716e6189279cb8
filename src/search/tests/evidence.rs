//! What each kind of outcome does and does not prove.

use super::*;
use crate::record::HostMemory;

const BUDGET: u64 = 1_005 * MIB;

fn one_knob(options: Options) -> Search {
    Search::new(
        &space("[space]\nbatch = { min = 1, max = 4096 }"),
        &[BUDGET],
        options,
    )
    .unwrap()
}

fn batch(size: i64) -> Config {
    Config(
        [("batch".to_owned(), crate::space::Value::Int(size))]
            .into_iter()
            .collect(),
    )
}

/// Ten MiB for each sample, so a batch of 100 is the largest within `BUDGET`.
fn linear(config: &Config, budget: u64) -> Option<Measurement> {
    let peak = mib(10.0 * get(config, "batch"));
    Some(Reports::Peak.measure(peak, peak, budget))
}

fn outcome(search: &mut Search) -> (Option<Config>, Stop) {
    let answer = search.answer(BUDGET).unwrap();
    (answer.best, answer.stop)
}

#[test]
fn a_crash_rules_out_nothing_above_it() {
    for crashing in [1..=1, 1..=3, 2..=9, 90..=99] {
        let mut search = one_knob(options(Effort::Economical));
        run(&mut search, 1, |config, budget| {
            linear(config, budget).filter(|_| !crashing.contains(&config.count("batch")))
        });
        assert_eq!(
            outcome(&mut search),
            (Some(batch(100)), Stop::Proven),
            "{crashing:?}"
        );
    }
}

#[test]
fn a_crash_that_hides_something_better_leaves_the_answer_unproven() {
    for (crashing, best) in [
        (100..=100, Some(99)),
        (41..=4096, Some(40)),
        (1..=4096, None),
    ] {
        let mut search = one_knob(options(Effort::Prove));
        let log = run(&mut search, 1, |config, budget| {
            linear(config, budget).filter(|_| !crashing.contains(&config.count("batch")))
        });
        assert_eq!(
            outcome(&mut search),
            (best.map(batch), Stop::FailedTrials),
            "{crashing:?}"
        );
        assert!(log.len() <= 25, "{crashing:?} took {} trials", log.len());
    }
}

#[test]
fn an_ambiguous_oom_counts_once_a_smaller_point_passes() {
    let mut search = one_knob(options(Effort::Prove));
    search.tell(&batch(2), BUDGET, Outcome::AmbiguousOom);
    assert!(!search.answer(BUDGET).unwrap().proven);
    assert_eq!(run(&mut search, 1, linear).len(), 1);
    assert_eq!(outcome(&mut search), (Some(batch(1)), Stop::Proven));

    let mut search = one_knob(options(Effort::Prove));
    while let Some(ask) = search.ask().unwrap() {
        search.tell(&ask.config, BUDGET, Outcome::AmbiguousOom);
    }
    assert_eq!(outcome(&mut search), (None, Stop::FailedTrials));
}

#[test]
fn fragmentation_rules_out_only_its_own_point() {
    let mut search = one_knob(options(Effort::Prove));
    run(&mut search, 1, |config, budget| {
        let (size, live) = (config.count("batch"), mib(10.0 * get(config, "batch")));
        let fragments = size >= 90 && size != 97;
        Some(Reports::WholePeak.measure(live, if fragments { 2 * live } else { live }, budget))
    });
    assert_eq!(outcome(&mut search), (Some(batch(97)), Stop::Proven));
}

#[test]
fn a_host_oom_rules_out_larger_points_at_every_budget() {
    let mut search = one_knob(options(Effort::Prove));
    let host = Measurement {
        oom: Some(oom(OomKind::Host)),
        ran_past_oom: true,
        peak_tensor_bytes: Some(MIB),
        ..Measurement::default()
    };
    search.tell(&batch(31), BUDGET / 2, Outcome::Measured(&host));
    let log = run(&mut search, 1, linear);
    assert!(log.iter().all(|(ask, _)| ask.config.count("batch") < 31));
    let answer = search.answer(BUDGET).unwrap();
    assert_eq!((answer.best, answer.proven), (Some(batch(30)), true));
    assert_eq!(
        answer.next_up[0].barrier,
        Barrier::RuledOutBy(Ask {
            config: batch(31),
            budget_bytes: BUDGET / 2
        })
    );
}

#[test]
fn a_pass_at_another_budget_is_not_a_recommendation() {
    let mut search = one_knob(options(Effort::Prove));
    for (size, budget) in [(100, BUDGET - 1), (101, 2 * BUDGET), (9_999, BUDGET)] {
        search.tell(
            &batch(size),
            budget,
            Outcome::Measured(&linear(&batch(size), budget).unwrap()),
        );
    }
    assert_eq!(search.answer(BUDGET).unwrap().best, None);
    assert_eq!(run(&mut search, 1, linear).len(), 1);
    assert_eq!(outcome(&mut search), (Some(batch(100)), Stop::Proven));
}

#[test]
fn a_later_record_of_a_trial_replaces_the_earlier() {
    let mut search = one_knob(options(Effort::Prove));
    run(&mut search, 1, linear);
    search.tell(
        &batch(100),
        BUDGET,
        Outcome::Measured(&linear(&batch(101), BUDGET).unwrap()),
    );
    run(&mut search, 1, linear);
    assert_eq!(outcome(&mut search), (Some(batch(99)), Stop::Proven));
}

#[test]
fn a_winner_is_confirmed_in_one_trial_or_stepped_down_from() {
    let mut dry = one_knob(options(Effort::Prove));
    run(&mut dry, 1, linear);
    for (workspace, best, most_trials) in [(0.0, 100, 1), (30.0, 97, 5), (400.0, 60, 10)] {
        let mut search = one_knob(options(Effort::Economical));
        search.guide(&dry);
        search.start_from(BUDGET, &batch(100));
        let log = run(&mut search, 2, |config, budget| {
            let peak = mib(workspace + 10.0 * get(config, "batch"));
            Some(Reports::Peak.measure(peak, peak, budget))
        });
        assert_eq!(log[0].0.config, batch(100));
        assert_eq!(outcome(&mut search), (Some(batch(best)), Stop::Proven));
        assert!(log.len() <= most_trials, "{} trials for {best}", log.len());
    }
}

#[test]
fn the_trial_limit_is_kept_and_named() {
    let mut search = one_knob(Options {
        max_trials: Some(2),
        ..options(Effort::Prove)
    });
    assert_eq!(run(&mut search, 4, linear).len(), 2);
    let (best, stop) = outcome(&mut search);
    assert_eq!((best.is_some(), stop), (true, Stop::TrialLimit));
}

#[test]
fn the_answer_says_what_stops_each_knob() {
    let space = space(
        "require = 'b <= 3'\nmaximize = ['batch', 'b', 'c']\n[space]\nbatch = [50, 100, 200]\nb = [3, 4]\nc = [1, 2]\nd = [1, 2]",
    );
    let mut search = Search::new(
        &space,
        &[BUDGET],
        Options {
            neighbours: true,
            ..options(Effort::Prove)
        },
    )
    .unwrap();
    run(&mut search, 1, linear);
    let obstacles: Vec<_> = search
        .answer(BUDGET)
        .unwrap()
        .next_up
        .into_iter()
        .map(|next| next.barrier)
        .collect();
    std::assert_matches!(&obstacles[0], Barrier::OutOfMemory(ask) if ask.config.count("batch") == 200);
    assert_eq!(
        obstacles[1..],
        [
            Barrier::Excluded("`b <= 3` is required".into()),
            Barrier::EndOfRange,
            Barrier::NoGain
        ]
    );
}

#[test]
fn when_nothing_fits_the_answer_names_the_lightest_configuration() {
    let space = space("[space]\nbatch = { min = 300, max = 900 }\nfp16 = [false, true]");
    let mut search = Search::new(&space, &[BUDGET], options(Effort::Prove)).unwrap();
    let log = run(&mut search, 1, |config, budget| {
        let peak = mib(10.0 * get(config, "batch") / (1.0 + get(config, "fp16")));
        Some(Reports::WholePeak.measure(peak, peak, budget))
    });
    let answer = search.answer(BUDGET).unwrap();
    let smallest = answer.smallest.unwrap().config;
    assert_eq!((answer.best, answer.proven, log.len()), (None, true, 2));
    assert_eq!(
        (smallest.count("batch"), smallest.flag("fp16")),
        (300, true)
    );
}

#[test]
fn when_host_ram_is_short_the_lightest_configuration_is_the_one_that_needs_least_of_it() {
    let space = space("[space]\nshared_cache = [false, true]");
    let mut search = Search::new(&space, &[BUDGET], options(Effort::Prove)).unwrap();
    run(&mut search, 1, |config, _| {
        let unique_bytes = mib(400.0 - 300.0 * get(config, "shared_cache"));
        Some(Measurement {
            oom: Some(oom(OomKind::Host)),
            host: Some(HostMemory {
                unique_bytes,
                resident_sum_bytes: unique_bytes,
                from_formula: true,
            }),
            ..Measurement::default()
        })
    });
    assert!(
        search
            .answer(BUDGET)
            .unwrap()
            .smallest
            .unwrap()
            .config
            .flag("shared_cache")
    );
}

#[test]
fn a_space_that_cannot_be_searched_is_refused() {
    let refusal = |body: &str, effort| {
        Search::new(&space(body), &[BUDGET], options(effort))
            .err()
            .unwrap()
            .to_string()
    };
    let huge = "[space]\nbatch = { min = 1, max = 1_000_000_000 }";
    assert!(
        refusal(&format!("require = 'batch < 0'\n{huge}"), Effort::Prove)
            .contains("every configuration is excluded")
    );
    assert!(refusal(huge, Effort::Exhaustive).contains("limited to 1000000 points"));
}

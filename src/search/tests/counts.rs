//! How many trials a search takes.

use super::*;

/// The trials that one knob in 1..8192 takes to prove each of six limits. `curve` gives live and
/// needed MiB, and the budget lies `slack` of the way from the limit's need to the next one's.
fn counts(reports: Reports, slack: f64, curve: impl Fn(f64) -> (f64, f64)) -> [usize; 6] {
    let space = space("[space]\nbatch = { min = 1, max = 8192 }");
    [7.0, 24.0, 100.0, 127.0, 200.0, 777.0].map(|limit| {
        let budget = mib(curve(limit).1 * (1.0 - slack) + curve(limit + 1.0).1 * slack);
        let mut search = Search::new(&space, &[budget], options(Effort::Economical)).unwrap();
        let log = run(&mut search, 4, |config, budget| {
            let (live, needed) = curve(get(config, "batch"));
            Some(reports.measure(mib(live), mib(needed), budget))
        });
        let answer = search.answer(budget).unwrap();
        assert_eq!(
            (get(&answer.best.unwrap(), "batch"), answer.proven),
            (limit, true)
        );
        log.len()
    })
}

#[track_caller]
fn assert_each_within(most: usize, counts: [usize; 6]) {
    assert!(counts.iter().all(|&count| count <= most), "{counts:?}");
}

#[test]
fn one_knob_with_peaks_takes_at_most_five_trials() {
    for slack in [0.0, 0.5, 0.999] {
        for (fixed, each) in [(200.0, 82.7), (9_000.0, 1.0), (0.0, 10.0)] {
            assert_each_within(
                5,
                counts(Reports::Peak, slack, |batch| {
                    (fixed + each * batch, fixed + each * batch)
                }),
            );
        }
    }
}

#[test]
fn one_knob_takes_at_most_five_trials_when_reserved_bytes_decide() {
    let curve = |batch: f64| {
        (
            200.0 + 82.7 * batch,
            ((260.0 + 97.0 * batch) / 2.0).ceil() * 2.0,
        )
    };
    assert_each_within(5, counts(Reports::BothPeaks, 0.5, curve));
}

#[test]
fn a_cache_that_the_allocator_gives_back_is_not_taken_for_need() {
    let space = space("[space]\nbatch = { min = 1, max = 8192 }");
    for limit in [24.0, 100.0, 777.0] {
        let live = |batch: f64| mib(200.0 + 83.0 * batch);
        let budget = live(limit + 0.5) * 103 / 100;
        let mut search = Search::new(&space, &[budget], options(Effort::Economical)).unwrap();
        let log = run(&mut search, 1, |config, budget| {
            let live = live(get(config, "batch"));
            let mut measurement = Reports::Peak.measure(live, live * 103 / 100, budget);
            measurement.peak_reserved_bytes = Some(budget.min(live * 115 / 100));
            Some(measurement)
        });
        assert_eq!(
            get(&search.answer(budget).unwrap().best.unwrap(), "batch"),
            limit
        );
        assert!(log.len() <= 12, "{limit} took {}", log.len());
    }
}

#[test]
fn a_cache_that_goes_only_at_the_cap_causes_no_blind_climb() {
    let space = space("[space]\nbatch = { min = 2, max = 128 }");
    let budget = mib(9_904.0);
    let mut search = Search::new(&space, &[budget], options(Effort::Economical)).unwrap();
    let log = run(&mut search, 1, |config, budget| {
        let batch = get(config, "batch");
        let (live, cached) = (mib(90.0 + 156.3 * batch), mib(140.0 + 170.3 * batch));
        let needed = live + 48 * MIB;
        let mut measurement = Reports::Peak.measure(live, needed, budget);
        measurement.peak_reserved_bytes = Some(if cached <= budget { cached } else { needed });
        Some(measurement)
    });
    let tried = Vec::from_iter(log.iter().map(|(ask, _)| get(&ask.config, "batch")));
    assert!(tried.ends_with(&[62.0, 63.0]), "{tried:?}");
    assert!(tried.len() <= 7, "{tried:?}");
}

#[test]
fn one_knob_without_peaks_takes_at_most_66_trials_in_all() {
    let counts = counts(Reports::Nothing, 0.5, |batch| (batch, batch));
    assert!(counts.iter().sum::<usize>() <= 66, "{counts:?}");
}

#[test]
fn a_misleading_peak_costs_little_more_than_none() {
    let curves: [fn(f64) -> f64; 5] = [
        |_| 1.0,
        |batch| 0.8 * batch,
        |batch| batch.sqrt(),
        |batch| (batch / 64.0).floor() * 64.0 + 1.0,
        |batch| batch * batch / 800.0,
    ];
    for reported in curves {
        let counts = counts(Reports::Peak, 0.5, |batch| (reported(batch), batch));
        assert!(counts.iter().sum::<usize>() <= 100, "{counts:?}");
    }
}

#[test]
fn a_long_plateau_is_not_crossed_step_by_step() {
    let space = space("[space]\nbatch = { min = 1, max = 100_000 }");
    for reports in [Reports::Peak, Reports::WholePeak] {
        for budget in [6_005.0, 6_500.0, 6_995.0].map(mib) {
            let mut search = Search::new(&space, &[budget], options(Effort::Prove)).unwrap();
            let log = run(&mut search, 1, |config, budget| {
                let peak = mib((get(config, "batch") / 1_000.0).ceil() * 1_000.0);
                Some(reports.measure(peak, peak, budget))
            });
            assert_eq!(
                get(&search.answer(budget).unwrap().best.unwrap(), "batch"),
                6_000.0
            );
            assert!(
                log.len() <= 40,
                "{reports:?} at {budget} took {}",
                log.len()
            );
        }
    }
}

/// Five knobs whose memory has the shape of PAWS, with every range `scale` times as long.
fn five_knobs(scale: u32) -> Space {
    let [batch, classes, shots, crops] = [256, 100, 7, 6].map(|max| max * scale);
    space(&format!(
        "maximize = 'batch * (2 + crops) * classes * shots'
        [space]
        batch = {{ min = 8, max = {batch}, step = 8 }}
        classes = {{ min = 10, max = {classes}, step = 5 }}
        shots = {{ min = 3, max = {shots} }}
        crops = {{ min = 0, max = {crops}, step = 2 }}
        fp16 = [false, true]"
    ))
}

fn five_knob_peak(config: &Config) -> u64 {
    let [batch, classes, shots, crops, fp16] =
        ["batch", "classes", "shots", "crops", "fp16"].map(|knob| get(config, knob));
    let for_images = 82.0 * (classes * shots + 2.0 * batch) + 15.0 * crops * batch;
    mib(500.0 + for_images / (1.0 + fp16))
}

fn search_five_knobs(
    space: &Space,
    budgets: &[u64],
    effort: Effort,
    reports: Reports,
) -> (Search, Log) {
    let mut search = Search::new(space, budgets, Options::new(effort, Cost::Costly)).unwrap();
    let log = run(&mut search, 1, |config, budget| {
        let peak = five_knob_peak(config);
        Some(reports.measure(peak, peak, budget))
    });
    (search, log)
}

#[test]
fn the_optimum_comes_early_whatever_the_range() {
    let budget = mib(9_900.0);
    let [usual, tenfold] = [1, 10].map(|scale| {
        let space = five_knobs(scale);
        let (mut search, log) =
            search_five_knobs(&space, &[budget], Effort::Prove, Reports::WholePeak);
        let answer = search.answer(budget).unwrap();
        assert!(answer.proven);
        1 + log
            .iter()
            .position(|(ask, _)| Some(&ask.config) == answer.best.as_ref())
            .unwrap()
    });
    assert!(usual <= 15 && tenfold <= 3 * usual, "{usual} and {tenfold}");
}

#[test]
fn several_budgets_share_their_trials() {
    let (space, budgets) = (five_knobs(1), [7_000.0, 9_900.0, 10_800.0].map(mib));
    let trials = |budgets: &[u64]| {
        search_five_knobs(&space, budgets, Effort::Prove, Reports::WholePeak)
            .1
            .len()
    };
    let apart: usize = budgets.chunks(1).map(trials).sum();
    assert!(
        trials(&budgets) < apart,
        "{} against {apart}",
        trials(&budgets)
    );
}

#[test]
fn costly_trials_stop_at_the_optimum_without_a_proof() {
    let (space, budget) = (five_knobs(1), mib(14_600.0));
    let (mut proof, long) = search_five_knobs(&space, &[budget], Effort::Prove, Reports::Peak);
    let (mut search, short) =
        search_five_knobs(&space, &[budget], Effort::Economical, Reports::Peak);
    let answer = search.answer(budget).unwrap();
    assert_eq!(
        (answer.proven, answer.stop),
        (false, Stop::ModelSeesNothingBetter)
    );
    let objective =
        |answer: Conclusion| space.objective_values(&answer.best.unwrap(), None).unwrap();
    assert_eq!(objective(answer), objective(proof.answer(budget).unwrap()));
    assert!(
        2 * short.len() < long.len(),
        "{} against {}",
        short.len(),
        long.len()
    );

    let mut rerun = Search::new(
        &space,
        &[budget],
        Options::new(Effort::Economical, Cost::Costly),
    )
    .unwrap();
    replay(&mut rerun, &short);
    assert_eq!(rerun.ask().unwrap(), None);
}

#[test]
fn several_knobs_converge_on_verdicts_and_on_coarse_peaks() {
    let space = space(
        "maximize = 'a * b * c'\n[space]\na = { min = 1, max = 64 }\nb = { min = 1, max = 16 }\nc = { min = 1, max = 8 }\nfp16 = [false, true]",
    );
    let budget = mib(740.0);
    for reports in [Reports::Nothing, Reports::Peak] {
        let [quick, exhaustive] = [Effort::Economical, Effort::Exhaustive].map(|effort| {
            let mut search = Search::new(&space, &[budget], options(effort)).unwrap();
            while let Some(Ask { config, .. }) = search.ask().unwrap() {
                let [a, b, c, fp16] = ["a", "b", "c", "fp16"].map(|knob| get(&config, knob));
                let peak = mib(
                    ((250.0 + (19.0 * a + 29.0 * b + 21.0 * c) / (1.0 + fp16)) / 35.0).ceil()
                        * 35.0,
                );
                search.tell(
                    &config,
                    budget,
                    Outcome::Measured(&reports.measure(peak, peak, budget)),
                );
            }
            space
                .objective_values(&search.answer(budget).unwrap().best.unwrap(), None)
                .unwrap()
        });
        assert_eq!(quick, exhaustive, "{reports:?}");
    }
}

#[test]
fn a_billion_points_are_searched_without_listing_them() {
    let range = "{ min = 1, max = 1000 }";
    let space = space(&format!(
        "maximize = 'a * b * c'\n[space]\na = {range}\nb = {range}\nc = {range}"
    ));
    let budget = mib(1_900.0);
    let mut search = Search::new(
        &space,
        &[budget],
        Options {
            max_trials: Some(20),
            ..options(Effort::Prove)
        },
    )
    .unwrap();
    run(&mut search, 1, |config, budget| {
        let peak = mib(99.5 + get(config, "a") + 2.0 * get(config, "b") + 3.0 * get(config, "c"));
        Some(Reports::Peak.measure(peak, peak, budget))
    });
    let answer = search.answer(budget).unwrap();
    assert_eq!(
        ["a", "b", "c"].map(|knob| get(answer.best.as_ref().unwrap(), knob)),
        [600.0, 300.0, 200.0]
    );
    assert_eq!(answer.stop, Stop::TrialLimit);
}

#[test]
fn another_devices_search_guides_but_proves_nothing() {
    let space = space("[space]\nbatch = { min = 1, max = 8192 }");
    let options = Options::new(Effort::Economical, Cost::Simulated);
    let search = |guide: Option<&Search>, budget, each: f64| {
        let mut search = Search::new(&space, &[budget], options).unwrap();
        guide.inspect(|guide| search.guide(guide));
        assert!(!search.answer(budget).unwrap().proven);
        let log = run(&mut search, 1, |config, budget| {
            let peak = mib(200.0 + each * get(config, "batch"));
            Some(Reports::WholePeak.measure(peak, peak, budget))
        });
        let answer = search.answer(budget).unwrap();
        assert!(answer.proven);
        (search, get(&answer.best.unwrap(), "batch"), log.len())
    };
    let (first, ..) = search(None, mib(10_240.0), 100.0);
    let (_, batch, trials) = search(Some(&first), mib(20_240.0), 100.0);
    assert_eq!((batch, trials), (200.0, 2));
    // Here the guide ran out of memory at 101.
    let (_, batch, trials) = search(Some(&first), mib(10_240.0), 50.0);
    assert!(batch == 200.0 && trials <= 6, "{batch} after {trials}");
}

/// As timm's ResNet-50 on a T4: the cache fills the cap, and tensors can take nearly all of it.
fn squeezed(reports: Reports, live_mib: f64, waste: f64, budget: u64) -> Measurement {
    let mut measurement = reports.measure(mib(live_mib), mib(live_mib * (1.0 + waste)), budget);
    measurement.peak_reserved_bytes = Some(mib(live_mib * 1.17).min(budget - 10 * MIB));
    measurement
}

#[test]
fn neither_short_trials_nor_rehearsals_creep_up_to_the_cap() {
    let (space, budget) = (
        space("[space]\nbatch = { min = 1, max = 4096 }"),
        mib(13_690.0),
    );
    let search =
        |trials| Search::new(&space, &[budget], Options::new(Effort::Economical, trials)).unwrap();
    let live = |config: &Config| 320.0 + 42.4 * get(config, "batch");
    let best = |search: &mut Search| search.answer(budget).unwrap().best.unwrap();
    let mut short = search(Cost::Simulated);
    let log = run(&mut short, 1, |config, budget| {
        Some(squeezed(Reports::WholePeak, live(config), 0.007, budget))
    });
    let winner = best(&mut short);
    assert_eq!((get(&winner, "batch"), log.len()), (313.0, 7));

    // A little more fragmentation, much more of it, and a late peak.
    for (waste, late_mib, expected) in [
        (0.009, 0.0, (312.0, 1)),
        (0.05, 0.0, (299.0, 8)),
        (0.007, 3_000.0, (242.0, 4)),
    ] {
        let rehearse = |config: &Config, budget| {
            squeezed(Reports::Peak, live(config) + late_mib, waste, budget)
        };
        let mut whole = search(Cost::Costly);
        whole.guide(&short);
        whole.inherit_ooms(&short);
        whole.start_from(budget, &winner);
        for budget in [budget, 8 * budget] {
            whole.tell(
                &winner,
                budget,
                Outcome::Measured(&rehearse(&winner, budget)),
            );
        }
        let log = run(&mut whole, 1, |config, budget| {
            Some(rehearse(config, budget))
        });
        assert_eq!((get(&best(&mut whole), "batch"), log.len()), expected);
    }
}

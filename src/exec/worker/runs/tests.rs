//! Made-up histories, and the runs that they lead to.

use std::time::Duration;

use super::*;
use crate::gpu::size::MIB;
use crate::record::Obstacle::NewSteps;
use crate::record::Reason::*;
use crate::record::{
    Device, Measurement, NoReplay, OomKind, Ranks, TrialResult, Unseen, UnseenKind, WarningKind,
};
use crate::script::phantom::PhantomCard;
use crate::script::{Again, Cudnn};
use crate::space::{Config, Space};
use crate::workload::Limits;

const BUDGET: u64 = 1000;

fn short_trial() -> Job {
    let text = "command = ['python', 'train.py']\nspace.batch_size = 1";
    let space = Space::parse("space.toml".as_ref(), text, &[], &[]).unwrap();
    Job {
        work: Runnable::of(&space, &space.default_config()).unwrap(),
        config: Config::default(),
        limits: Limits {
            budget_bytes: BUDGET,
            host_bytes: None,
        },
        device: Device::Dry,
        card: PhantomCard::of(&"24G".parse().unwrap()),
        named_card: None,
        overhead_bytes: 100,
        timeout: Duration::from_secs(600),
        rehearsal: None,
    }
}

fn rehearsal() -> Job {
    Job {
        rehearsal: Some(Duration::from_secs(60)),
        ..short_trial()
    }
}

fn ended(report: TrialResult) -> Ran {
    let mut ran = Ran::from(Finished::from(report));
    ran.findings.ran_a_model = true;
    ran
}

fn fit(reserved_bytes: u64) -> Ran {
    ended(TrialResult::of(Measurement {
        peak_reserved_bytes: Some(reserved_bytes),
        fits_from_bytes: Some(reserved_bytes),
        ..Measurement::default()
    }))
}

fn oom() -> Ran {
    ended(TrialResult::of(Measurement::default()).into_oom(OomKind::Device))
}

fn crash() -> Ran {
    ended(TrialResult::crash("it broke"))
}

fn timeout() -> Ran {
    ended(TrialResult::without_verdict(Outcome::Timeout, "it hung"))
}

impl Ran {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn measuring(self, change: impl FnOnce(&mut Measurement)) -> Self {
        self.with(|ran| change(&mut ran.finished.report.measurement))
    }

    fn at_an_obstacle(self) -> Self {
        let (obstacle, plan) = (NewSteps, Default::default());
        self.with(|ran| ran.findings.again = Some(Again { obstacle, plan }))
    }

    fn convolving(self) -> Self {
        self.with(|ran| ran.findings.cudnn = Some(Cudnn::CanPlan))
    }

    fn of_ranks(self, count: u32, guest_bytes: u64) -> Self {
        self.measuring(|it| {
            (it.simulated_ranks, it.ranks) = (true, Some(Ranks { count, guest_bytes }));
        })
    }

    fn holding_outside(self, bytes: u64) -> Self {
        self.measuring(|it| it.outside_allocator_bytes = Some(bytes))
    }
}

struct Trial {
    orders: Vec<Order>,
    report: TrialResult,
    news: Vec<News>,
}

impl Trial {
    /// It must ask for each of `runs`, and for no more.
    #[track_caller]
    fn on(cards: Option<&LocalCards>, job: &Job, runs: &[Ran]) -> Self {
        let order = |made| match next_run(job, cards, &runs[..made]) {
            Next::Run(order) => *order,
            Next::End(..) => panic!("it ended after {made} runs"),
        };
        let orders = Vec::from_iter((0..runs.len()).map(order));
        match next_run(job, cards, runs) {
            Next::Run(order) => panic!("it asked for another run, {}", order.reason),
            Next::End(finished, news) => Self {
                orders,
                report: finished.report,
                news,
            },
        }
    }

    #[track_caller]
    fn dry(job: &Job, runs: &[Ran]) -> Self {
        Self::on(None, job, runs)
    }

    #[track_caller]
    fn on_a_card(stand_in_for: Option<&str>, job: Job, runs: &[Ran]) -> Self {
        let cards = LocalCards {
            name: "H100".into(),
            stand_in_for: stand_in_for.map(String::from),
        };
        let device = Device::Cuda;
        Self::on(Some(&cards), &Job { device, ..job }, runs)
    }

    fn reasons(&self) -> Vec<Reason> {
        self.orders.iter().map(|order| order.reason).collect()
    }

    fn found(&self) -> &Measurement {
        &self.report.measurement
    }

    fn tells(&self, kind: impl Into<&'static str> + Copy) -> bool {
        let mut notices = self.found().warnings.iter().chain(&self.found().unseen);
        notices.any(|notice| notice.is(kind))
    }
}

#[test]
fn one_run_settles_a_plain_trial() {
    for ran in [fit(900), oom(), crash(), timeout()] {
        let trial = Trial::dry(&short_trial(), slice::from_ref(&ran));
        assert_eq!(trial.reasons(), [First]);
        assert_eq!(trial.report, ran.finished.report);
    }
}

#[test]
fn obstacles_are_followed_but_not_for_ever() {
    let trial = Trial::dry(&short_trial(), &[crash().at_an_obstacle(), fit(900)]);
    assert_eq!(trial.reasons(), [First, Obstacle(NewSteps)]);
    assert_eq!(trial.report.outcome, Outcome::Fits);
    Trial::dry(&short_trial(), &vec![crash().at_an_obstacle(); 8]);
}

#[test]
fn a_lower_budget_must_also_hold_the_run_that_was_replaced() {
    let trial = Trial::dry(&short_trial(), &[fit(950).at_an_obstacle(), fit(900)]);
    assert_eq!(trial.found().fits_from_bytes, Some(950));

    let trial = Trial::dry(&short_trial(), &[crash().at_an_obstacle(), fit(900)]);
    assert_eq!(trial.found().fits_from_bytes, None);
    assert_eq!(trial.found().no_replay, Some(NoReplay::Restarted));
}

#[test]
fn a_short_trial_stands_in_for_a_rehearsal_that_failed_after_its_start_up() {
    for failed in [crash(), timeout()] {
        let trial = Trial::dry(&rehearsal(), &[failed, fit(900)]);
        assert_eq!(trial.reasons(), [First, RehearsalFailed]);
        assert!(trial.tells(UnseenKind::RehearsalFailed));
        assert_eq!(trial.found().fits_from_bytes, None);
    }
    Trial::dry(
        &rehearsal(),
        &[crash().with(|it| it.findings.ran_a_model = false)],
    );
}

#[test]
fn a_close_fit_must_also_hold_with_cudnns_plans() {
    let trial = Trial::dry(&rehearsal(), &[fit(500).convolving(), fit(700)]);
    assert_eq!(trial.reasons(), [First, CudnnPlans]);
    assert_eq!(trial.found().peak_reserved_bytes, Some(500));
    assert_eq!(trial.found().peak_with_workspaces_bytes, Some(700));

    let trial = Trial::dry(&rehearsal(), &[fit(500).convolving(), oom()]);
    assert_eq!(trial.report.outcome, Outcome::Oom);
    assert!(trial.tells(WarningKind::WorkspacesDoNotFit));
}

#[test]
fn a_workloads_fit_on_the_phantom_must_hold_with_cudnns_plans_too() {
    let on = |device| Job {
        work: Runnable::Workload("classifier".into()),
        device,
        ..short_trial()
    };
    let trial = Trial::dry(&on(Device::Phantom), &[fit(100), oom()]);
    assert_eq!(trial.reasons(), [First, CudnnPlans]);
    assert!(trial.tells(WarningKind::WorkspacesDoNotFit));
    assert_eq!(Trial::dry(&on(Device::Dry), &[fit(900)]).reasons(), [First]);
}

#[test]
fn a_close_fit_that_cudnn_did_not_judge_is_incomplete() {
    let too_old = |bytes| fit(bytes).with(|ran| ran.findings.cudnn = Some(Cudnn::CannotPlan));
    let first = || fit(500).convolving();
    for runs in [
        &[first(), crash()][..],
        &[first(), timeout()],
        &[too_old(500)],
    ] {
        let trial = Trial::dry(&rehearsal(), runs);
        assert_eq!(trial.report.outcome, Outcome::Fits);
        assert!(trial.found().unseen[0].is(UnseenKind::WorkspacesNotCounted));
    }
    assert!((Trial::dry(&rehearsal(), &[too_old(499)]).found()).is_complete());
}

#[test]
fn a_roomy_fit_and_a_short_trial_are_spared_cudnns_plans() {
    let roomy = Trial::dry(&rehearsal(), &[fit(499).convolving()]);
    assert_eq!(roomy.found().peak_with_workspaces_bytes, None);
    let short = Trial::dry(&short_trial(), &[fit(900).convolving()]);
    assert_eq!(short.reasons(), [First]);
}

#[test]
fn a_fork_that_fails_is_judged_by_a_cold_run() {
    let nursery = r#"{"process":1,"scratch":"","began":"2026-01-01T00:00:00Z","expects":[]}"#;
    let nursery = serde_json::from_str(nursery).unwrap();
    let job = short_trial().with_launch(|launch| launch.forked_from(Some(&nursery)));
    let stays_cold = |trial: &Trial| trial.news.iter().any(|it| matches!(it, News::Cold(_)));

    let trial = Trial::dry(&job, &[crash(), fit(900)]);
    assert_eq!(trial.reasons(), [First, Cold]);
    assert!(trial.orders[1].job.launch().unwrap().nursery().is_none());
    assert!(stays_cold(&trial));
    assert!(!stays_cold(&Trial::dry(&job, &[crash(), crash()])));
    assert!(!stays_cold(&Trial::dry(&job, &[oom()])));
}

#[test]
fn a_run_that_goes_wrong_on_shared_data_is_made_again_on_its_own() {
    let shared = |ran: Ran, went_astray, got_past_preparing| {
        ran.with(|it| {
            it.data = DataUse::Shared {
                went_astray,
                got_past_preparing,
            }
        })
    };
    for doubted in [
        shared(fit(900), true, true),
        shared(crash(), false, true),
        shared(timeout(), false, false),
    ] {
        let trial = Trial::dry(&short_trial(), &[doubted, oom()]);
        assert_eq!(trial.reasons(), [First, OwnData]);
        assert_eq!(trial.orders[1].preparation, Preparation::Own);
        assert_eq!(trial.report.outcome, Outcome::Oom);
    }
    Trial::dry(&short_trial(), &[shared(timeout(), false, true)]);
}

#[test]
fn the_first_to_prepare_data_also_prepares_its_contrast_within_bounds() {
    let job = short_trial().with_launch(|it| it.clone().with_contrast(Some(it.clone())));
    let first = |ran: Ran| {
        ran.with(|it| (it.data, it.finished.report.seconds) = (DataUse::FirstToPrepare, 10.0))
    };
    let trial = Trial::dry(&job, &[first(fit(900)), crash()]);
    assert_eq!(trial.reasons(), [First, Contrast]);
    assert_eq!(trial.report.outcome, Outcome::Fits);
    let contrast = &trial.orders[1];
    assert_eq!(contrast.preparation, Preparation::Only);
    assert_eq!(contrast.job.timeout, Duration::from_secs(60));
    assert!(contrast.job.limits.host_bytes.is_some());
    Trial::dry(&job, &[first(crash())]);
}

#[test]
fn what_the_last_rank_puts_on_the_first_card_comes_off_its_budget() {
    let (first, pair) = (fit(900).of_ranks(4, 0), fit(800).of_ranks(4, 200));
    let trial = Trial::dry(&rehearsal(), &[first, pair, fit(700).of_ranks(4, 0)]);
    assert_eq!(trial.reasons(), [First, LastRank, CrowdedCard]);
    assert_eq!(trial.orders[1].job.rehearsal, None);
    assert_eq!(trial.orders[2].job.limits.budget_bytes, BUDGET - 200);
    assert_eq!(trial.found().peak_reserved_bytes, Some(900));
}

#[test]
fn gpus_that_the_command_does_not_show_are_charged_for_nccl() {
    let mut job = short_trial();
    (job.overhead_bytes, job.limits.budget_bytes) = (500 * MIB, 1000 * MIB);
    let on_four = |mib| fit(mib * MIB).with(|ran| ran.findings.gpus = 4);
    let roomy = Trial::dry(&job, &[on_four(400)]);
    assert_eq!(roomy.found().peak_reserved_bytes, Some(900 * MIB));
    assert!(roomy.tells(WarningKind::SeveralGpus));
    let close = Trial::dry(&job, &[on_four(600), oom()]);
    assert_eq!(close.orders[1].job.limits.budget_bytes, 500 * MIB);
    assert_eq!(close.report.outcome, Outcome::Oom);
}

#[test]
fn only_a_failure_after_start_up_is_tried_with_all_ranks() {
    let late = crash().of_ranks(4, 0);
    let early = late.clone().with(|ran| ran.findings.ran_a_model = false);
    assert_eq!(Trial::dry(&short_trial(), &[early]).reasons(), [First]);
    let trial = Trial::dry(&short_trial(), &[late, fit(500)]);
    assert_eq!(trial.reasons(), [First, AllRanks]);
}

#[test]
fn ranks_that_differ_all_run_if_they_are_few() {
    let differing = |count| {
        let cause = String::new();
        (fit(500).of_ranks(count, 0))
            .measuring(|it| it.unseen.push(Unseen::RanksDiffer { cause }.into()))
    };
    let trial = Trial::dry(&rehearsal(), &[differing(8), oom()]);
    assert_eq!(trial.reasons(), [First, AllRanks]);
    assert_eq!(trial.report.outcome, Outcome::Oom);
    assert!(
        Trial::dry(&rehearsal(), &[differing(8), crash(), crash()]).tells(UnseenKind::RanksDiffer)
    );
    assert!(Trial::dry(&rehearsal(), &[differing(9)]).tells(UnseenKind::RanksDiffer));
}

#[test]
fn a_card_runs_after_the_rehearsal_and_keeps_what_that_did_not_see() {
    let dry = (fit(500).with(|it| it.findings.worst = Some(Default::default())))
        .measuring(|it| it.unseen.push(Unseen::StepNotMeasured { step: 9 }.into()));
    let trial = Trial::on_a_card(None, rehearsal(), &[dry, fit(600)]);
    assert_eq!(trial.reasons(), [First, OnCard]);
    let devices = Vec::from_iter(trial.orders.iter().map(|order| order.job.device));
    assert_eq!(devices, [Device::Dry, Device::Cuda]);
    assert_eq!(trial.found().peak_reserved_bytes, Some(600));
    assert!(trial.tells(UnseenKind::StepNotMeasured));
}

#[test]
fn a_card_of_another_architecture_is_spared_what_does_not_fit_dry() {
    let dry = oom().measuring(|it| it.fits_from_bytes = Some(2000));
    let trial = Trial::on_a_card(Some("T4"), short_trial(), &[dry]);
    assert!(trial.tells(WarningKind::OtherArchitecture));
    assert_eq!(trial.found().fits_from_bytes, None);
}

#[test]
fn memory_outside_the_allocator_lowers_the_cap_a_few_times() {
    let runs = [fit(950).holding_outside(300), fit(800).holding_outside(300)];
    let trial = Trial::on_a_card(None, short_trial(), &runs);
    assert_eq!(trial.reasons(), [First, LowerCap]);
    assert_eq!(trial.orders[1].excess_bytes, 200);
    assert_eq!(trial.report.outcome, Outcome::Fits);

    let growing = [300, 400, 500].map(|bytes| fit(1150 - bytes).holding_outside(bytes));
    let trial = Trial::on_a_card(None, short_trial(), &growing);
    assert_eq!(trial.report.outcome, Outcome::Oom);
}

#[test]
fn an_oom_on_a_card_that_another_process_crowded_is_lost() {
    let crowded = oom().with(|it| it.card.crowding = Some("it is taken".into()));
    let trial = Trial::on_a_card(None, short_trial(), &[crowded]);
    assert_eq!(trial.report.outcome, Outcome::Lost);
}

#[test]
fn a_job_is_tried_again_once_after_an_ambiguous_end_and_four_times_if_lost() {
    let (lost, ambiguous) = (Outcome::Lost, Outcome::AmbiguousOom);
    assert_eq!(next_attempt(&[lost, ambiguous]), Some(Ambiguous));
    assert_eq!(next_attempt(&[ambiguous, lost, ambiguous]), None);
    assert_eq!(next_attempt(&[lost; 4]), Some(Lost));
    assert_eq!(next_attempt(&[lost; 5]), None);
    assert_eq!(next_attempt(&[Outcome::Crash]), None);
}

#[test]
fn a_second_opinion_that_is_taken_away_leaves_the_figures_and_no_verdict() {
    let lost = ended(TrialResult::without_verdict(
        Outcome::Lost,
        "it was stopped",
    ));
    let report = Trial::dry(&rehearsal(), &[fit(BUDGET).convolving(), lost]).report;
    assert_eq!(report.outcome, Outcome::Lost);
    assert_eq!(report.measurement.peak_reserved_bytes, Some(BUDGET));
    assert!(!report.measurement.is_complete());
}

//! SIGKILL at random moments, each followed by a resume.

use std::fs;
use std::thread;
use std::time::Instant;

use rustix::process::Signal;

use super::fixtures::*;
use crate::support::Scratch;

const WORKLOAD: &str = "space.toml --gpu-mem 8G,11G --jobs 2";
const COMMAND: &str = "space.toml --gpu-mem 1G,2G --jobs 2";

fn kill_and_resume(scratch: &Scratch, search: &str, kills: usize) {
    let answer = || scratch.read("results/space/best.csv");
    let started = Instant::now();
    scratch.run(search).exits(0);
    let (whole_run, expected) = (started.elapsed(), answer());
    let mut random = fastrand::Rng::with_seed(200);
    let mut cut_short = 0;
    for _ in 0..kills {
        fs::remove_dir_all(scratch.path("results")).unwrap();
        let driver = Background::start(scratch.command(search));
        thread::sleep(whole_run.mul_f64(random.f64()));
        driver.signal(Signal::KILL);
        let killed = driver.finish();
        cut_short += usize::from(killed.code.is_none());
        wait_until("every process is gone", || survivors(scratch).is_empty());

        let kept =
            fs::read_to_string(scratch.path("results/space/trials.jsonl")).unwrap_or_default();
        let kept = &kept[..kept.rfind('\n').map_or(0, |end| end + 1)];
        let announced = killed
            .stderr
            .lines()
            .filter(|line| line.starts_with("trial "))
            .count();
        assert!(
            kept.lines().count() >= announced,
            "an announced trial is missing"
        );

        scratch.run(search).exits(0);
        assert!(scratch.read("results/space/trials.jsonl").starts_with(kept));
        let key =
            |trial: &serde_json::Value| format!("{} {}", trial["config"], trial["budget_bytes"]);
        let mut trials: Vec<_> = journal(scratch).iter().map(key).collect();
        trials.sort();
        assert!(
            trials.array_windows().all(|[a, b]| a != b),
            "a trial ran twice"
        );
        assert_eq!(answer(), expected);
    }
    println!("{cut_short} of {kills} kills came before the end of `{search}`");
}

fn kill_both(kills: usize) {
    let workload = Scratch::new();
    workload.write("space.toml", CLASSIFIER);
    kill_and_resume(&workload, WORKLOAD, kills / 2);

    let command = trainer("setsid sh -c 'sleep 600 &'; sleep 0.02");
    kill_and_resume(&command, COMMAND, kills / 2);
}

#[test]
fn a_few_kills_lose_nothing_and_end_in_the_same_answer() {
    kill_both(10);
}

#[test]
#[ignore = "takes minutes"]
fn two_hundred_kills_lose_nothing_and_end_in_the_same_answer() {
    kill_both(200);
}

//! The answers in `results/` against the known cards of their sizes.

use std::fs;

use serde_json::Value;

use crate::support::{Scratch, repository};

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Each one's file, and its entry.
fn answers(scratch: &Scratch) -> Vec<(String, Value)> {
    let mut answers = Vec::new();
    for folder in fs::read_dir(repository("results")).unwrap() {
        let folder = folder.unwrap().path();
        if !folder.join("best.csv").exists() {
            continue;
        }
        let folder = folder.display();
        let export = scratch.run(&format!("export '{folder}' --json")).exits(0);
        for answer in list(&export.json()["recommendations"]) {
            let size = answer["gpu_mem"].as_str().unwrap();
            answers.push((format!("{folder}/{size}.toml"), answer.clone()));
        }
    }
    assert!(answers.len() > 40, "only {} were found", answers.len());
    answers
}

#[test]
#[ignore = "`make check-results` runs it"]
fn every_answer_fits_every_known_card_of_its_size() {
    let scratch = Scratch::new();
    let cards = scratch.run("gpus --json").exits(0).json()["gpus"].take();
    let mut checked = 0;
    for (file, answer) in answers(&scratch) {
        assert_eq!(list(&answer["not_on"]).len(), 0, "{file}");
        for card in list(&cards) {
            let name = card["name"].as_str().unwrap();
            if format!("{}G", card["sold_gb"]) == answer["gpu_mem"] {
                let check = format!("check '{file}' --gpu {name} --verdict-only");
                scratch.run(&check).exits(0);
                checked += 1;
            }
        }
    }
    assert!(checked > 150, "only {checked} answers were checked");
}

#[cfg(feature = "tch")]
#[test]
#[ignore = "`make check-results` runs it"]
fn every_answer_holds_with_cudnns_plans() {
    let scratch = Scratch::new();
    for (file, _) in answers(&scratch) {
        let check = format!("check '{file}' --device phantom --verdict-only --json");
        let entry = scratch.run(&check).exits(0).json();
        assert!(entry["peak_with_workspaces_bytes"].is_u64(), "{entry}");
    }
}

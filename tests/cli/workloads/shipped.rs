//! The answers in `results/` against the known cards of their sizes.

use std::fs;

use serde_json::Value;

use crate::support::{Scratch, repository};

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
#[ignore = "`make check-results` runs it"]
fn every_answer_fits_every_known_card_of_its_size() {
    let scratch = Scratch::new();
    let cards = scratch.run("gpus --json").exits(0).json()["gpus"].take();
    let mut checked = 0;
    for folder in fs::read_dir(repository("results")).unwrap() {
        let folder = folder.unwrap().path();
        if !folder.join("best.csv").exists() {
            continue;
        }
        let folder = folder.display();
        let export = scratch.run(&format!("export '{folder}' --json")).exits(0);
        for answer in list(&export.json()["recommendations"]) {
            let size = answer["gpu_mem"].as_str().unwrap();
            assert_eq!(list(&answer["not_on"]).len(), 0, "{folder} at {size}");
            for card in list(&cards) {
                let name = card["name"].as_str().unwrap();
                if format!("{}G", card["sold_gb"]) == size {
                    let check = format!("check '{folder}/{size}.toml' --gpu {name} --verdict-only");
                    scratch.run(&check).exits(0);
                    checked += 1;
                }
            }
        }
    }
    assert!(checked > 150, "only {checked} answers were checked");
}

//! The library API, through its example.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::mib;
use crate::support::{BINARY, Run, Scratch};

fn own_model(scratch: &Scratch, arguments: &str) -> Run {
    let example = Path::new(BINARY).with_file_name("examples/own_model");
    assert!(
        example.exists(),
        "`cargo test` builds it, unless told which targets"
    );
    let mut command = Command::new(example);
    command
        .args(arguments.split(' '))
        .current_dir(scratch.root());
    Run::of(command.env("CUDA_VISIBLE_DEVICES", "")).exits(0)
}

fn with_example_space() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("digits.toml", own_model(&scratch, "init digits").stdout);
    scratch
}

fn check(scratch: &Scratch, device: &str) -> Value {
    let check = "check digits.toml --gpu-mem 8G --json --set batch_size=2048";
    own_model(scratch, &format!("{check} --device {device}")).json()
}

#[test]
fn a_users_model_is_searched_and_explained() {
    let scratch = with_example_space();
    let found = own_model(&scratch, "--gpu-mem 8GiB,16GiB digits.toml --json").json();
    let batch = |size: usize| {
        found["recommendations"][size]["config"]["batch_size"]
            .as_f64()
            .unwrap()
    };
    assert!((2.0..2.2).contains(&(batch(1) / batch(0))), "{found}");

    let export = "export results/digits --gpu-mem 8GiB --format upstream";
    own_model(&scratch, export).prints(&format!("batch_size: {}", batch(0)));

    let entry = check(&scratch, "dry");
    let parameters = (9 + 1) * 64 + (64 * 9 + 1) * 64 + (64 * 24 * 24 + 1) * 10;
    assert_eq!(entry["parameters"], parameters);
    let weights = mib(&(4 * parameters).into());
    assert!(
        (mib(&entry["breakdown"]["weights_bytes"]) - weights).abs() < 0.01,
        "{entry}"
    );
    assert!(
        (mib(&entry["breakdown"]["optimizer_bytes"]) - 2.0 * weights).abs() < 0.01,
        "{entry}"
    );
    assert_eq!(entry["phases"].as_array().unwrap().len(), 3);
}

#[cfg(feature = "tch")]
#[test]
fn a_users_model_peaks_on_libtorch_where_it_does_dry() {
    let scratch = with_example_space();
    let [dry, real] = ["dry", "phantom"].map(|device| check(&scratch, device));
    let error = super::peak_mib(&dry) / super::peak_mib(&real) - 1.0;
    assert!(error.abs() < 0.03, "{dry} against {real}");
}

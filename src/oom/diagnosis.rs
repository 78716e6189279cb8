//! Puts together what a log says: which memory ran out, the causes, and the next steps.

use serde::Serialize;

use super::advice::Adviser;
use super::causes::{self, Cause};
use super::scan::{Error, Findings};
use super::stage::Scene;
use super::wordings::Kind;
use super::{mentions, recovery};
use crate::gpu::size::human;

/// The document that `explain --json` prints.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub kind: &'static str,
    pub requested_bytes: Option<u64>,
    pub capacity_bytes: Option<u64>,
    /// The code of the first of `causes`.
    pub cause: Option<&'static str>,
    pub advice: Vec<String>,
    pub summary: String,
    /// The likeliest first.
    pub causes: Vec<Cause>,
    /// The log's own lines about memory, when no known wording settles the kind.
    pub mentions: Vec<String>,
}

pub fn diagnose(findings: &Findings) -> Diagnosis {
    let unexplained = findings.error.is_none() && findings.other_fault.is_none();
    let unfamiliar = unexplained.then(|| mentions::unfamiliar_error(&findings.tail));
    let unfamiliar = unfamiliar.flatten();
    let error = findings.error.as_ref().or(unfamiliar.as_ref());
    let mentions = match &findings.error {
        Some(error) if error.sign.kind() != Kind::Ambiguous => Vec::new(),
        _ => mentions::lines(&findings.tail),
    };
    let apex = findings.apex_fallback.then(causes::apex_fallback);
    let mut adviser = None;
    let (kind, summary, causes) = match error {
        None => ("none", no_error(findings, &mentions), Vec::from_iter(apex)),
        Some(error) => {
            let scene = Scene::of(error);
            if scene.traceback.is_empty() && recovery::went_on(&findings.tail) {
                let summary = "No out-of-memory error ended this run.";
                ("none", summary.into(), vec![causes::recovered()])
            } else {
                adviser = Some(Adviser::new(error, &scene));
                judge(error, &scene, apex)
            }
        }
    };
    let command = (adviser.as_ref().zip(error))
        .and_then(|(adviser, error)| adviser.next_command(error.sign.kind()));
    let adviser = adviser.unwrap_or_default();
    let steps = causes.iter().flat_map(|cause| &cause.steps);
    let mut advice = Vec::new();
    for step in steps.filter_map(|&step| adviser.word(step).map(String::from)) {
        if !advice.contains(&step) {
            advice.push(step);
        }
    }
    advice.extend(command);
    Diagnosis {
        kind,
        requested_bytes: error.and_then(|error| error.figures.requested),
        capacity_bytes: error.and_then(|error| error.figures.capacity),
        cause: causes.first().map(|cause| cause.code),
        advice,
        summary,
        causes,
        mentions,
    }
}

/// The kind, the summary and the causes.
fn judge(error: &Error, scene: &Scene, apex: Option<Cause>) -> (&'static str, String, Vec<Cause>) {
    let host = |causes| ("host", summary("The host", error), causes);
    match error.sign.kind() {
        Kind::Device if names_the_cpu(error) => host(causes::of_host(error, scene)),
        Kind::Device if let Some(pinned) = causes::pinned_memory(error, scene) => {
            host(vec![pinned])
        }
        Kind::Device => {
            let causes = causes::of_device(error, scene, apex);
            ("device", summary("The GPU", error), causes)
        }
        Kind::Host | Kind::SharedMemory => host(causes::of_host(error, scene)),
        Kind::Ambiguous => {
            let summary = format!(
                "This may be an out-of-memory error: \"{}\".",
                error.wording.trim()
            );
            let cause = causes::of_ambiguous(error, scene);
            (
                "ambiguous",
                summary,
                [cause].into_iter().chain(apex).collect(),
            )
        }
    }
}

/// TensorFlow has one wording for every device, and names the device at its end.
fn names_the_cpu(error: &Error) -> bool {
    let message = String::from_utf8_lossy(&error.after);
    let allocator = message.split_once("by allocator ").map(|(_, name)| name);
    allocator.is_some_and(|name| name.starts_with("cpu") || name.starts_with("mklcpu"))
}

fn no_error(findings: &Findings, mentions: &[String]) -> String {
    match &findings.other_fault {
        Some(fault) => format!(
            "No out-of-memory error in this log. \"{fault}\" is a different fault, which more memory would not cure."
        ),
        None if mentions.is_empty() => "No out-of-memory error in this log.".into(),
        None => "This log has no out-of-memory error that autotune knows, but some lines mention memory.".into(),
    }
}

fn summary(whose: &str, error: &Error) -> String {
    let part = |words: &str, bytes: Option<u64>| bytes.map(|b| format!(" {words} {}", human(b)));
    let request = part("on a request for", error.figures.requested).unwrap_or_default();
    let capacity = part("with a capacity of", error.figures.capacity).unwrap_or_default();
    format!("{whose} ran out of memory{request}{capacity}.")
}

//! Makes up for what earlier releases did not store. Their files are all of format 1, and tell
//! their age only by the fields that they lack.

use std::path::Path;

use serde::Deserialize;

use super::append_log::Version;
use super::files;
use super::journal::Trial;
use super::owner::Owner;
use super::stored::is_size_label;
use super::tables::BEST;
use crate::record::{Device, Evidence, Measurement, Recommendation, Unseen};
use crate::space::Value;

/// The sizes at which nothing fits, which the first release kept only in `best.csv`.
pub(super) fn no_fits(folder: &Path) -> Vec<Recommendation> {
    #[derive(Deserialize)]
    struct Row {
        #[serde(rename = "format")]
        _format: Version,
        gpu_mem: String,
        fits: bool,
        peak_tensor_bytes: Option<u64>,
        peak_reserved_bytes: Option<u64>,
        budget_bytes: u64,
        capacity_bytes: u64,
        evidence: Evidence,
        device: Device,
        proven: bool,
        stale: bool,
    }
    if matches!(Owner::read(folder), Ok(Some(owner)) if owner.stores_no_fits) {
        return Vec::new();
    }
    let recommendation = |row: Row| Recommendation {
        gpu_mem: row.gpu_mem,
        capacity_bytes: row.capacity_bytes,
        budget_bytes: row.budget_bytes,
        evidence: row.evidence,
        device: row.device,
        proven: row.proven,
        stale: row.stale,
        measurement: Measurement {
            peak_tensor_bytes: row.peak_tensor_bytes,
            peak_reserved_bytes: row.peak_reserved_bytes,
            ..Measurement::default()
        },
        ..Recommendation::default()
    };
    let text = files::read_text(&folder.join(BEST)).unwrap_or_default();
    let text = text.unwrap_or_default();
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize::<Row>();
    let rows = rows
        .flatten()
        .filter(|row| !row.fits && is_size_label(&row.gpu_mem));
    rows.map(recommendation).collect()
}

/// The first release hashed a command's inputs into its definition, and named none in its answers.
pub(super) fn lacks_inputs(stored: &Owner, current: &Owner) -> bool {
    current.names_inputs && !stored.names_inputs
}

/// The first release did not note `--set`, which shows only in the folder's name.
pub(super) fn lacks_overrides(stored: &Owner, folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default();
    stored.set.is_empty() && name.to_string_lossy().contains('=')
}

/// The first release stored a script's short trial, and did not say that it was one.
pub fn mark_if_short(of_a_command: &mut Recommendation) {
    let trial = &mut of_a_command.measurement;
    if !trial.phases.is_empty() && !trial.rehearsed && trial.is_complete() {
        trial.unseen.push(Unseen::NotRehearsed.into());
        of_a_command.proven = false;
    }
}

/// The first release tried no cards, and did not note whether their architecture mattered.
pub fn knows_of_architectures(answer: &Recommendation) -> bool {
    answer.not_on.is_some()
}

/// The knobs that were searched, which the first release did not store where nothing fitted.
pub fn varied_knobs(journal: &[Trial]) -> Vec<String> {
    let knobs = journal.last().into_iter().flat_map(|last| &last.config.0);
    let varies = |(knob, value): &(&String, &Value)| {
        (journal.iter()).any(|trial| trial.config.0.get(*knob) != Some(value))
    };
    knobs.filter(varies).map(|(knob, _)| knob.clone()).collect()
}

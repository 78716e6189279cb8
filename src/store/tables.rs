//! `best.csv` and `trials.csv`.

use std::fmt::Display;

use indexmap::IndexSet;

use super::append_log::Version;
use super::journal::Trial;
use crate::record::{Measurement, Recommendation};
use crate::space::{Config, Value};

pub const BEST: &str = "best.csv";
pub const TRIALS: &str = "trials.csv";

/// A column's heading, and its cell in each row.
pub type CsvColumn = (String, Vec<String>);

/// A row for each recommendation. After the `added` columns comes `not_on`, if any row has one.
pub fn best_csv(rows: &[&Recommendation], added: &[CsvColumn]) -> Vec<u8> {
    let own = |heading, fill: fn(&Recommendation) -> String| column(heading, rows, |r| fill(r));
    let trial = |heading, fill: fn(&Measurement) -> Option<u64>| {
        column(heading, rows, |r| cell(fill(&r.measurement)))
    };
    let before = [
        own("gpu_mem", |r| spreadsheet_text(&r.gpu_mem)),
        own("fits", |r| r.fits().to_string()),
    ];
    let mut after = vec![
        own("objective", |r| match &r.objective[..] {
            [number] => number.to_string(),
            all => spreadsheet_text(&Vec::from_iter(all.iter().map(Value::to_string)).join(" ")),
        }),
        trial("peak_tensor_bytes", |m| m.peak_tensor_bytes),
        trial("peak_reserved_bytes", |m| m.peak_reserved_bytes),
        own("host_peak_bytes", |r| {
            cell(host_peak(&r.measurement).filter(|_| r.fits()))
        }),
        own("budget_bytes", |r| r.budget_bytes.to_string()),
        own("capacity_bytes", |r| r.capacity_bytes.to_string()),
        own("evidence", |r| r.evidence.to_string()),
        own("device", |r| r.device.to_string()),
        own("proven", |r| r.proven.to_string()),
        own("stale", |r| r.stale.to_string()),
        own("format", |_| u32::from(Version).to_string()),
    ];
    after.extend_from_slice(added);
    if rows.iter().any(|r| !r.failing_cards().is_empty()) {
        after.push(own("not_on", |r| {
            spreadsheet_text(&r.failing_cards().join(" "))
        }));
    }
    render(&before, rows.iter().map(|r| r.config.as_ref()), &after)
}

pub(super) fn trials_csv(rows: &[Trial]) -> Vec<u8> {
    let own = |heading, fill: fn(&Trial) -> String| column(heading, rows, fill);
    let trial = |heading, fill: fn(&Measurement) -> String| {
        column(heading, rows, |t| fill(&t.result.measurement))
    };
    let before = [
        own("at", |t| t.at.to_string()),
        own("outcome", |t| t.result.outcome.to_string()),
    ];
    let after = [
        trial("peak_tensor_bytes", |m| cell(m.peak_tensor_bytes)),
        trial("peak_reserved_bytes", |m| cell(m.peak_reserved_bytes)),
        trial("host_peak_bytes", |m| cell(host_peak(m))),
        own("budget_bytes", |t| t.budget_bytes.to_string()),
        trial("oom_kind", |m| cell(m.oom.map(|oom| oom.kind))),
        trial("oom_phase", |m| cell(m.oom.and_then(|oom| oom.phase))),
        own("evidence", |t| {
            cell(t.result.has_verdict().then_some(t.result.evidence))
        }),
        own("device", |t| t.setup.device.to_string()),
        own("card", |t| text_cell(&t.result.card)),
        own("seconds", |t| format!("{:.3}", t.result.seconds)),
        trial("step_seconds", |m| cell(m.timing.map(|t| t.step_seconds))),
        trial("samples_per_second", |m| {
            cell(m.timing.and_then(|t| t.samples_per_second))
        }),
        own("build", |t| spreadsheet_text(&t.setup.build)),
        own("log", |t| text_cell(&t.log)),
        own("format", |_| u32::from(Version).to_string()),
    ];
    render(&before, rows.iter().map(|t| Some(&t.config)), &after)
}

pub fn column<T>(heading: &str, rows: &[T], fill: impl Fn(&T) -> String) -> CsvColumn {
    (heading.into(), rows.iter().map(fill).collect())
}

/// The knobs' columns go between the others.
fn render<'a>(
    before: &[CsvColumn],
    configs: impl Iterator<Item = Option<&'a Config>>,
    after: &[CsvColumn],
) -> Vec<u8> {
    let configs = Vec::from_iter(configs);
    let knobs: IndexSet<_> = configs.iter().flatten().flat_map(|c| c.0.keys()).collect();
    let knob_column = |knob: &String| {
        let heading = match before.iter().chain(after).any(|(taken, _)| taken == knob) {
            true => format!("space.{knob}"),
            false => spreadsheet_text(knob),
        };
        column(&heading, &configs, |config| {
            match config.and_then(|c| c.0.get(knob)) {
                Some(Value::Text(text)) => spreadsheet_text(text),
                other => cell(other),
            }
        })
    };
    let knobs = Vec::from_iter(knobs.into_iter().map(knob_column));
    let columns = || before.iter().chain(&knobs).chain(after);
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |row: Vec<&String>| writer.write_record(row).expect("rows are equally long");
    write(columns().map(|(heading, _)| heading).collect());
    for row in 0..configs.len() {
        write(columns().map(|(_, cells)| &cells[row]).collect());
    }
    writer.into_inner().expect("writing to memory cannot fail")
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
fn spreadsheet_text(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula {
        format!("'{text}")
    } else {
        text.into()
    }
}

pub fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn text_cell(text: &Option<String>) -> String {
    spreadsheet_text(text.as_deref().unwrap_or_default())
}

fn host_peak(measurement: &Measurement) -> Option<u64> {
    measurement.host.map(|host| host.unique_bytes)
}

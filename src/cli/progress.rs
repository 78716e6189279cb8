//! A bar on a terminal, and a line for each trial elsewhere.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::output;
use crate::exec::Job;
use crate::gpu::size::human;
use crate::record::{Reason, TrialResult};
use crate::space::Space;
use crate::study::{Observer, label};

pub struct Progress {
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
    ended: Cell<usize>,
    /// For the run that started last.
    reason: Cell<Reason>,
}

impl Progress {
    pub fn new() -> Self {
        let bar = if io::stderr().is_terminal() {
            ProgressBar::no_length()
        } else {
            ProgressBar::hidden()
        };
        // A search cannot know its length, so the bar sweeps to and fro.
        let frames = (0..8)
            .chain((1..9).rev())
            .map(|at| format!("[{:at$}===>{:rest$}]", "", "", rest = 8 - at));
        let frames: Vec<_> = frames.collect();
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3}  {wide_msg}");
        let style = style.expect("the template is valid");
        bar.set_style(style.tick_strings(&frames.iter().map(String::as_str).collect::<Vec<_>>()));
        Self {
            bar,
            ended: Cell::new(0),
            reason: Cell::new(Reason::First),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn noun(job: &Job) -> &'static str {
    job.rehearsal.map_or("trial", |_| "rehearsal")
}

impl Observer for Progress {
    fn trial_started(&self, space: &Space, job: &Job) {
        if self.bar.is_hidden() {
            return;
        }
        if self.bar.prefix().is_empty() {
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
        let (number, config) = (self.ended.get() + 1, label(space, &job.config));
        self.bar
            .set_prefix(format!("{} {number} ({}): {config}", noun(job), job.device));
        self.bar.set_message(self.bar.prefix());
    }

    fn run_started(&self, reason: Reason) {
        self.reason.set(reason);
    }

    fn trial_is(&self, doing: &str) {
        let again = match self.reason.get() {
            Reason::First => String::new(),
            reason => format!(" (again, {reason})"),
        };
        self.bar
            .set_message(format!("{}, {doing}{again}", self.bar.prefix()));
    }

    fn trial_ended(&self, space: &Space, job: &Job, report: &TrialResult) {
        self.ended.update(|count| count + 1);
        if report.has_verdict() && !self.bar.is_hidden() {
            return;
        }
        let peak = report
            .measurement
            .peak_tensor_bytes
            .map(|peak| format!("peak {}", human(peak)));
        let detail = report
            .detail
            .as_deref()
            .and_then(|detail| detail.lines().next());
        let detail = detail
            .or(peak.as_deref())
            .map(|detail| format!(", {detail}"));
        self.note(&format!(
            "{} {} of {} ({}, budget {}): {}: {}{}",
            noun(job),
            self.ended.get(),
            space.path.file_stem().unwrap_or_default().display(),
            job.device,
            human(job.limits.budget_bytes),
            label(space, &job.config),
            report.outcome,
            detail.unwrap_or_default(),
        ));
    }

    fn note(&self, message: &str) {
        self.bar.suspend(|| output::note(message));
    }

    fn warn(&self, message: &str) {
        self.bar.suspend(|| output::warn(message));
    }
}

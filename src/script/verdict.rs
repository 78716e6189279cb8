//! Decides what a finished command showed. When in doubt, it did not show a fit.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use signal_hook::consts::SIGKILL;

use super::probe::{End, Place, ProbeRecord};
use super::{completeness, phantom, ranks, tenants};
use crate::diagnose;
use crate::oom::{self, Kind, Sighting};
use crate::record::{
    HostMemory, Inputs, Measurement, Oom, OomKind, Seen, Site, Skipped, TrialResult, Unseen,
    Warning, WarningKind,
};
use crate::space::Probe;
use crate::workload::Limits;

const PEAK_LINE: &str = "autotune: peak_bytes=";

/// What could be seen of a command from outside.
pub struct CommandEnding<'a> {
    pub status: ExitStatus,
    /// Both of its output streams.
    pub log: &'a str,
    pub host: Option<HostMemory>,
}

pub(super) struct Judge<'a> {
    pub probe: Probe,
    pub rehearses: bool,
    /// The machine that ran it only stood in for the one that will train.
    pub on_phantom: bool,
    pub limits: Limits,
    pub ending: CommandEnding<'a>,
    /// One for each process that imported PyTorch, in the order in which they started.
    pub records: Vec<ProbeRecord>,
}

/// The result of a trial that says nothing about its configuration.
type NoVerdict = Box<TrialResult>;

impl Judge<'_> {
    pub fn verdict(&self) -> TrialResult {
        let mut result = (self.measurement()).map_or_else(|none| *none, TrialResult::of);
        ranks::describe(&self.records, &mut result.measurement);
        result
    }

    fn ends(&self) -> impl Iterator<Item = &End> {
        self.records.iter().flat_map(|record| &record.end)
    }

    fn measurement(&self) -> Result<Measurement, NoVerdict> {
        self.check_probe()?;
        let probed = self.records.iter().any(ProbeRecord::used_gpu);
        let mut measurement = if probed {
            merge(&self.records, self.limits.budget_bytes)
        } else {
            Measurement::default()
        };
        measurement.host = self.host();
        measurement.rehearsed = probed && self.rehearses;
        (measurement.work, measurement.job) = ranks::work(&self.records, self.rehearses).unzip();
        if probed && self.on_the_gpu().all(|it| it.any_architecture) {
            let of_each = (self.on_the_gpu()).filter_map(|it| it.alike_architectures.clone());
            match of_each.reduce(|all, each| &all & &each) {
                Some(alike) => measurement.alike_architectures.extend(alike),
                None => measurement.any_architecture = true,
            }
        }
        let has_finished = |record: &ProbeRecord| record.end == Some(End::Finished);
        measurement.ran_past_oom = measurement.oom.is_some() && self.on_the_gpu().all(has_finished);
        if measurement.oom.is_none() {
            measurement.oom = self.oom_from_outside()?;
        }
        if measurement.oom.is_some() {
            measurement.oom_site = self.site();
            return Ok(measurement);
        }
        for end in self.ends() {
            if let End::Incomplete(cause) = end {
                return Err(TrialResult::crash(format!("nothing was measured: {cause}")).into());
            }
        }
        if !probed {
            let peak = self.printed_peak().map_err(TrialResult::crash)?;
            measurement.peak_tensor_bytes = peak;
            measurement.peak_reserved_bytes = peak;
        }
        if oom::classify(self.ending.log).is_some_and(|seen| seen.kind != Kind::Ambiguous) {
            measurement.warn(Warning::OomInLog);
        }
        // Ranks that share a card each kept to the cap, and a plain program may ignore it.
        if measurement.peak_reserved_bytes > Some(self.limits.budget_bytes) {
            measurement.oom = Some(self.oom(OomKind::Device, None));
            measurement.ran_past_oom = !probed;
        } else if probed {
            for unseen in self.unseen().into_iter().map(Into::into) {
                if !measurement.unseen.contains(&unseen) {
                    measurement.unseen.push(unseen);
                }
            }
        }
        Ok(measurement)
    }

    fn unseen(&self) -> Vec<Unseen> {
        let of_process = |record: &ProbeRecord| completeness::unseen(&record.skips, self.rehearses);
        let mut unseen = Vec::from_iter(self.records.iter().flat_map(of_process));
        unseen.extend(self.records.iter().find_map(|it| it.uncounted.clone()));
        for warning in self.records.iter().flat_map(|it| &it.warnings) {
            if let Warning::OwnRuntime { file } = warning {
                unseen.push(Unseen::OwnRuntime { file: file.clone() });
            }
        }
        if self.has_failed() && self.ends().all(|end| *end != End::GaveUp) {
            let (place, error) = (String::new(), self.ending.status.to_string());
            unseen.push(Unseen::ScriptFailed { place, error });
        }
        unseen
    }

    /// The real run's: what was sampled, with the weights and the steps that the trial left out.
    fn host(&self) -> Option<HostMemory> {
        let sum = |figure: fn(&ProbeRecord) -> u64| self.records.iter().map(figure).sum::<u64>();
        let in_training = sum(|record| record.host_growth_bytes + record.host_weights.held_bytes);
        let while_loading = sum(|record| record.host_weights.peak_bytes);
        let grown = self.ending.host.map(|host| HostMemory {
            unique_bytes: while_loading.max(host.unique_bytes + in_training),
            resident_sum_bytes: while_loading.max(host.resident_sum_bytes + in_training),
            ..host
        });
        grown.map(|host| ranks::host_of_node(&self.records, host))
    }

    fn on_the_gpu(&self) -> impl Iterator<Item = &ProbeRecord> {
        self.records.iter().filter(|record| record.used_gpu())
    }

    /// A wrapper such as `python train.py | tee log` hides the script's exit status.
    fn has_failed(&self) -> bool {
        let unfinished = |record: &ProbeRecord| {
            // A script may kill its helpers, and the probe does when it stops a script.
            let is_child = record.tenant.as_ref().is_some_and(|it| it.is_child);
            let has_outlived_it = self.ends().any(|end| *end == End::Finished);
            match record.end {
                None => !(is_child && has_outlived_it && record.rank.is_none()),
                Some(ref end) => matches!(end, End::Raised { .. } | End::GaveUp),
            }
        };
        let is_our_doing = self.records.iter().any(|record| record.stopped_kernel);
        !(self.ending.status.success() || is_our_doing) || self.on_the_gpu().any(unfinished)
    }

    /// Such a failure leaves an answer that is a short trial's, or better.
    fn failed_late_in_a_rehearsal(&self) -> bool {
        let got_far = |record: &ProbeRecord| {
            record.progress.is_steady && !matches!(record.end, Some(End::Raised { .. }))
        };
        self.rehearses && self.on_the_gpu().next().is_some() && self.on_the_gpu().all(got_far)
    }

    fn place(&self) -> Option<&Place> {
        (self.records.iter().rev()).find_map(|record| record.progress.place.as_ref())
    }

    fn site(&self) -> Option<Site> {
        let told = (self.records.iter()).find_map(|record| Some(&record.ran_out()?.site));
        told.or(self.place().map(|place| &place.site)).cloned()
    }

    fn check_probe(&self) -> Result<(), NoVerdict> {
        if let Some(feature) = phantom::refusal(self.ending.log) {
            let cause = format!(
                "the phantom GPU cannot run {feature}; turn that off, or use --device cuda"
            );
            return Err(TrialResult::crash(cause).into());
        }
        // A rank that runs out of memory takes the others down, and their errors say nothing.
        if self.records.iter().any(|record| record.oom().is_some()) {
            return Ok(());
        }
        self.ends().try_for_each(|end| match end {
            End::Failed(cause) => Err(TrialResult::crash(cause).into()),
            _ => Ok(()),
        })
    }

    /// An OOM that the probe did not report. Any other failure is an error.
    fn oom_from_outside(&self) -> Result<Option<Oom>, NoVerdict> {
        let CommandEnding { status, log, .. } = self.ending;
        if let (Some(host), Some(limit)) = (self.host(), self.limits.host_bytes)
            && host.unique_bytes > limit
        {
            return Ok(Some(self.oom(OomKind::Host, None)));
        }
        // The probe sees an OOM that a script swallows, so in a run that passed, words are only words.
        if !self.has_failed() {
            return Ok(None);
        }
        let seen = oom::classify(log);
        let was_killed =
            shell_code(status) == 128 + SIGKILL || seen.is_some_and(|it| it.was_killed);
        let no_verdict = match seen {
            Some(Sighting {
                kind: Kind::Device,
                requested_bytes,
                ..
            }) => return Ok(Some(self.oom(OomKind::Device, requested_bytes))),
            seen if self.ran_this_machine_short(seen, was_killed) => TrialResult::crash(
                "this machine seems to have run out of RAM or shared memory, which says nothing \
                 of the one that will train; free some, lower --jobs, or set --host-mem below \
                 what this machine has",
            ),
            Some(Sighting {
                kind: Kind::Host,
                requested_bytes,
                ..
            }) => return Ok(Some(self.oom(OomKind::Host, requested_bytes))),
            _ if was_killed => {
                TrialResult::ambiguous(OomKind::Host, "the command was killed with SIGKILL")
            }
            Some(_) => TrialResult::ambiguous(
                OomKind::Device,
                "the command failed with an error that running out of memory can cause",
            ),
            None if self.failed_late_in_a_rehearsal() => return Ok(None),
            None => TrialResult::crash(self.describe_failure()),
        };
        Err(no_verdict.into())
    }

    /// Only a request above `--host-mem` would have failed on the target too.
    fn ran_this_machine_short(&self, seen: Option<Sighting>, was_killed: bool) -> bool {
        let on_host = seen.is_some_and(|seen| matches!(seen.kind, Kind::Host | Kind::SharedMemory));
        let requested = seen.and_then(|seen| seen.requested_bytes);
        let is_over_limit = (self.limits.host_bytes).is_some_and(|limit| requested > Some(limit));
        self.on_phantom && !self.records.is_empty() && (on_host || was_killed) && !is_over_limit
    }

    fn oom(&self, kind: OomKind, requested_bytes: Option<u64>) -> Oom {
        let place = self.place();
        Oom {
            kind,
            phase: place.map(|place| place.phase),
            step: place.map(|place| place.step),
            requested_bytes,
        }
    }

    fn describe_failure(&self) -> String {
        let status = self.ending.status;
        let how = match (status.code(), status.signal()) {
            (Some(0), _) => "the script failed, though the command around it exited with 0".into(),
            (Some(code), _) => format!("the command exited with {code}"),
            (None, signal) => format!("signal {} ended the command", signal.unwrap_or(0)),
        };
        let hint = self.records.iter().find_map(hint);
        hint.map_or(how.clone(), |hint| format!("{how} ({hint})"))
    }

    /// The greatest of the peaks that a program without the probe printed.
    fn printed_peak(&self) -> Result<Option<u64>, String> {
        let mut peak = None;
        for line in self.ending.log.split(['\n', '\r']) {
            if let Some((_, figure)) = line.split_once(PEAK_LINE) {
                let bad = |_| format!("`{}` does not end in a whole number of bytes", line.trim());
                peak = peak.max(Some(figure.trim().parse().map_err(bad)?));
            }
        }
        if self.probe == Probe::Pytorch || (self.probe == Probe::Auto && peak.is_none()) {
            return Err(self.why_nothing_was_measured().into());
        }
        Ok(peak)
    }

    fn why_nothing_was_measured(&self) -> &'static str {
        if self.records.is_empty() {
            "nothing was measured: the probe saw no PyTorch. If this is another kind of program, \
             set `probe = \"none\"`; if it is PyTorch, keep its variables and drop Python's -I, -E and -S"
        } else {
            "nothing was measured: the script put no tensor on the GPU; \
             check that it chooses `cuda`, and that the device is not `cpu`"
        }
    }
}

/// Names what the trial changed that could have made this process raise its error.
fn hint(record: &ProbeRecord) -> Option<&'static str> {
    use Skipped::{Epoch, LibraryEpoch, Validation};
    let Some(End::Raised { misses_a_file }) = record.end else {
        return None;
    };
    let mut skipped = record.skips.iter().map(|recorded| recorded.skip.what);
    if misses_a_file {
        Some("trials hold back what a script writes; AUTOTUNE_WRITABLE in [env] exempts a folder")
    } else if (record.warnings.iter()).any(|it| matches!(it, Warning::WeightsReadAsZeros { .. })) {
        Some("weights on the host are zeros; AUTOTUNE_HOST_WEIGHTS = \"real\" in [env] stops that")
    } else if skipped.any(|what| matches!(what, Epoch | LibraryEpoch | Validation)) {
        Some("trials repeat batches; AUTOTUNE_WHOLE_LOADERS = \"all\" in [env] stops that")
    } else {
        None
    }
}

/// The exit code as a shell gives it: 128 and the number of a signal that ended the process.
pub fn shell_code(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

fn seen(records: &[ProbeRecord]) -> Seen {
    let progress = records.iter().map(|record| &record.progress);
    Seen {
        epochs: progress.clone().filter_map(|it| it.epochs).max(),
        steps: progress.map(|it| it.steps).max().unwrap_or(0),
        longest_sample: records.iter().filter_map(|it| it.longest_sample).max(),
        largest_inputs: Inputs::largest(records.iter().flat_map(|record| &record.inputs)),
    }
}

/// The fullest card and the worst of each phase, over all processes.
pub(super) fn merge(records: &[ProbeRecord], budget_bytes: u64) -> Measurement {
    let steps = Vec::from_iter(records.iter().flat_map(|record| record.steps.clone()));
    let (peak_tensor_bytes, peak_reserved_bytes) = ranks::fullest(records);
    let mut merged = Measurement {
        peak_tensor_bytes,
        peak_reserved_bytes,
        phases: diagnose::measurement(&steps, budget_bytes).phases,
        skips: completeness::account(records.iter().flat_map(|record| &record.skips)),
        oom: records.iter().find_map(ProbeRecord::oom),
        seen: Some(seen(records)),
        ..Measurement::default()
    };
    tenants::add_up(records, &mut merged);
    let held = records.iter().filter_map(|record| record.held_bytes).max();
    merged.outside_allocator_bytes =
        held.map(|held| held.saturating_sub(merged.peak_reserved_bytes.unwrap_or(0)));
    for record in records {
        let mut judged = diagnose::measurement(&record.steps, budget_bytes);
        // A store that has filled up and stopped is no leak.
        (judged.warnings)
            .retain(|notice| !(record.has_stopped_growing && notice.is(WarningKind::Leak)));
        merged.timing = merged.timing.or(judged.timing);
        merged.survey = merged.survey.take().or_else(|| record.survey.clone());
        merged.parameters = merged.parameters.max(record.progress.parameters);
        for warning in &record.warnings {
            if let Warning::VariableShapes { .. } | Warning::VariableInputs = warning {
                let typical = diagnose::ordinary_peak(&record.steps);
                merged.typical_peak_tensor_bytes = merged.typical_peak_tensor_bytes.max(typical);
                // Its first batch may simply have been larger than the next.
                (judged.warnings).retain(|notice| !notice.is(WarningKind::FirstStepSpike));
            }
            merged.warn(warning.clone());
        }
        (record.assumed.iter().cloned()).for_each(|assumption| merged.assume(assumption));
        (judged.warnings.into_iter()).for_each(|notice| merged.warn(notice));
    }
    merged
}

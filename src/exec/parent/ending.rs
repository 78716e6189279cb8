//! Reads an outcome from the way a worker, or the launcher in front of it, ended.

use std::process::ExitStatus;

use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use crate::exec::{Finished, Job, Runnable};
use crate::oom;
use crate::record::{Device, OomKind, TrialResult};
use crate::script::shell_code;

/// What Slurm prints when it takes a job away, whatever the job then says of itself.
const TAKEN_AWAY: [&str; 4] = [
    " CANCELLED AT ",
    "Job step aborted",
    "has been revoked",
    "Node failure",
];

pub struct WorkerEnding {
    pub status: ExitStatus,
    pub finished: Option<Finished>,
    /// The worker's and the launcher's own output. A command's comes inside `finished`.
    pub stdout: String,
    pub stderr: String,
}

impl WorkerEnding {
    pub fn interpret(mut self, job: &Job, launched: bool) -> Finished {
        let mut finished = self.finished.take().unwrap_or_else(|| {
            let report = if launched {
                self.launcher_failed()
            } else {
                self.worker_died(job)
            };
            report.into()
        });
        if launched {
            finished.report = self.overruled_by_scheduler(finished.report);
        }
        for own_output in [self.stdout.trim(), self.stderr.trim()] {
            if !own_output.is_empty() {
                finished.log.extend([own_output, "\n"]);
            }
        }
        finished
    }

    fn overruled_by_scheduler(&self, report: TrialResult) -> TrialResult {
        if self.says_host_oom() {
            report.into_oom(OomKind::Host)
        } else if TAKEN_AWAY.iter().any(|words| self.stderr.contains(words)) {
            TrialResult::lost("the scheduler cancelled its job")
        } else {
            report
        }
    }

    fn launcher_failed(&self) -> TrialResult {
        TrialResult::lost(format!(
            "the launcher ended without a result ({})",
            self.status
        ))
    }

    fn worker_died(&self, job: &Job) -> TrialResult {
        let detail = format!("its worker ended without a result ({})", self.status);
        // Only there can the worker itself outgrow the machine.
        let trains_here = matches!(job.work, Runnable::Workload(_)) && job.device == Device::Cpu;
        match shell_code(self.status) - 128 {
            SIGKILL if trains_here => TrialResult::ambiguous(OomKind::Host, detail),
            SIGKILL | SIGTERM | SIGINT | SIGHUP => TrialResult::lost(detail),
            _ if trains_here && self.says_host_oom() => {
                TrialResult::crash(detail).into_oom(OomKind::Host)
            }
            _ => TrialResult::crash(detail),
        }
    }

    fn says_host_oom(&self) -> bool {
        oom::classify(&self.stderr).is_some_and(|seen| seen.kind == oom::Kind::Host)
    }
}

//! The allocations of a script's run, as `record/trace.py` writes them, and what follows from them.
//!
//! A position in a trace is the number of allocations and frees before it.

mod holdings;
mod owners;
mod peak;
mod replay;
#[cfg(test)]
mod tests;
mod trust;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;

pub use self::peak::Described;
use self::peak::Step;
use self::replay::Replay;
pub(super) use self::trust::{doubt, replay, went_by_budget};
use super::probe;
use crate::record::NoReplay;

/// One line of a process's trace.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Piece(Piece),
    /// One that set a new peak, and ended where the last piece does.
    Step(Step),
    End(()),
    /// The addresses of cuBLAS's, which PyTorch counts among the tensors.
    Workspaces(Vec<u64>),
}

#[derive(Deserialize)]
struct Piece {
    changes: Vec<Change>,
    /// The positions at which the script emptied PyTorch's cache.
    emptied: Vec<u64>,
    /// After these changes, as is the reading.
    position: u64,
    reading: Reading,
}

/// The address of a block, and the bytes that were asked for. They are negative where it is freed.
#[derive(Clone, Copy, Deserialize)]
struct Change(u64, i64);

/// What PyTorch's allocator says of itself.
#[derive(Clone, Copy, Default, Deserialize)]
struct Reading {
    reserved_bytes: u64,
    /// How often it had given back its cache, if it counts that.
    releases: Option<u64>,
}

/// Of one process, on one card.
#[derive(Default)]
pub struct Trace {
    /// The position of the first change. It is zero unless some were lost.
    start: u64,
    changes: Vec<Change>,
    emptied: Vec<u64>,
    /// After the last change.
    reading: Reading,
    has_ended: bool,
    last_step: Option<Step>,
    /// Of the highest peak.
    pub described: Option<Described>,
}

/// Those in `scratch`.
pub fn traces(scratch: &Path) -> io::Result<Vec<Trace>> {
    let read = |path| Trace::read(BufReader::new(File::open(path)?));
    probe::files(scratch, "trace")?
        .into_iter()
        .map(read)
        .collect()
}

impl Trace {
    fn read(file: impl BufRead) -> io::Result<Self> {
        let mut trace = Self::default();
        for line in file.lines() {
            match serde_json::from_str(&line?) {
                Ok(Line::Piece(piece)) => trace.add(piece),
                Ok(Line::Step(step)) => {
                    trace.described = Some(peak::describe(&trace, &step));
                    trace.last_step = Some(step);
                }
                Ok(Line::Workspaces(addresses)) => {
                    (trace.described.iter_mut()).for_each(|it| it.leave_out(&addresses));
                }
                Ok(Line::End(())) => trace.has_ended = true,
                // It was killed in the middle of a line.
                Err(_) => break,
            }
        }
        Ok(trace)
    }

    fn end(&self) -> u64 {
        self.start + self.changes.len() as u64
    }

    fn add(&mut self, piece: Piece) {
        let start = piece.position.saturating_sub(piece.changes.len() as u64);
        if start != self.end() {
            (self.start, self.changes) = (start, Vec::new());
        }
        self.changes.extend(piece.changes);
        self.emptied.extend(piece.emptied);
        self.reading = piece.reading;
    }

    /// It holds only if it gives what the run itself reserved, under its own budget.
    fn replay(&self, budget_bytes: u64, reserved_bytes: u64) -> Result<Replay, NoReplay> {
        if self.start > 0 {
            return Err(NoReplay::TooLong);
        } else if !self.has_ended {
            return Err(NoReplay::CutShort);
        }
        let replay = Replay::of(self)?;
        replay.check(budget_bytes, self.reading, reserved_bytes)?;
        Ok(replay)
    }
}

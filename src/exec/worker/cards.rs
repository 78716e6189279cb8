//! Gives a trial its local cards to itself, and reads what others hold of them.

use std::env;
use std::fs::{File, TryLockError};
use std::thread;
use std::time::Duration;

use super::runs::LocalCards;
use super::supervisor::{Cut, Supervisor};
use crate::exec::Job;
use crate::exec::clock::{Stopwatch, TICK};
use crate::gpu::local::{LocalCard, visible};
use crate::gpu::size::MIB;
use crate::record::TrialResult;

/// The driver takes a moment to count the memory of a process that has just ended as free.
const RELEASE_DELAY: Duration = Duration::from_millis(500);
/// What a display holds changes by this much without anyone starting a job.
pub(super) const DRIFT_BYTES: u64 = 64 * MIB;

/// No other autotune trial on this machine uses these cards until this is dropped.
pub(super) struct Cards {
    /// In the order in which the trial numbers them.
    cards: Vec<LocalCard>,
    _turns: Vec<Option<File>>,
}

/// The cards before a trial's first run on them.
pub(super) struct Baseline {
    pub cards: Vec<LocalCard>,
    pub display_bytes: u64,
}

/// What other processes did on the cards during a run, as far as it lasted until after it.
#[derive(Clone, Default)]
pub(super) struct CardUse {
    /// This came off the run's budget.
    pub display_bytes: u64,
    /// The run may have taken this without free memory showing it.
    pub released_bytes: u64,
    /// The run's figure may include this.
    pub taken_bytes: u64,
    /// Set if they left less than the run was allowed.
    pub crowding: Option<String>,
}

impl Cards {
    pub fn take(job: &Job, supervisor: &mut Supervisor) -> Result<Self, Box<TrialResult>> {
        let cards = suitable(job).map_err(TrialResult::crash)?;
        // Every worker takes its turns in the same order, so no two wait for each other.
        let mut uuids = Vec::from_iter(cards.iter().map(|card| &card.uuid));
        uuids.sort();
        let turns: Result<_, _> = uuids
            .iter()
            .map(|uuid| take_turn(uuid, supervisor))
            .collect();
        let _turns = turns.map_err(|cut| cut.report(job))?;
        Ok(Self { cards, _turns })
    }

    pub fn described(&self, job: &Job) -> LocalCards {
        let differs = |card: &LocalCard| card.compute != Some(job.card.compute_capability);
        LocalCards {
            name: self.cards[0].name.clone(),
            stand_in_for: (job.named_card.clone()).filter(|_| self.cards.iter().any(differs)),
        }
    }

    pub fn baseline(&self, job: &Job) -> Result<Baseline, Box<TrialResult>> {
        let cards = self.read(|now| all_have_room(now, job).is_ok())?;
        let mut display_bytes = 0;
        for card in &cards {
            let held = card.display_bytes(needed_bytes(job), job.card.capacity_bytes);
            display_bytes = display_bytes.max(held.map_err(TrialResult::lost)?);
        }
        Ok(Baseline {
            cards,
            display_bytes,
        })
    }

    /// Call it after a run of `job`.
    pub fn use_since(&self, before: &Baseline, job: &Job) -> Result<CardUse, Box<TrialResult>> {
        let mut used = CardUse {
            display_bytes: before.display_bytes,
            ..CardUse::default()
        };
        // A Burn trial holds its memory until the worker exits.
        if job.launch().is_some() {
            let after = self.read(|now| largest_fall(&before.cards, now) <= DRIFT_BYTES)?;
            used.released_bytes = largest_fall(&after, &before.cards);
            used.taken_bytes = largest_fall(&before.cards, &after);
            used.crowding = all_have_room(&after, job).err();
        }
        Ok(used)
    }

    /// The cards as they are once `is_ready` holds, or after a moment if it does not.
    fn read(
        &self,
        is_ready: impl Fn(&[LocalCard]) -> bool,
    ) -> Result<Vec<LocalCard>, Box<TrialResult>> {
        let mut stopwatch = Stopwatch::start();
        loop {
            let all = visible().map_err(TrialResult::lost)?;
            let find = |card: &LocalCard| all.iter().find(|now| now.uuid == card.uuid).cloned();
            let now: Option<Vec<_>> = self.cards.iter().map(find).collect();
            let now = now.ok_or_else(|| TrialResult::lost("NVML can no longer read its card"))?;
            if is_ready(&now) || stopwatch.read() > RELEASE_DELAY {
                return Ok(now);
            }
            thread::sleep(TICK);
        }
    }
}

fn needed_bytes(job: &Job) -> u64 {
    job.limits.budget_bytes + job.overhead_bytes
}

fn all_have_room(cards: &[LocalCard], job: &Job) -> Result<(), String> {
    (cards.iter()).try_for_each(|card| card.has_free(needed_bytes(job)))
}

/// In free memory, on any one card.
fn largest_fall(from: &[LocalCard], to: &[LocalCard]) -> u64 {
    let fall = |(from, to): (&LocalCard, &LocalCard)| from.free_bytes.saturating_sub(to.free_bytes);
    from.iter().zip(to).map(fall).max().unwrap_or(0)
}

fn suitable(job: &Job) -> Result<Vec<LocalCard>, String> {
    let mut cards = visible().map_err(|reason| format!("no CUDA card: {reason}"))?;
    let (needed, found) = (job.cards_needed(), cards.len());
    if found < needed {
        return Err(format!("the trial needs {needed} cards, and sees {found}"));
    }
    cards.truncate(needed);
    cards
        .iter()
        .try_for_each(|card| card.can_hold(job.card.capacity_bytes))?;
    Ok(cards)
}

/// Waits until no other autotune trial on this machine has the card. A lock file that cannot
/// be had is no reason to stop: the checks of free memory still hold.
fn take_turn(uuid: &str, supervisor: &mut Supervisor) -> Result<Option<File>, Cut> {
    let path = env::temp_dir().join(format!("autotune-{uuid}.lock"));
    let Ok(file) = File::open(&path).or_else(|_| File::create_new(&path)) else {
        return Ok(None);
    };
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        supervisor.check()?;
        thread::sleep(TICK);
    }
    Ok(Some(file))
}

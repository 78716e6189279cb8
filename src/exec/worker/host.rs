//! Samples the host RAM of a trial's processes. Without Linux's `/proc` it finds nothing.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use procfs_core::FromRead;
use procfs_core::process::{MemoryMaps, VmFlags};
use rustix::process::Signal;

use crate::exec::tree::ProcessTree;
use crate::record::HostMemory;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// A sample walks every page table, so pausing this many times as long keeps its cost near 10%.
const PAUSE_PER_SAMPLE: u32 = 9;
/// While the processes are no larger than they have been, and no limit applies, it is near 2%.
const PAUSE_PER_IDLE_SAMPLE: u32 = 49;
/// Resident sizes that rise by this share of their record may have made a new peak.
const NOTABLE_RISE: u64 = 50;

pub(super) struct HostMeter {
    peak: Arc<Mutex<Option<HostMemory>>>,
    /// Dropping it ends the thread.
    _running: Sender<()>,
}

impl HostMeter {
    /// Kills the processes if they pass `limit`, before the host starts to swap.
    pub fn start(tree: ProcessTree, limit: Option<u64>) -> Self {
        let (running, stopped) = mpsc::channel();
        let peak = Arc::new(Mutex::new(None));
        let shared = Arc::clone(&peak);
        thread::spawn(move || {
            let (mut pause, mut record, mut due) = (SHORTEST_PAUSE, 0, Instant::now());
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                let pages = tree.resident_pages();
                let has_risen = pages > record + record / NOTABLE_RISE;
                if limit.is_none() && !has_risen && started < due {
                    continue;
                }
                let now = sample(tree);
                if now.resident > 0 {
                    now.raise(&mut shared.lock().unwrap_or_else(PoisonError::into_inner));
                }
                if limit.is_some_and(|limit| now.proportional > limit) {
                    tree.signal(Signal::KILL);
                }
                let cost = started.elapsed();
                pause = SHORTEST_PAUSE.max(cost * PAUSE_PER_SAMPLE);
                (record, due) = (record.max(pages), started + cost * PAUSE_PER_IDLE_SAMPLE);
            }
        });
        Self {
            peak,
            _running: running,
        }
    }

    pub fn peak(&self) -> Option<HostMemory> {
        *self.peak.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, Default)]
struct Usage {
    /// Each page is split between the processes that share it, so their sum counts it once.
    proportional: u64,
    resident: u64,
}

impl Usage {
    fn raise(self, peak: &mut Option<HostMemory>) {
        let so_far = peak.map_or((0, 0), |peak| (peak.unique_bytes, peak.resident_sum_bytes));
        *peak = Some(HostMemory {
            unique_bytes: self.proportional.max(so_far.0),
            resident_sum_bytes: self.resident.max(so_far.1),
            from_formula: false,
        });
    }
}

fn sample(tree: ProcessTree) -> Usage {
    // The phantom GPU's memory is marked "do not copy" and "do not dump".
    let on_the_phantom = VmFlags::DC | VmFlags::DD;
    let mut total = Usage::default();
    // A fork's share of the pages that it has not written to is split with its nursery.
    for member in tree.members().into_iter().chain(tree.nursery) {
        let maps = MemoryMaps::from_file(format!("/proc/{}/smaps", member.as_raw_pid()));
        for sizes in maps.into_iter().flatten().map(|mapping| mapping.extension) {
            if !sizes.vm_flags.contains(on_the_phantom) {
                total.proportional += sizes.map.get("Pss").unwrap_or(&0);
                if Some(member) != tree.nursery {
                    total.resident += sizes.map.get("Rss").unwrap_or(&0);
                }
            }
        }
    }
    total.resident = total.resident.max(total.proportional);
    total
}

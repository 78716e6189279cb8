//! Linux dates files by a clock that lags a tick or two, so a file that changes just after a
//! moment may be dated before it.

use jiff::Timestamp;

/// The present, given once every change to come will be dated after it.
pub fn mark() -> Timestamp {
    let now = Timestamp::now();
    // The second condition ends the wait if someone sets the clock back.
    while reading() <= now && Timestamp::now() >= now {
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
    now
}

fn reading() -> Timestamp {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    Timestamp::new(time.tv_sec, time.tv_nsec as i32).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_falls_between_the_files_written_just_before_and_just_after_it() {
        let date_of_a_new_file = || {
            let found = tempfile::tempfile().unwrap().metadata().unwrap();
            Timestamp::try_from(found.modified().unwrap()).unwrap()
        };
        for _ in 0..50 {
            let (before, mark, after) = (date_of_a_new_file(), mark(), date_of_a_new_file());
            assert!(before <= mark && mark < after, "{before} {mark} {after}");
        }
    }
}

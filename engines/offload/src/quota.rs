//! Notices a disk that is held to a quota of bytes, as cloud volumes and cgroups are.
//!
//! Such a disk reads a burst at full speed, and then pauses until its quota is renewed. Its idle
//! time is saved up rather than lost, so reading ahead gains nothing, and a wrong guess still costs.
//!
//! A quota of CPU time also stretches reads, by stopping the whole process. That says nothing about
//! the disk, so a pause counts only for as long as the engine was waiting for the disk.

use std::time::{Duration, Instant};

/// A pause lasts this many times as long as the fastest read, and at least `LEAST_PAUSE`.
const SLOWDOWN: u32 = 20;
const LEAST_PAUSE: Duration = Duration::from_millis(5);
/// Fewer bytes than this between two pauses are not what caused the second.
const LEAST_BURST: u64 = 4 << 20;
/// A pause counts for this many times its own length, so a stray one soon stops counting.
const MEMORY: u32 = 5;
const LONGEST_MEMORY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Quota {
    fastest: Option<Duration>,
    burst: u64,
    binds_until: Option<Instant>,
    /// When the engine began to wait for a read, if it is waiting.
    pub waiting_since: Option<Instant>,
}

impl Quota {
    pub fn note_read(&mut self, bytes: u64, took: Duration, now: Instant) {
        let fastest = *self.fastest.insert(self.fastest.map_or(took, |it| it.min(took)));
        let waited = self.waiting_since.map_or(Duration::ZERO, |since| now - since);
        if took.min(waited) < LEAST_PAUSE.max(SLOWDOWN * fastest) {
            self.burst += bytes;
        } else if std::mem::take(&mut self.burst) >= LEAST_BURST {
            let until = now + LONGEST_MEMORY.min(MEMORY * took);
            self.binds_until = self.binds_until.max(Some(until));
        }
    }

    pub fn binds(&self, now: Instant) -> bool {
        self.binds_until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many milliseconds the quota binds after reads of 1 MiB that took these times.
    fn binding_after(milliseconds: &[f64]) -> usize {
        binding_if_waiting(milliseconds, 1.0)
    }

    /// The same, if the engine waited for only the last `share` of each read.
    fn binding_if_waiting(milliseconds: &[f64], share: f64) -> usize {
        let (mut quota, mut now) = (Quota::default(), Instant::now());
        for took in milliseconds.iter().map(|ms| Duration::from_micros((1e3 * ms) as u64)) {
            now += took;
            quota.waiting_since = (share > 0.0).then(|| now - took.mul_f64(share));
            quota.note_read(1 << 20, took, now);
        }
        (0..).take_while(|&ms| quota.binds(now + Duration::from_millis(ms))).count()
    }

    #[test]
    fn a_pause_after_a_burst_binds_for_a_time_that_follows_its_length() {
        assert_eq!(binding_after(&[0.2, 0.3, 0.2, 0.2, 60.0]), 300);
        assert_eq!(binding_after(&[0.2, 0.3, 0.2, 0.2, 6.0]), 30);
        assert_eq!(binding_after(&[0.2, 0.3, 0.2, 0.2, 60_000.0]), 5000);
    }

    #[test]
    fn a_pause_in_which_the_engine_was_computing_is_not_the_disks() {
        let reads = [0.2, 0.3, 0.2, 0.2, 20.0];
        assert_eq!([0.0, 0.1, 0.9].map(|share| binding_if_waiting(&reads, share)), [0, 0, 100]);
    }

    #[test]
    fn a_slow_disk_a_short_delay_and_a_pause_without_a_burst_do_not() {
        assert_eq!(binding_after(&[25.0, 30.0, 25.0, 40.0, 100.0]), 0);
        assert_eq!(binding_after(&[0.05, 0.05, 0.05, 0.05, 4.0]), 0);
        assert_eq!(binding_after(&[0.2, 0.2, 60.0, 0.2, 0.2, 60.0]), 0);
    }
}

//! A simulated disk and clock, which serve the engine's own queue of reads.

use std::collections::VecDeque;

use titan_cache::{Loader, Read, ReadQueue, Slot};

use crate::Timing;

/// The milliseconds that a rank's plugins have taken so far.
pub type PluginClock = Box<dyn Fn() -> f64>;

pub(crate) struct Disk {
    timing: Timing,
    queue: ReadQueue,
    /// The simulated time, in milliseconds.
    pub now: f64,
    /// The running reads, each with the time that it ends, soonest first.
    running: VecDeque<(f64, Slot)>,
    /// For each slot, its unfinished reads.
    pending: Vec<u32>,
    plugin_clock: PluginClock,
    /// How much of that is in `now`.
    pub plugin_ms: f64,
}

impl Disk {
    /// What the plugins took before, to start, is not counted.
    pub fn new(timing: Timing, slots: usize, eager: bool, plugin_clock: PluginClock) -> Self {
        Self {
            timing,
            queue: ReadQueue::new(slots, eager),
            now: 0.0,
            running: VecDeque::new(),
            pending: vec![0; slots],
            plugin_ms: plugin_clock(),
            plugin_clock,
        }
    }

    /// Lets the time pass that plugins have taken since the last call. A read that they asked for
    /// cannot start before that.
    pub fn pay_for_plugins(&mut self) {
        let paid = std::mem::replace(&mut self.plugin_ms, (self.plugin_clock)());
        self.compute(self.plugin_ms - paid);
    }

    pub fn is_ready(&self, slot: Slot) -> bool {
        self.pending[slot] == 0
    }

    /// Lets reads go on while the engine computes for this long.
    pub fn compute(&mut self, duration: f64) {
        let end = self.now + duration;
        while self.running.front().is_some_and(|&(ends, _)| ends <= end) {
            self.finish_next();
        }
        self.now = end;
    }

    /// Waits for the next read to end, and returns how long that took.
    pub fn finish_next(&mut self) -> f64 {
        let (ends, slot) = self.running.pop_front().expect("a pending slot has a read running");
        let waited = ends - self.now;
        self.now = ends;
        self.pending[slot] -= 1;
        self.queue.finish(slot);
        self.start_reads();
        waited
    }

    fn start_reads(&mut self) {
        while self.running.len() < self.timing.loaders
            && let Some(read) = self.queue.start_next()
        {
            let behind =
                self.running.back().map_or(0.0, |(ends, _)| ends + self.timing.transfer_ms);
            self.running.push_back((behind.max(self.now + self.timing.read_ms), read.slot));
        }
    }
}

impl Loader for Disk {
    fn load(&mut self, slot: Slot, _layer: usize, _expert: usize, guess: bool) {
        self.pay_for_plugins();
        self.pending[slot] += 1;
        self.queue.push(Read { slot, key: 0, guess });
        self.start_reads();
        self.compute(self.timing.read_cpu_ms);
    }

    fn promote(&mut self, slot: Slot) -> bool {
        self.queue.promote(slot);
        self.start_reads();
        !self.is_ready(slot)
    }

    fn cancel(&mut self, slot: Slot) -> bool {
        let cancelled = self.queue.cancel(slot);
        self.pending[slot] -= u32::from(cancelled);
        cancelled
    }

    fn guesses_wanted(&mut self) -> usize {
        self.pay_for_plugins();
        self.queue.guesses_wanted()
    }
}

#[test]
fn reads_overlap_as_far_as_the_loaders_and_the_transfer_time_allow() {
    let ends = |loaders, transfer_ms| {
        let timing = Timing {
            layer_ms: 0.0,
            expert_share: 0.0,
            head_ms: 0.0,
            predict_ms: 0.0,
            read_ms: 4.0,
            transfer_ms,
            read_cpu_ms: 0.0,
            loaders,
        };
        let mut disk = Disk::new(timing, 3, false, Box::new(|| 0.0));
        (0..3).for_each(|slot| disk.load(slot, 0, slot, false));
        [(); 3].map(|()| {
            disk.finish_next();
            disk.now
        })
    };
    assert_eq!(ends(1, 1.0), [4.0, 8.0, 12.0]);
    assert_eq!(ends(2, 1.0), [4.0, 5.0, 8.0]);
    assert_eq!(ends(3, 1.0), [4.0, 5.0, 6.0]);
    assert_eq!(ends(3, 4.0), [4.0, 8.0, 12.0]);
}

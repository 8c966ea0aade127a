//! How fast this disk delivers a model's experts, through the engine's own reader.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use titan_cache::{Lease, Loader};
use titan_checkpoint::{Expert, Source, WeightReader};

use crate::{ExpertReader, ReaderOptions, Reads, slot_bytes};

/// Slots to read into by turns, so that reads land in memory that no CPU cache holds.
const ROTATION_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct DiskSpeed {
    pub expert_bytes: usize,
    /// One direct read of an expert, on an idle disk.
    pub alone: Duration,
    /// The time between reads when every reader has one.
    pub shared: Duration,
}

impl DiskSpeed {
    /// Reads for twice `duration`, which should outlast any burst that a throttled disk allows.
    pub fn measure(
        experts: &[Vec<Expert>],
        sources: &[Source],
        options: ReaderOptions,
        duration: Duration,
    ) -> Result<Self> {
        DiskProbe::new(experts, sources, options)?.speed(duration)
    }
}

/// Reads a model's experts only to time them.
pub struct DiskProbe {
    reader: ExpertReader,
    expert_bytes: usize,
    layers: usize,
    experts: usize,
    slots: usize,
    threads: usize,
    reads: usize,
}

impl DiskProbe {
    pub fn new(
        experts: &[Vec<Expert>],
        sources: &[Source],
        options: ReaderOptions,
    ) -> Result<Self> {
        let (expert_bytes, threads) = (slot_bytes(experts), options.threads);
        let slots = (ROTATION_BYTES / expert_bytes).clamp(1, 256).max(2 * threads);
        let reader =
            ExpertReader::new(experts, WeightReader::open(sources, true)?, slots, None, options)?;
        let (layers, experts) = (experts.len(), experts[0].len());
        let mut probe = Self { reader, expert_bytes, layers, experts, slots, threads, reads: 0 };
        // The first pass pays for faulting the slots in.
        probe.time_per_read(threads, Duration::ZERO)?;
        Ok(probe)
    }

    /// As [`DiskSpeed::measure`].
    pub fn speed(&mut self, duration: Duration) -> Result<DiskSpeed> {
        let shared = self.time_per_read(self.threads, duration)?;
        let alone = self.time_per_read(1, duration)?;
        Ok(DiskSpeed { expert_bytes: self.expert_bytes, alone, shared })
    }

    /// Reads one expert after another while `work` runs on this thread, and returns those reads.
    pub fn read_beside(&mut self, work: impl FnOnce() -> Result<()>) -> Result<Reads> {
        let before = self.reader.reads();
        thread::scope(|scope| {
            // The sender is dropped however `work` ends.
            let (working, ended) = mpsc::channel::<()>();
            let is_working = move |_| ended.try_recv() == Err(TryRecvError::Empty);
            let reading = scope.spawn(|| self.read_while(1, is_working));
            let outcome = work();
            drop(working);
            outcome.and(reading.join().expect("reading does not panic"))
        })?;
        Ok(self.reader.reads().since(&before))
    }

    fn time_per_read(&mut self, depth: usize, duration: Duration) -> Result<Duration> {
        let (started, slots) = (Instant::now(), self.slots);
        let reads =
            self.read_while(depth, |reads| reads < slots || started.elapsed() < duration)?;
        Ok(started.elapsed() / reads as u32)
    }

    /// Keeps `depth` reads going while `proceed` allows, given their count, which it returns.
    fn read_while(&mut self, depth: usize, proceed: impl Fn(usize) -> bool) -> Result<usize> {
        let Self { layers, experts, slots, reads: first, .. } = *self;
        while proceed(self.reads - first) {
            // Stepping by layer makes consecutive reads far apart, as misses are.
            let read = self.reads;
            self.reader.load(read % slots, read % layers, read / layers % experts, false);
            self.reads += 1;
            let oldest = Lease { expert: 0, slot: (self.reads + slots - depth) % slots };
            self.reader.wait_for_any(&[oldest])?;
        }
        self.reader.wait_until_idle()?;
        Ok(self.reads - first)
    }
}

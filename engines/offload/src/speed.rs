//! How fast this disk delivers a model's experts, through the engine's own reader.

use std::time::{Duration, Instant};

use anyhow::Result;
use titan_cache::{Lease, Loader};
use titan_checkpoint::{Expert, Source, WeightReader};

use crate::{ExpertReader, ReaderOptions, slot_bytes};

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
        let expert_bytes = slot_bytes(experts);
        let slots = (ROTATION_BYTES / expert_bytes).clamp(1, 256).max(2 * options.threads);
        let mut reader =
            ExpertReader::new(experts, WeightReader::open(sources, true)?, slots, None, options)?;
        let (layers, experts) = (experts.len(), experts[0].len());
        let mut reads = 0;
        let mut time_per_read = |depth: usize, duration: Duration| -> Result<Duration> {
            let (started, first) = (Instant::now(), reads);
            while reads < first + slots || started.elapsed() < duration {
                // Stepping by layer makes consecutive reads far apart, as misses are.
                reader.load(reads % slots, reads % layers, reads / layers % experts, false);
                reads += 1;
                reader
                    .wait_for_any(&[Lease { expert: 0, slot: (reads + slots - depth) % slots }])?;
            }
            reader.wait_until_idle()?;
            Ok(started.elapsed() / (reads - first) as u32)
        };
        // The first pass pays for faulting the slots in.
        time_per_read(options.threads, Duration::ZERO)?;
        let shared = time_per_read(options.threads, duration)?;
        Ok(Self { expert_bytes, alone: time_per_read(1, duration)?, shared })
    }
}

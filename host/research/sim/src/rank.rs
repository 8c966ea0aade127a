//! One machine's cache, disk and clock.

use anyhow::Result;
use titan_cache::{ExpertCache, KnownStep, Lease, Phase};
use titan_hooks::ModelShape;

use crate::Timing;
use crate::disk::{Disk, PluginClock};

pub(crate) struct Rank {
    pub cache: ExpertCache,
    pub disk: Disk,
    predict_ms: f64,
    expert_ms: f64,
    unfinished: Vec<Lease>,
}

/// What a rank did in one layer.
pub(crate) struct LayerCost {
    pub experts: u64,
    pub stall_ms: f64,
}

impl Rank {
    pub fn new(
        cache: ExpertCache,
        model: ModelShape,
        timing: Timing,
        eager: bool,
        clock: PluginClock,
    ) -> Self {
        Self {
            disk: Disk::new(timing, cache.capacity(), eager, clock),
            cache,
            predict_ms: timing.predict_ms,
            expert_ms: timing.layer_ms * timing.expert_share / f64::from(model.top_k),
            unfinished: Vec::new(),
        }
    }

    /// Lets its reads go on until then, and returns how long that was.
    pub fn wait_until(&mut self, time: f64) -> f64 {
        let wait = (time - self.disk.now).max(0.0);
        self.disk.compute(wait);
        wait
    }

    /// Simulates one layer, from its routing to the last of this rank's experts.
    pub fn run_layer(
        &mut self,
        layer: u32,
        phase: Phase,
        routing: &impl KnownStep,
    ) -> Result<LayerCost> {
        self.cache.reroute_step(layer as usize, phase, routing)?;
        self.cache.route(layer as usize, phase, routing, &mut self.disk)?;
        if phase == Phase::Decode {
            self.disk.compute(self.predict_ms);
            self.cache.predict(routing, &mut self.disk)?;
        }
        let mut cost = LayerCost { experts: 0, stall_ms: 0.0 };
        loop {
            self.disk.pay_for_plugins();
            if self.cache.batch().is_empty() {
                return Ok(cost);
            }
            cost.experts += self.cache.batch().len() as u64;
            cost.stall_ms += self.compute_batch();
            self.cache.finish_batch(routing, &mut self.disk)?;
        }
    }

    fn compute_batch(&mut self) -> f64 {
        let mut stall_ms = 0.0;
        self.unfinished.extend_from_slice(self.cache.batch());
        while !self.unfinished.is_empty() {
            match self.unfinished.extract_if(.., |lease| self.disk.is_ready(lease.slot)).count() {
                0 => stall_ms += self.disk.finish_next(),
                ready => self.disk.compute(ready as f64 * self.expert_ms),
            }
        }
        stall_ms
    }
}

//! The decoder's loop, with time passing in place of arithmetic.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use anyhow::{Result, ensure};
use serde::Serialize;
use titan_cache::{
    CacheStats, ExpertCache, ExpertShard, KnownStep, Phase, Plugins, Pooling, Settings,
};

use crate::disk::PluginClock;
use crate::rank::Rank;
use crate::{Network, Timing, Workload};

/// The decoded tokens that a timeline shows.
const TIMELINE_TOKENS: usize = 64;

/// One setting of the cache.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// Slots per layer, on each rank.
    pub capacity: usize,
    pub pooling: Pooling,
    pub guesses_per_layer: usize,
    pub eager_guesses: bool,
    pub network: Network,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub prompt_tokens: usize,
    pub decoded_tokens: usize,
    pub cache: CacheStats,
    /// Evictions while decoding. The times below also leave out prefill.
    pub evictions: u64,
    pub time_ms: f64,
    /// The time that rank 0 waited for its disk.
    pub stall_ms: f64,
    /// The time that rank 0's plugins took.
    pub plugin_ms: f64,
    /// The time that rank 0 waited for other ranks, with nothing to compute.
    pub network_ms: f64,
    pub network_bytes: u64,
}

impl Totals {
    /// Reads for decoding: the misses, and the guesses that were not withdrawn.
    pub fn reads(&self) -> u64 {
        let prefetch = self.cache.prefetch;
        self.cache.decode.misses + prefetch.used + prefetch.wasted
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.prompt_tokens += other.prompt_tokens;
        self.decoded_tokens += other.decoded_tokens;
        self.cache += other.cache;
        self.evictions += other.evictions;
        self.time_ms += other.time_ms;
        self.stall_ms += other.stall_ms;
        self.plugin_ms += other.plugin_ms;
        self.network_ms += other.network_ms;
        self.network_bytes += other.network_bytes;
    }
}

/// How each layer's picks were found, as [token][layer], for the first tokens decoded.
#[derive(Debug, Default, Serialize)]
pub struct Timeline {
    layers: u32,
    hits: Vec<Vec<u64>>,
    misses: Vec<Vec<u64>>,
    prefetches: Vec<Vec<u64>>,
}

impl Timeline {
    fn record(&mut self, layer: u32, found: &CacheStats) {
        let used = found.prefetch.used;
        for (rows, count) in [
            (&mut self.hits, found.decode.hits - used),
            (&mut self.misses, found.decode.misses),
            (&mut self.prefetches, used),
        ] {
            match rows.last_mut() {
                Some(row) if layer > 0 => row.push(count),
                _ => rows.push(vec![count]),
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub all: Totals,
    pub families: BTreeMap<String, Totals>,
    /// In order, each with its family.
    pub sequences: Vec<(String, Totals)>,
    pub timeline: Timeline,
}

/// Replays a workload from empty caches, which stay warm between sequences. `plugins` is called
/// for each rank, and `proceed` before each step. Any fault of a plugin is an error.
pub fn simulate(
    workload: &Workload<'_>,
    cell: Cell,
    plugins: &dyn Fn() -> Result<(Plugins, PluginClock)>,
    timing: Timing,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Outcome> {
    let (model, network) = (workload.model, cell.network);
    let workload = workload.as_run(network.ranks, cell.capacity);
    ensure!(
        network.ranks == 1 || model.hidden_size > 0,
        "the trace has no `hidden_size`, so it does not say how much ranks would send"
    );
    let settings = Settings {
        model,
        pooling: cell.pooling,
        slots: cell.capacity.saturating_mul(model.layers as usize),
        expert_bytes: workload.expert_bytes,
        guesses_per_layer: cell.guesses_per_layer,
        eager_guesses: cell.eager_guesses,
        strict: true,
    };
    let rank = |rank| {
        let (shard, (plugins, clock)) = (ExpertShard { rank, ranks: network.ranks }, plugins()?);
        let predict_ms = if plugins.predictor.is_some() { timing.predict_ms } else { 0.0 };
        let cache = ExpertCache::for_shard(shard, settings, plugins)?;
        Ok(Rank::new(cache, model, Timing { predict_ms, ..timing }, cell.eager_guesses, clock))
    };
    let ranks = (0..network.ranks).map(rank).collect::<Result<_>>()?;
    let mut replay = Replay { workload, timing, network, ranks, outcome: Outcome::default() };
    replay.outcome.timeline.layers = model.layers;

    for (index, step) in workload.steps.iter().enumerate() {
        let (before, started) = (replay.stats(), replay.ranks[0].disk.now);
        if step.rows.start == step.sequence.rows.start {
            replay.outcome.sequences.push((step.sequence.family.clone(), Totals::default()));
        }
        proceed()?;
        let costs = replay.step(index)?;
        let time_ms = replay.ranks[0].disk.now - started;
        if step.rows.end == step.sequence.rows.end {
            // Ended here, so that leftover guesses count against the family that made them.
            replay.ranks.iter_mut().for_each(|rank| rank.cache.drop_guesses(&mut rank.disk));
        }

        let cache = replay.stats().since(&before);
        let totals = match step.phase {
            Phase::Prefill => Totals { prompt_tokens: step.rows.len(), cache, ..Totals::default() },
            Phase::Decode => {
                Totals { decoded_tokens: 1, cache, evictions: cache.evictions, time_ms, ..costs }
            }
        };
        replay.outcome.all += totals;
        *replay.outcome.families.entry(step.sequence.family.clone()).or_default() += totals;
        if let Some((_, sequence)) = replay.outcome.sequences.last_mut() {
            *sequence += totals;
        }
    }
    Ok(replay.outcome)
}

struct Replay<'a> {
    workload: &'a Workload<'a>,
    timing: Timing,
    network: Network,
    ranks: Vec<Rank>,
    outcome: Outcome,
}

impl Replay<'_> {
    fn stats(&self) -> CacheStats {
        let mut all = CacheStats::default();
        self.ranks.iter().for_each(|rank| all += rank.cache.stats());
        all
    }

    /// Returns the costs of stalls, plugins and the network. A chunk of a prompt is timed as one token, and
    /// not reported.
    fn step(&mut self, index: usize) -> Result<Totals> {
        let (workload, timing) = (self.workload, self.timing);
        let step = &workload.steps[index];
        let decoding = step.phase == Phase::Decode;
        let (started, plugin_ms) = (self.ranks[0].disk.now, self.ranks[0].disk.plugin_ms);
        for (number, rank) in self.ranks.iter_mut().enumerate() {
            if number > 0 {
                rank.wait_until(started + self.network.latency_ms);
            }
            if step.rows.start == step.sequence.rows.start {
                rank.cache.begin_sequence(&mut rank.disk)?;
            }
            if decoding {
                rank.cache.predict(&workload.at(index, None), &mut rank.disk)?;
            }
            rank.disk.pay_for_plugins();
        }

        let mut costs = Totals::default();
        for layer in 0..workload.model.layers {
            let before = self.stats();
            if decoding {
                let Rank { cache, disk, .. } = &mut self.ranks[0];
                let routed = workload.at(index, layer.checked_sub(1));
                cache.predict_early(&routed.before_next_layer(), disk)?;
                disk.pay_for_plugins();
            }
            self.ranks[0].disk.compute(timing.layer_ms * (1.0 - timing.expert_share));
            self.experts(layer, step.phase, &workload.at(index, Some(layer)), &mut costs)?;
            if decoding && self.outcome.all.decoded_tokens < TIMELINE_TOKENS {
                self.outcome.timeline.record(layer, &self.stats().since(&before));
            }
        }
        self.ranks[0].disk.compute(timing.head_ms);
        Ok(Totals { plugin_ms: self.ranks[0].disk.plugin_ms - plugin_ms, ..costs })
    }

    /// Every rank's part of a layer. Messages take turns on rank 0's link, in each direction.
    fn experts(
        &mut self,
        layer: u32,
        phase: Phase,
        routing: &impl KnownStep,
        costs: &mut Totals,
    ) -> Result<()> {
        let network = self.network;
        let row_bytes = 4 * u64::from(self.workload.model.hidden_size);
        let (leader, followers) = self.ranks.split_first_mut().expect("there is a rank");
        let mut sent = leader.disk.now;
        costs.stall_ms += leader.run_layer(layer, phase, routing)?.stall_ms;

        let mut replies = Vec::new();
        for follower in followers {
            sent += network.wire_ms(row_bytes);
            follower.wait_until(sent + network.latency_ms);
            let bytes = follower.run_layer(layer, phase, routing)?.experts * row_bytes;
            replies.extend((bytes > 0).then_some((follower.disk.now + network.latency_ms, bytes)));
            costs.network_bytes += row_bytes + bytes;
        }
        replies.sort_by(|a, b| a.0.total_cmp(&b.0));
        let received = |received: f64, (first, bytes)| received.max(first) + network.wire_ms(bytes);
        costs.network_ms += leader.wait_until(replies.into_iter().fold(0.0, received));
        Ok(())
    }
}

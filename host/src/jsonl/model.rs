//! The fields that say how a model was set up, and what its work cost.

use serde_json::{Value, json};
use titan::internal::{
    Counters, DenseDetails, Details, ExpertDetails, PluginStatsExt, StatsExt, Status, system,
};
use titan::{Chunks, Fault, PluginStats, Stage, Stats};

use super::common::{Record, header, merge, prefetch, sandboxed};
use super::ranks;
use crate::summary::bytes_per_chunk;

/// A record with a command's `own` objects of fields between the setup and the costs.
pub fn build(
    kind: &str,
    status: &Status,
    stats: &Stats,
    own: impl IntoIterator<Item = Value>,
) -> Record {
    let engine_costs = match &status.details {
        Details::Experts(experts) => expert_costs(experts, stats),
        Details::Dense(dense) => json!({ "engine_mem_gb": dense.peak_memory as f64 / 1e9 }),
    };
    let costs = [engine_costs, process_costs(status, stats)];
    merge([header(kind), setup(status)].into_iter().chain(own).chain(costs))
}

pub fn setup(status: &Status) -> Value {
    match &status.details {
        Details::Experts(experts) => expert_setup(status, experts),
        Details::Dense(dense) => dense_setup(status, dense),
    }
}

fn expert_setup(status: &Status, experts: &ExpertDetails) -> Value {
    json!({
        "backend": "titan",
        "engine": status.backend,
        "model": status.model,
        "quant": status.quant,
        "threads": status.threads,
        "memory_bytes": status.memory_budget,
        "capacity": experts.capacity,
        "slots": experts.slots,
        "pool": experts.pool,
        "policy": experts.policy,
        "predictor": experts.predictor,
        "lossy": experts.rerouter.is_some(),
        "rerouter": experts.rerouter,
        "m": experts.prefetch_per_layer,
        "issue_all": status.options.issue_all,
        "prefetch_workers": status.options.prefetch_workers,
        "fused_upgate": !experts.separate_projections,
        "nocache": experts.direct_io,
        "preload": experts.preloaded,
        "context": status.context,
        "prefill_chunk": status.prefill_chunk,
        "long_step": status.long_step,
        "strict": status.options.strict,
    })
}

fn dense_setup(status: &Status, dense: &DenseDetails) -> Value {
    json!({
        "backend": "titan",
        "engine": status.backend,
        "device": dense.device,
        "model": status.model,
        "model_family": dense.family,
        "random_weights": dense.random_weights,
        "parameters": dense.parameters,
        "weight_bytes": dense.weight_bytes,
        "quant": status.quant,
        "threads": status.threads,
        "memory_bytes": status.memory_budget,
        "chunkers": dense.chunkers,
        "context": status.context,
        "prefill_chunk": status.prefill_chunk,
        "strict": status.options.strict,
    })
}

fn expert_costs(experts: &ExpertDetails, stats: &Stats) -> Value {
    let Counters { cache, reads, times, device, .. } = *stats.counters();
    let predictor = json!({ "predictor": experts.predictor, "m": experts.prefetch_per_layer });
    let mut own = json!({
        "cache_hit_rate": cache.lookups().hit_rate(),
        "cache_hits": cache.lookups().hits,
        "cache_misses": cache.lookups().misses,
        "hits_device": device.hits,
        "layers_complete": device.layers,
        "synchronisations": device.synchronisations,
        "evictions": cache.evictions,
        "stall_s": times.stall.as_secs_f64(),
        "ssd_bytes": reads.bytes,
        "ssd_reads": reads.count,
        "ssd_read_s": reads.time.as_secs_f64(),
        "prefetch": merge([predictor, prefetch(cache.prefetch)]),
        "host_time_s": {
            "sync": (times.attention + times.experts + times.logits).as_secs_f64(),
            "prefetch": times.prefetch.as_secs_f64(),
            "ensure": (times.cache + times.stall).as_secs_f64(),
            // MLX's graphs are built within `sync`.
            "build": 0.0,
        },
        "compute_s": {
            "attention": times.attention.as_secs_f64(),
            "experts": times.experts.as_secs_f64(),
            "logits": times.logits.as_secs_f64(),
        },
    });
    if !experts.ranks.is_empty() {
        own["host_time_s"]["network"] = times.network.as_secs_f64().into();
    }
    merge([own, ranks::costs(&experts.ranks, stats)]).into()
}

/// What every family's record says of the process and the plugins.
fn process_costs(status: &Status, stats: &Stats) -> Value {
    let fault = |Fault { plugin, role, cause, .. }: &Fault| {
        json!({
            "plugin": plugin,
            "role": role.to_string(),
            "cause": cause,
        })
    };
    json!({
        "peak_mem_gb": system::process::peak_memory() as f64 / 1e9,
        "plugins": plugins(stats.plugins()),
        "faults": status.faults.iter().map(fault).collect::<Vec<_>>(),
    })
}

pub fn plugins(plugins: &[PluginStats]) -> Value {
    let fields = |plugin: &PluginStats| {
        let identity = plugin.identity();
        let own = json!({
            "name": plugin.name(),
            "parameters": identity.parameters,
            "roles": plugin.roles().iter().map(ToString::to_string).collect::<Vec<_>>(),
            "sha256": identity.sha256,
            "calls": plugin.calls(),
            "fuel": plugin.fuel(),
            "time_s": plugin.time().as_secs_f64(),
        });
        let stage = identity.stage.map(|stage| json!({ "stage": stage }));
        merge([own, sandboxed(identity.is_sandboxed)].into_iter().chain(stage))
    };
    plugins.iter().map(fields).collect()
}

/// The sizes of a text's chunks, and `with_starts` their offsets too.
pub fn chunks(chunks: &Chunks, with_starts: bool) -> Value {
    let describe = |own: &Stage| {
        let mut fields = stage(chunks, own);
        if with_starts {
            fields["starts"] = json!(own.starts);
        }
        fields
    };
    json!({
        "bytes_per_chunk": chunks.stages.last().and_then(|stage| bytes_per_chunk(chunks, stage)),
        "stages": chunks.stages.iter().map(describe).collect::<Vec<_>>(),
    })
}

/// One of the stages of [`chunks`], without its starts.
pub fn stage(chunks: &Chunks, stage: &Stage) -> Value {
    json!({
        "chunker": stage.chunker,
        "chunks": stage.starts.len(),
        "bytes_per_chunk": bytes_per_chunk(chunks, stage),
    })
}

//! The summary of a sweep, as JSON. Users' scripts read its fields, so none may be renamed.

use serde_json::{Map, Value, json};

use crate::{Outcome, Profile, Served, Server, Trace, Workload};

const SCHEMA: &str = "frontier-code-trace-calibration-summary-v1";
const VERSION: u32 = 1;
/// A server keeps up if its backlog drains within this share of the arrival window.
const MAX_DRAIN_FRACTION: f64 = 0.1;

/// What the cells of a sweep have in common.
pub struct Summary<'a> {
    pub trace: &'a Trace,
    pub profile: &'a Profile,
    pub window_s: f64,
    pub token_budget: usize,
    pub prefill_only: bool,
}

impl Summary<'_> {
    pub fn with_cells(&self, cells: Vec<Value>) -> Value {
        let (percent, window_s) = (100.0 * MAX_DRAIN_FRACTION, self.window_s);
        json!({
            "schema": SCHEMA,
            "cell_version": "v1",
            "workload_mode": if self.prefill_only { "prefill_only" } else { "full_decode" },
            "subcritical_rule": format!("drain tail <= {percent}% of the {window_s}s arrival window"),
            "attention_profile_sha256": self.profile.attention_sha256,
            "cells": cells,

            "version": VERSION,
            "kind": "replay",
            "simulated": true,
            "source_sha256": self.trace.sha256(1.0, 0),
            "profile_sha256": self.profile.sha256(),
            "window_s": window_s,
            "block_size": self.trace.block_tokens,
            "token_budget": self.token_budget,
        })
    }

    pub fn cell(&self, workload: &Workload, server: &Server, outcome: &Outcome) -> Value {
        let (requests, served) = (&workload.requests, &outcome.served);
        let prompt_tokens: usize = requests.iter().map(|request| request.prompt).sum();
        let output_tokens: usize = requests.iter().map(|request| server.outputs(request)).sum();
        let full_blocks: usize = requests.iter().map(|it| it.prompt / workload.block_tokens).sum();
        let hit_blocks: usize = served.iter().map(|served| served.hit_blocks).sum();
        let per_s = |total: usize| total as f64 / self.window_s;

        let latest = |time: fn(&Served) -> f64| served.iter().map(time).fold(0.0, f64::max);
        let drain_tail_s = (latest(|it| it.last_token_ms) - latest(|it| it.arrival_ms)) / 1e3;
        let drain_fraction = drain_tail_s / self.window_s;
        let tpot = requests.iter().zip(served).filter_map(|(request, served)| {
            let gaps = server.outputs(request) - 1;
            (gaps > 0).then(|| (served.last_token_ms - served.first_token_ms) / gaps as f64)
        });
        json!({
            "topology": server.topology.to_string(),
            "rho": workload.rho,
            "trace_sha256": workload.sha256,
            "requests": requests.len(),
            "offered_load": {
                "requests_per_s": per_s(requests.len()),
                "decode_tokens_per_s": per_s(output_tokens),
                "prefill_tokens_per_s_raw": per_s(prompt_tokens),
                "prefill_tokens_per_s_after_prefix":
                    per_s(prompt_tokens - workload.block_tokens * hit_blocks),
            },
            "prefix_cache_hit_ratio": share(hit_blocks as u64, full_blocks as u64),
            "ttft_ms": statistics(served.iter().map(|it| it.first_token_ms - it.arrival_ms)),
            "waiting_ms": statistics(served.iter().map(|it| it.waiting_ms)),
            "tpot_ms": statistics(tpot),
            "drain_tail_s": drain_tail_s,
            "drain_fraction": drain_fraction,
            "subcritical_gate": drain_fraction <= MAX_DRAIN_FRACTION,
            "decode_batch": decode_batch(outcome),

            "blocks": server.blocks,
            "hit_blocks": hit_blocks,
            "full_blocks": full_blocks,
            "evictions": outcome.evictions,
            "preemptions": outcome.preemptions,
            "steps": outcome.steps,
            "extrapolated_share": outcome.extrapolation.share(),
        })
    }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn decode_batch(outcome: &Outcome) -> Value {
    let batches = &outcome.decode_batches;
    let above = |size: usize| batches.range(size + 1..).map(|(_, steps)| steps).sum::<u64>();
    let histogram: Map<_, _> =
        batches.iter().map(|(size, &steps)| (size.to_string(), steps.into())).collect();
    json!({
        "stages": above(0),
        "histogram": histogram,
        "max": batches.keys().max().unwrap_or(&0),
        "share_gt_1": share(above(1), above(0)),
        "share_gt_4": share(above(4), above(0)),
    })
}

/// The count, the mean and some quantiles.
pub fn statistics(values: impl Iterator<Item = f64>) -> Value {
    let mut sorted: Vec<_> = values.collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let quantile = |q: f64| {
        let rank = q * sorted.len().checked_sub(1)? as f64;
        let (low, high) = (sorted[rank as usize], sorted[rank.ceil() as usize]);
        Some((low + (high - low) * rank.fract()).min(high))
    };
    // Rounding must not take the mean of equal values outside them.
    let mean = sorted.iter().sum::<f64>() / sorted.len() as f64;
    let mean = quantile(0.0).zip(quantile(1.0)).map(|(min, max)| mean.clamp(min, max));
    json!({
        "count": sorted.len(),
        "min": quantile(0.0),
        "max": quantile(1.0),
        "mean": mean,
        "p50": quantile(0.5),
        "p90": quantile(0.9),
        "p95": quantile(0.95),
        "p99": quantile(0.99),
    })
}

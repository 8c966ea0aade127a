//! `simulate --keys`: policies on a file of plain keys.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde_json::{Value, json};
use titan_cache::{KeyCache, KeyTrace};
use titan_sandbox::{Limits, Plugin, Signal};

use crate::terminal::interrupt;
use crate::{jsonl, plugins, sweep, text_file};

/// Keys replayed between two looks for Ctrl-C.
const STRIDE: usize = 1 << 12;

/// One record for each policy and capacity.
pub fn execute(
    keys: &Path,
    specs: &[String],
    capacities: &[usize],
    limits: Limits,
) -> Result<Vec<Value>> {
    let policies =
        sweep::policies(&plugins::sandbox(limits)?, specs, plugins::PLAIN_POLICY, "plain keys")?;
    let trace = titan_trace::read_keys(keys).and_then(KeyTrace::new);
    let trace = trace.with_context(|| text_file::failure(keys))?;
    let cells: Vec<_> = policies
        .iter()
        .flat_map(|policy| capacities.iter().map(move |&capacity| (policy, capacity)))
        .collect();
    cells.into_par_iter().map(|(policy, capacity)| replay(keys, &trace, policy, capacity)).collect()
}

fn replay(path: &Path, trace: &KeyTrace, plugin: &Plugin, capacity: usize) -> Result<Value> {
    let policy = plugin.instantiate(&[Signal::Future])?.policy()?;
    let mut cache = KeyCache::new(trace, policy, capacity)?;
    let started = Instant::now();
    while cache.replay(STRIDE)? {
        interrupt::check()?;
    }
    let seconds = started.elapsed().as_secs_f64();
    Ok(json!({
        "version": jsonl::VERSION,
        "kind": "simulate-keys",
        "keys": path.to_string_lossy(),
        "policy": plugin.full_label(),
        "capacity": capacity,
        "accesses": cache.accesses(),
        "misses": cache.misses(),
        "miss_ratio": cache.misses() as f64 / cache.accesses() as f64,
        "keys_per_s": cache.accesses() as f64 / seconds,
        "plugins": [jsonl::plugin(plugin.label(), plugin)],
    }))
}

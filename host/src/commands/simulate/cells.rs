//! The sweep: which cells to run, and running them on all cores.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::Value;
use titan_sandbox::Signal;
use titan_sim::{Outcome, Workload};
use titan_trace::Split;

use super::flags::Flags;
use super::grid::{Key, PluginSet};
use super::records::{Baselines, Context as RecordContext};
use super::{plugin_time, timing};
use crate::terminal::count_bar;
use crate::{jsonl, plugins, traces};

pub fn sweep(flags: &Flags) -> Result<Vec<Value>> {
    let traces = traces::open(&flags.traces)?;
    let model = traces[0].shape();
    let signals = [traces::signals(&traces), vec![Signal::Future]].concat();
    let plugin_set =
        PluginSet::new(&plugins::sandbox(flags.limits.resolve(None))?, flags, model, signals)?;

    let wanted = |split: &Split| flags.split.is_empty() || flags.split.contains(split);
    let mut workloads = Vec::new();
    for split in [Split::Fit, Split::Heldout].into_iter().filter(wanted) {
        let workload = Workload::new(&traces, split);
        ensure!(workload.is_some() || flags.split.is_empty(), "no trace has a {split} sequence");
        workloads.extend(workload.map(|workload| (split, workload)));
    }
    let decoding = workloads.iter().map(|(_, workload)| workload).find(|it| it.decodes());
    let decoding = decoding.context(
        "the trace has only prompts, and no decoded rows to measure; lower its `prompt_tokens`",
    )?;
    let timing = timing::resolve(&flags.timing, &traces[0])?;

    let [lru, belady] = [2, 1].map(|back| plugin_set.policies.len() - back);
    let networks = flags.network.resolve(model)?;
    let asked = plugin_set.keys(flags, model, workloads.len(), networks.len());
    let baselines = |key: &Key| {
        let exact = |policy| Key { policy, predictor: None, rerouter: None, ..*key };
        [exact(lru), exact(belady), Key { predictor: None, ..*key }]
    };
    let needed: BTreeSet<Key> = asked.iter().flat_map(baselines).chain(asked.clone()).collect();
    let prices = plugin_time::prices(&plugin_set, asked.iter().copied(), decoding, &timing)?;
    let bar = count_bar("Simulating", needed.len(), "cells");
    let run = |&key: &Key| {
        let (workload, network) = (&workloads[key.workload].1, networks[key.network]);
        let outcome =
            plugin_set.run(key, workload, network, flags.issue_all, timing.timing, &prices);
        traces::check_unchanged(&traces)?;
        bar.inc(1);
        Ok((key, outcome?))
    };
    // A native plugin is timed by the clock, so its cells have the machine to themselves.
    let is_sandboxed =
        |&key: &Key| plugin_set.candidates_of(key).all(|it| it.plugin.is_sandboxed());
    let (shared, alone): (Vec<_>, Vec<_>) = needed.into_iter().partition(is_sandboxed);
    let mut outcomes: BTreeMap<Key, Outcome> = shared.par_iter().map(run).collect::<Result<_>>()?;
    outcomes.extend(alone.iter().map(run).collect::<Result<Vec<_>>>()?);

    let context = RecordContext {
        traces: &traces,
        traces_id: jsonl::digest(traces.iter().flat_map(|trace| {
            trace.sequences().iter().map(|sequence| trace.picks(0, sequence.rows.clone()))
        })),
        plugin_set: &plugin_set,
        timing: &timing,
        networks: &networks,
        issue_all: flags.issue_all,
    };
    let records = asked.iter().flat_map(|key| {
        let [lru, belady, unaided] = baselines(key).map(|key| &outcomes[&key]);
        context.records(
            *key,
            workloads[key.workload].0,
            &outcomes[key],
            Baselines { lru, belady, unaided },
        )
    });
    Ok(records.collect())
}

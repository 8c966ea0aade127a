//! The sweep: which cells to run, and running them on all cores.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::Value;
use titan_cache::Plugins;
use titan_hooks::ModelShape;
use titan_sandbox::{Sandbox, Signal};
use titan_sim::{Cell, Network, Outcome, Timing, Workload};
use titan_trace::Split;

use super::records::{Context as RecordContext, Yardsticks};
use super::{Flags, timing};
use crate::cli::Pool;
use crate::plugins::{self, DEFAULT_POLICY, PLAIN_POLICY};
use crate::sweep::{self, Candidate};
use crate::terminal::{count_bar, interrupt};
use crate::traces;

/// Indices into the workloads, the networks and the [`Field`], and the settings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub workload: usize,
    pub network: usize,
    pub pool: Pool,
    pub capacity: usize,
    pub policy: usize,
    /// With its m.
    pub predictor: Option<(usize, usize)>,
}

/// The plugins of a sweep.
pub struct Field {
    /// The user's, and then `lru` and `belady`, which the gap is measured between.
    pub policies: Vec<Candidate>,
    pub predictors: Vec<Option<Candidate>>,
    signals: Vec<Signal>,
    /// The one that `run` would take with these plugins.
    default_pool: Pool,
}

pub fn sweep(flags: &Flags) -> Result<Vec<Value>> {
    let traces = traces::open(&flags.traces)?;
    let model = traces[0].shape();
    let signals = [traces::signals(&traces), vec![Signal::Future]].concat();
    let field = Field::new(&plugins::sandbox(flags.limits.resolve(None))?, &flags.specs, signals)?;

    let wanted = |split: &Split| flags.split.is_empty() || flags.split.contains(split);
    let mut workloads = Vec::new();
    for split in [Split::Fit, Split::Heldout].into_iter().filter(wanted) {
        let workload = Workload::new(&traces, split);
        ensure!(workload.is_some() || flags.split.is_empty(), "no trace has a {split} sequence");
        workloads.extend(workload.map(|workload| (split, workload)));
    }
    ensure!(
        workloads.iter().any(|(_, workload)| workload.decodes()),
        "the trace has only prompts, and no decoded rows to measure; lower its `prompt_tokens`"
    );
    let timing = timing::resolve(&flags.timing, &traces[0])?;

    let [lru, belady] = [2, 1].map(|back| field.policies.len() - back);
    let networks = flags.network.resolve(model)?;
    let asked = field.keys(flags, model, workloads.len(), networks.len());
    let yardsticks =
        |key: &Key| [lru, belady, key.policy].map(|policy| Key { policy, predictor: None, ..*key });
    let needed: BTreeSet<Key> = asked.iter().flat_map(yardsticks).chain(asked.clone()).collect();
    let bar = count_bar("Simulating", needed.len(), "cells");
    let run = |&key: &Key| {
        let (workload, network) = (&workloads[key.workload].1, networks[key.network]);
        let outcome = field.run(key, workload, network, flags.issue_all, timing.timing)?;
        bar.inc(1);
        Ok((key, outcome))
    };
    let outcomes: BTreeMap<Key, Outcome> = needed.par_iter().map(run).collect::<Result<_>>()?;

    let context = RecordContext {
        traces: &traces,
        field: &field,
        timing: &timing,
        networks: &networks,
        issue_all: flags.issue_all,
    };
    let records = asked.iter().flat_map(|key| {
        let [lru, belady, unaided] = yardsticks(key).map(|key| &outcomes[&key]);
        context.records(
            *key,
            workloads[key.workload].0,
            &outcomes[key],
            Yardsticks { lru, belady, unaided },
        )
    });
    Ok(records.collect())
}

impl Field {
    fn new(sandbox: &Sandbox, specs: &[String], signals: Vec<Signal>) -> Result<Self> {
        let mut chosen = sweep::candidates(sandbox, specs)?;
        if specs.is_empty() {
            let names = ["lru", "lfu-decay", "learned", "belady", "none", "lookahead", "probe"];
            chosen = sweep::bundled(sandbox, &names)?;
            // The selection shrinks to what the trace can feed.
            chosen.policies.retain(|it| it.plugin.instantiate(&signals).is_ok());
            chosen
                .predictors
                .retain(|it| it.iter().all(|it| it.plugin.instantiate(&signals).is_ok()));
        }
        let default_pool = if chosen.policies.is_empty() { Pool::Global } else { Pool::Layer };
        if chosen.policies.is_empty() {
            let has_probabilities = signals.contains(&Signal::Probabilities);
            let name = if has_probabilities { DEFAULT_POLICY } else { PLAIN_POLICY };
            chosen.policies = sweep::bundled(sandbox, &[name])?.policies;
        }
        if chosen.predictors.is_empty() {
            chosen.predictors.push(None);
        }
        for candidate in chosen.policies.iter().chain(chosen.predictors.iter().flatten()) {
            candidate.plugin.instantiate(&signals)?;
        }
        chosen.policies.extend(sweep::bundled(sandbox, &["lru", "belady"])?.policies);
        Ok(Self { policies: chosen.policies, predictors: chosen.predictors, signals, default_pool })
    }

    fn keys(
        &self,
        flags: &Flags,
        model: ModelShape,
        workloads: usize,
        networks: usize,
    ) -> BTreeSet<Key> {
        let (experts, top_k) = (model.experts as usize, model.top_k as usize);
        let capacities = match flags.capacity.is_empty() {
            true => [3, 4, 6].map(|eighths| (experts * eighths / 8).max(top_k)).to_vec(),
            false => flags.capacity.iter().map(|&capacity| capacity.min(experts)).collect(),
        };
        let ms = if flags.m.is_empty() { &[top_k][..] } else { &flags.m };
        let predictors = self.predictors.iter().enumerate().flat_map(|(index, predictor)| {
            ms.iter().map(move |&m| predictor.as_ref().map(|_| (index, m.min(experts))))
        });
        let pools = if flags.pool.is_empty() { &[self.default_pool][..] } else { &flags.pool };
        let policies = 0..self.policies.len() - 2;
        itertools::iproduct!(0..workloads, 0..networks, pools, capacities, policies, predictors)
            .map(|(workload, network, &pool, capacity, policy, predictor)| Key {
                workload,
                network,
                pool,
                capacity,
                policy,
                predictor,
            })
            .collect()
    }

    pub fn players(&self, key: Key) -> (&Candidate, Option<&Candidate>) {
        (
            &self.policies[key.policy],
            key.predictor.and_then(|(index, _)| self.predictors[index].as_ref()),
        )
    }

    fn run(
        &self,
        key: Key,
        workload: &Workload<'_>,
        network: Network,
        eager_guesses: bool,
        timing: Timing,
    ) -> Result<Outcome> {
        let (policy, predictor) = self.players(key);
        let plugins = || {
            let instance = policy.plugin.instantiate(&self.signals)?;
            let predictor = predictor.map(|predictor| match predictor.label == policy.label {
                true => instance.predictor(),
                false => predictor.plugin.instantiate(&self.signals)?.predictor(),
            });
            Ok(Plugins { policy: instance.policy()?, predictor: predictor.transpose()? })
        };
        let guesses_per_layer = key.predictor.map_or(0, |(_, m)| m);
        let cell = Cell {
            capacity: key.capacity,
            pooling: key.pool.into(),
            guesses_per_layer,
            eager_guesses,
            network,
        };
        titan_sim::simulate(workload, cell, plugins, timing, interrupt::check)
            .with_context(|| format!("at {} slots per layer", key.capacity))
    }
}

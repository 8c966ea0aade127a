//! The plugins and settings that a sweep combines, and running one combination.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use titan_cache::Plugins;
use titan_hooks::ModelShape;
use titan_sandbox::{Instance, Sandbox, Signal};
use titan_sim::{Cell, Network, Outcome, PluginClock, Timing, Workload};

use super::flags::Flags;
use super::plugin_time::Prices;
use crate::cli::Pool;
use crate::plugins::{DEFAULT_POLICY, DEFAULT_REROUTER, PLAIN_POLICY};
use crate::sweep::{self, Candidate, Candidates};
use crate::terminal::interrupt;

/// Indices into the workloads, the networks and the [`PluginSet`], and the settings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub workload: usize,
    pub network: usize,
    pub pool: Pool,
    pub capacity: usize,
    pub policy: usize,
    /// The predictor, and how many experts it may prefetch for each layer.
    pub predictor: Option<(usize, usize)>,
    pub rerouter: Option<usize>,
}

/// The plugins of a sweep.
pub struct PluginSet {
    /// The user's policies, and then the baselines `lru` and `belady`.
    pub policies: Vec<Candidate>,
    pub predictors: Vec<Option<Candidate>>,
    /// Every cell is also run without one.
    pub rerouters: Vec<Candidate>,
    signals: Vec<Signal>,
    /// The pool that `run` would take with these plugins.
    default_pool: Pool,
}

impl PluginSet {
    pub fn new(
        sandbox: &Sandbox,
        flags: &Flags,
        model: ModelShape,
        signals: Vec<Signal>,
    ) -> Result<Self> {
        let (specs, default) = (&flags.specs, DEFAULT_POLICY.choose(model));
        let mut chosen = sweep::candidates(sandbox, specs)?;
        if flags.pool.is_empty() {
            chosen.warn_if_default_is_named(default);
        }
        if specs.is_empty() && !flags.lossy {
            let names = ["lru", "lfu-decay", default, "belady", "none", "lookahead", "probe"];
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
            let name = if has_probabilities { default } else { PLAIN_POLICY };
            chosen.policies = sweep::bundled(sandbox, &[name])?.policies;
        }
        if chosen.predictors.is_empty() {
            chosen.predictors.push(None);
        }
        if flags.lossy && chosen.rerouters.is_empty() {
            // A trace does not say how its routers score.
            chosen.rerouters = sweep::bundled(sandbox, &[DEFAULT_REROUTER.softmax])?.rerouters;
        }
        ensure!(
            chosen.rerouters.is_empty() || signals.contains(&Signal::Probabilities),
            "a rerouter needs a trace that holds the routers' `logits` or `probabilities`"
        );
        let predictors = chosen.predictors.iter().flatten();
        for candidate in chosen.policies.iter().chain(predictors).chain(&chosen.rerouters) {
            candidate.plugin.instantiate(&signals)?;
        }
        chosen.policies.extend(sweep::bundled(sandbox, &["lru", "belady"])?.policies);
        let Candidates { policies, predictors, rerouters } = chosen;
        Ok(Self { policies, predictors, rerouters, signals, default_pool })
    }

    pub fn keys(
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
        let rerouters = [None].into_iter().chain((0..self.rerouters.len()).map(Some));
        let plugins = itertools::iproduct!(policies, predictors, rerouters);
        itertools::iproduct!(0..workloads, 0..networks, pools, capacities, plugins)
            .map(|(workload, network, &pool, capacity, (policy, predictor, rerouter))| Key {
                workload,
                network,
                pool,
                capacity,
                policy,
                predictor,
                rerouter,
            })
            .collect()
    }

    /// A cell's policy, predictor and rerouter.
    pub fn plugins_of(&self, key: Key) -> (&Candidate, Option<&Candidate>, Option<&Candidate>) {
        (
            &self.policies[key.policy],
            key.predictor.and_then(|(index, _)| self.predictors[index].as_ref()),
            key.rerouter.map(|index| &self.rerouters[index]),
        )
    }

    pub fn candidates_of(&self, key: Key) -> impl Iterator<Item = &Candidate> {
        let (policy, predictor, rerouter) = self.plugins_of(key);
        [policy].into_iter().chain(predictor).chain(rerouter)
    }

    pub fn run(
        &self,
        key: Key,
        workload: &Workload<'_>,
        network: Network,
        eager_guesses: bool,
        timing: Timing,
        prices: &Prices,
    ) -> Result<Outcome> {
        let (policy, predictor, rerouter) = self.plugins_of(key);
        let plugins = || {
            let mut instances = BTreeMap::<&str, Instance>::new();
            for Candidate { label, plugin, .. } in self.candidates_of(key) {
                if let Entry::Vacant(place) = instances.entry(label) {
                    place.insert(plugin.instantiate(&self.signals)?);
                }
            }
            let plugins = Plugins {
                policy: instances[&*policy.label].policy()?,
                predictor: predictor.map(|it| instances[&*it.label].predictor()).transpose()?,
                rerouter: rerouter.map(|it| instances[&*it.label].rerouter()).transpose()?,
            };
            let priced = |(label, instance)| Some((*prices.get(label)?, instance));
            let priced: Vec<_> = instances.into_iter().filter_map(priced).collect();
            let clock: PluginClock =
                Box::new(move || priced.iter().map(|(price, it)| price.of(it)).sum());
            Ok((plugins, clock))
        };
        let guesses_per_layer = key.predictor.map_or(0, |(_, m)| m);
        let cell = Cell {
            capacity: key.capacity,
            pooling: key.pool.into(),
            guesses_per_layer,
            eager_guesses,
            network,
        };
        titan_sim::simulate(workload, cell, &plugins, timing, &interrupt::check)
            .with_context(|| format!("at {} slots per layer", key.capacity))
    }
}

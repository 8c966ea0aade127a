//! The sweep: every topology, pool and policy, each of which can be run at any load.

use std::fmt;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use serde_json::{Value, json};
use titan_replay::{Extrapolation, Routing, Server, Summary, Topology, Workload};
use titan_sandbox::{Plugin, Signal};

use super::{Flags, range};
use crate::terminal::{count_bar, interrupt};
use crate::{jsonl, plugins, sweep};

/// What a server without plugins does.
const DEFAULT_POLICY: &str = "lru";
/// The cache of one node in Mooncake's paper.
const DEFAULT_POOL_TOKENS: usize = 3_000_000;
const DEFAULT_RUNNING: u32 = 16;
/// A policy's records grow with the pool, which may have millions of small blocks.
const PLUGIN_BYTES_PER_SLOT: usize = 2 << 10;
const MAX_PLUGIN_BYTES: usize = 2 << 30;
pub const SIGNALS: &[Signal] = &[Signal::Prefixes, Signal::Future];

pub struct Sweep<'a> {
    pub summary: &'a Summary<'a>,
    /// How a message names the trace.
    trace_name: &'a str,
    /// In the order of the cells of one rho.
    pub setups: Vec<Setup>,
    /// Those of the samples at each rho below 1. There is at least one.
    pub seeds: Vec<u64>,
    /// The run that went furthest beyond its profile, and its GPUs.
    furthest: Mutex<Option<(Extrapolation, u32)>>,
}

pub struct Setup {
    pub server: Server,
    /// The replicas and how requests are routed to them, if there are several.
    fleet: Option<(usize, Routing)>,
    pub policy: Plugin,
}

impl Setup {
    /// The fields that tell it from the others.
    pub fn fields(&self) -> Value {
        let Server { topology, blocks, .. } = self.server;
        let own = json!({"topology": topology.to_string(), "blocks": blocks, "policy": self.policy.full_label()});
        let fleet = self
            .fleet
            .map(|(replicas, it)| json!({"replicas": replicas, "routing": it.to_string()}));
        jsonl::merge([own].into_iter().chain(fleet)).into()
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((replicas, routing)) = self.fleet {
            write!(f, "{replicas} {routing} replicas of ")?;
        }
        write!(f, "{} with {} blocks", self.server.topology, self.server.blocks)
    }
}

impl<'a> Sweep<'a> {
    pub fn new(flags: &Flags, summary: &'a Summary<'a>, trace_name: &'a str) -> Result<Self> {
        let mut pools: Vec<_> = flags.blocks.iter().copied().sorted().dedup().collect();
        let logged = summary.trace.logged;
        if pools.is_empty() {
            let usual = (DEFAULT_POOL_TOKENS / summary.trace.block_tokens()).max(1);
            pools.push(logged.map_or(usual, |server| server.blocks));
        }
        let mut limits = flags.limits.resolve(None);
        if flags.limits.plugin_memory.is_none() {
            let wanted = PLUGIN_BYTES_PER_SLOT.saturating_mul(pools[pools.len() - 1]);
            limits.memory_bytes = wanted.clamp(limits.memory_bytes, MAX_PLUGIN_BYTES);
        }
        let sandbox = plugins::sandbox(limits)?;
        let policies = sweep::policies(&sandbox, &flags.specs, DEFAULT_POLICY, "KV blocks")?;
        policies.iter().try_for_each(|policy| policy.instantiate(SIGNALS).map(drop))?;
        // The bundled step times are for two GPUs or four.
        let gpus = if logged.is_some() && flags.profile.profile.is_some() { 1 } else { 2 };
        let usual =
            Topology { gpus, max_running: logged.map_or(DEFAULT_RUNNING, |it| it.parallel) };
        let usual = flags.topology.is_empty().then_some(usual);
        let topologies = flags.topology.iter().copied().chain(usual).sorted().dedup();
        let fleet = |(&replicas, &routing): (&usize, &super::flags::Routing)| {
            (replicas > 1).then_some((replicas, routing.into()))
        };
        let fleets = iproduct!(&flags.replicas, &flags.routing).map(fleet).sorted().dedup();
        let setup = |(topology, fleet, blocks, policy): (_, Option<_>, _, &Plugin)| {
            ensure!(
                fleet.is_none() || !policy.needs()?.contains(&Signal::Future),
                "plugin `{}` needs the future, which a replica lacks until each request is routed",
                policy.label()
            );
            let Summary { token_budget, prefill_only, .. } = *summary;
            let server = Server { topology, blocks, token_budget, prefill_only };
            summary.profile.step_times(topology.gpus)?;
            Ok(Setup { server, fleet, policy: policy.clone() })
        };
        let setups =
            iproduct!(topologies, fleets, pools, &policies).map(setup).collect::<Result<_>>()?;
        let seeds =
            (0..flags.samples as u64).map(|it| flags.sample_seed.wrapping_add(it)).collect();
        Ok(Self { summary, trace_name, setups, seeds, furthest: Mutex::default() })
    }

    /// A cell for each rho and setup, in that order.
    pub fn at_loads(&self, rhos: &[f64]) -> Result<Vec<Value>> {
        let rhos: Vec<_> = rhos.iter().copied().sorted_by(f64::total_cmp).dedup().collect();
        let bar = count_bar("Replaying", rhos.len() * self.setups.len(), "cells");
        let mut samples = vec![Vec::new(); rhos.len() * self.setups.len()];
        // One seed at a time, so that the memory does not grow with their number.
        for (round, &seed) in self.seeds.iter().enumerate() {
            // Every seed keeps the whole of a trace alike.
            let rhos: Vec<_> = rhos.iter().filter(|&&rho| rho < 1.0 || round == 0).collect();
            let sample = |&&rho: &&f64| self.summary.trace.sample_with_seed(rho, seed);
            let workloads: Vec<_> = rhos.par_iter().map(sample).collect();
            for (rho, workload) in rhos.iter().zip(&workloads) {
                self.check(workload)?;
                if workload.requests() == 0 && round == 0 {
                    tracing::warn!("rho {rho} keeps no conversation of {}", self.trace_name);
                }
            }
            let cells: Vec<_> = iproduct!(&workloads, &self.setups).collect();
            bar.inc_length(if round > 0 { cells.len() as u64 } else { 0 });
            let run = |(workload, setup)| self.run(workload, setup).inspect(|_| bar.inc(1));
            let cells: Vec<_> =
                cells.into_par_iter().with_max_len(1).map(run).collect::<Result<_>>()?;
            samples.iter_mut().zip(cells).for_each(|(samples, cell)| samples.push(cell));
        }
        Ok(samples.into_iter().map(|it| range::first_with_range(it, range::OF_CELL)).collect())
    }

    /// Refuses, before any work, a sample that some setup could never finish.
    pub fn check(&self, sample: &Workload) -> Result<()> {
        let check = |setup: &Setup| setup.server.slots(sample).map(drop);
        self.setups.iter().try_for_each(check).with_context(|| self.trace_name.to_owned())
    }

    pub fn run(&self, sample: &Workload, setup: &Setup) -> Result<Value> {
        let (Setup { server, fleet, policy }, gpus) = (setup, setup.server.topology.gpus);
        let (replicas, routing) = fleet.unwrap_or((1, Routing::RoundRobin));
        let signals = if fleet.is_some() { &[Signal::Prefixes] } else { SIGNALS };
        let policies = (0..replicas).map(|_| policy.instantiate(signals)?.policy());
        let (times, policies) =
            (self.summary.profile.step_times(gpus)?, policies.collect::<Result<_>>()?);
        let outcome = (server
            .simulate_replicas(sample, times, policies, routing, &mut |_| interrupt::check()))
        .with_context(|| format!("at {setup}"))?;
        if let Ok(mut furthest) = self.furthest.lock()
            && furthest.is_none_or(|(other, _)| other.share() < outcome.extrapolation.share())
        {
            *furthest = Some((outcome.extrapolation, gpus));
        }
        let served = |replica| outcome.served.iter().filter(|it| it.replica == replica).count();
        let shares = fleet
            .map(|_| json!({"requests_by_replica": Vec::from_iter((0..replicas).map(served))}));
        let parts = [self.summary.cell(sample, server, &outcome), setup.fields()];
        Ok(jsonl::merge(parts.into_iter().chain(shares)).into())
    }

    /// One warning stands for all the cells.
    pub fn extrapolation_warning(&self) -> Option<String> {
        let (extrapolation, gpus) = (*self.furthest.lock().ok()?)?;
        extrapolation.warning(self.summary.profile.step_times(gpus).ok()?)
    }

    pub fn plugins(&self) -> Value {
        let policies = self.setups.iter().map(|setup| &setup.policy);
        let describe = |policy: &Plugin| jsonl::plugin(policy.full_label(), policy);
        policies.unique_by(|policy| policy.full_label()).map(describe).collect()
    }
}

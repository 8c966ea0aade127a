//! What the engine and its plugins have done.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use titan_runtime::Stats as Counters;
use titan_sandbox::{Parameters, Usage};

/// The work of the expert cache and of the plugins: for an engine since it was loaded, or for one
/// call. A model without experts has zeros for the cache.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// The totals of all MPI ranks.
    pub(crate) counters: Counters,
    /// The totals of each rank alone.
    pub(crate) ranks: Vec<Counters>,
    pub(crate) plugins: Vec<PluginStats>,
}

impl Stats {
    /// How often a routed expert already had a slot. An expert counts once for each step.
    pub fn cache_hits(&self) -> u64 {
        self.counters.cache.lookups().hits
    }

    /// How often a routed expert had to be read.
    pub fn cache_misses(&self) -> u64 {
        self.counters.cache.lookups().misses
    }

    /// The share of hits, from 0 to 1. It is `None` if no expert was routed to.
    pub fn hit_rate(&self) -> Option<f64> {
        self.counters.cache.lookups().hit_rate()
    }

    /// The bytes of experts that were read, prefetches included.
    pub fn bytes_read(&self) -> u64 {
        self.counters.reads.bytes
    }

    /// The time spent waiting for the disk with nothing to compute.
    pub fn stall(&self) -> Duration {
        self.counters.times.stall
    }

    /// The plugins that are running, default ones included, and what each has cost.
    pub fn plugins(&self) -> &[PluginStats] {
        &self.plugins
    }

    /// What was added after `earlier`. A plugin that was loaded in between counts from its start.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let plugin = |now: &PluginStats| {
            let is_same = |then: &&PluginStats| Arc::ptr_eq(&then.identity, &now.identity);
            let then = earlier.plugins.iter().find(is_same).map(|it| it.usage).unwrap_or_default();
            let usage = Usage {
                calls: now.usage.calls - then.calls,
                time: now.usage.time - then.time,
                fuel: now.usage.fuel - then.fuel,
            };
            PluginStats { identity: now.identity.clone(), usage }
        };
        let rank = |(index, now): (usize, &Counters)| {
            earlier.ranks.get(index).map_or(*now, |then| now.since(then))
        };
        Self {
            counters: self.counters.since(&earlier.counters),
            ranks: self.ranks.iter().enumerate().map(rank).collect(),
            plugins: self.plugins.iter().map(plugin).collect(),
        }
    }
}

/// One running plugin, and what it has cost.
#[derive(Clone, Debug)]
pub struct PluginStats {
    pub(crate) identity: Arc<PluginIdentity>,
    pub(crate) usage: Usage,
}

/// What never changes about one instance of a plugin.
#[derive(Debug)]
pub struct PluginIdentity {
    /// Its bundled name, or its file's name without the extension.
    pub name: String,
    /// The value of each parameter.
    pub parameters: Parameters,
    /// Those of its roles that this engine uses.
    pub roles: Vec<Role>,
    /// The digest of its component.
    pub sha256: String,
    /// False for a Python object.
    pub is_sandboxed: bool,
    /// The stage that it chunks, if it is a chunker.
    pub stage: Option<usize>,
}

impl PluginStats {
    /// Its bundled name, or its file's name without the extension.
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Those of its roles that this engine uses.
    pub fn roles(&self) -> &[Role] {
        &self.identity.roles
    }

    /// How often it was called.
    pub fn calls(&self) -> u64 {
        self.usage.calls
    }

    /// The fuel that it burned, roughly in instructions. The same events always burn the same fuel.
    pub fn fuel(&self) -> u64 {
        self.usage.fuel
    }

    /// The time spent in it. This is estimated from samples where calls are very short.
    pub fn time(&self) -> Duration {
        self.usage.time
    }
}

/// A decision that a plugin can take over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Chooses which expert to evict.
    Policy,
    /// Chooses which experts to prefetch.
    Predictor,
    /// Chooses where a byte model's chunks start.
    Chunker,
    /// Chooses which experts run.
    Rerouter,
}

impl Role {
    pub(crate) fn of(role: titan_hooks::Role) -> Self {
        match role {
            titan_hooks::Role::Policy => Self::Policy,
            titan_hooks::Role::Predictor => Self::Predictor,
            titan_hooks::Role::Rerouter => Self::Rerouter,
            titan_hooks::Role::Chunker => Self::Chunker,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Policy => "policy",
            Self::Predictor => "predictor",
            Self::Rerouter => "rerouter",
            Self::Chunker => "chunker",
        })
    }
}

/// A plugin trapped, overran a limit or gave an invalid answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The plugin's name.
    pub plugin: String,
    /// The role in which it failed.
    pub role: Role,
    /// What went wrong, in words for people.
    pub cause: String,
}

impl Fault {
    pub(crate) fn of(fault: &titan_hooks::Fault) -> Self {
        Self {
            plugin: fault.plugin.clone(),
            role: Role::of(fault.role),
            cause: fault.cause.clone(),
        }
    }
}

/// The cost of one part of a call, such as prefill or decode.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Phase {
    /// The number of tokens that went through the model.
    pub tokens: usize,
    /// The time spent in the model and the sampler.
    pub time: Duration,
    /// The work of the expert cache and of the plugins.
    pub stats: Stats,
}

impl Phase {
    /// The speed. It is 0 if nothing was computed.
    pub fn tokens_per_second(&self) -> f64 {
        if self.time.is_zero() { 0.0 } else { self.tokens as f64 / self.time.as_secs_f64() }
    }

    /// The bytes of experts that were read for each token. It is `None` without tokens.
    pub fn bytes_per_token(&self) -> Option<f64> {
        (self.tokens > 0).then(|| self.stats.bytes_read() as f64 / self.tokens as f64)
    }
}

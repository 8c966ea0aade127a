//! The fixed questions that plugins are ranked by. Each is a run of `simulate`, `replay` or `score`.

use anyhow::{Context, Result};
use serde_json::Value;
use titan_hooks::{Role, Signal};
use titan_sandbox::Plugin;

use super::chunkers::Chunking;
use crate::cli::parse_flags;
use crate::commands::{replay, simulate};
use crate::traces::TraceFlags;

/// Each of these seeds generates one trace of requests.
const KV_SEEDS: u64 = 8;
const KV_FLAGS: [&str; 3] = ["--prefill-only", "--blocks=500", "--conversations=1000"];

/// What the suites run on.
pub struct Stage {
    pub traces: TraceFlags,
    /// Slots for each layer.
    pub capacity: usize,
    /// What the traces hold, and the future.
    pub signals: Vec<Signal>,
    pub chunking: Option<Chunking>,
}

/// One plugin's result.
pub struct Outcome {
    /// What the suite left to the plugin, if anything.
    pub setting: Option<String>,
    /// For each sequence, the two terms whose sums give the figure.
    pub terms: Vec<[f64; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suite {
    Policies,
    Predictors,
    Rerouters,
    KvPolicies,
    Chunkers,
}

impl Suite {
    /// Chunkers go first, so that a wrong model is refused at once.
    const ALL: [Self; 5] =
        [Self::Chunkers, Self::Policies, Self::Predictors, Self::Rerouters, Self::KvPolicies];

    /// Its name, the field that it ranks by, and its baseline.
    pub fn names(self) -> [&'static str; 3] {
        match self {
            Self::Policies => ["policies", "misses_per_token", "lru"],
            Self::Predictors => ["predictors", "predicted_tps", "none"],
            Self::Rerouters => ["rerouters", "misses_per_token", "exact"],
            Self::KvPolicies => ["kv-policies", "prefix_cache_hit_ratio", "lru"],
            Self::Chunkers => ["chunkers", "bits_per_byte", "router"],
        }
    }

    pub fn is_more_better(self) -> bool {
        matches!(self, Self::Predictors | Self::KvPolicies)
    }

    pub fn takes(self, plugin: &Plugin, stage: &Stage) -> bool {
        let (role, signals) = match self {
            Self::Policies => (Role::Policy, &*stage.signals),
            Self::Predictors => (Role::Predictor, &*stage.signals),
            Self::Rerouters => (Role::Rerouter, &*stage.signals),
            Self::KvPolicies => (Role::Policy, replay::SIGNALS),
            Self::Chunkers => return plugin.roles().contains(&Role::Chunker),
        };
        plugin.roles().contains(&role)
            && Signal::check_needs(&plugin.manifest().needs, signals).is_ok()
    }

    /// A result for each setting that is open. Without a spec, it is the baseline's.
    pub fn run(self, spec: Option<&str>, stage: &Stage) -> Result<Vec<Outcome>> {
        let plugin = |default| format!("--plugin={}", spec.unwrap_or(default));
        let misses = ["misses", "tokens"];
        match self {
            Self::Policies => {
                let records = stage.simulate([plugin("lru"), "--pool=layer,global".into()])?;
                let is_alone = |it: &&Value| it["rerouter"].is_null();
                let pool = |record: &Value| record["pool"].as_str().map(|it| format!("{it} pool"));
                let outcome =
                    |record| Outcome { setting: pool(record), terms: terms(record, misses) };
                Ok(records.iter().filter(is_alone).map(outcome).collect())
            }
            Self::Predictors => {
                let records = stage.simulate([plugin("none"), "--pool=global".into()])?;
                Ok(vec![only(records.first(), ["tokens", "time_s"])?])
            }
            Self::Rerouters => {
                let records = stage.simulate([plugin("none"), "--pool=global".into()])?;
                Ok(vec![only(records.last(), misses)?])
            }
            Self::KvPolicies => {
                let hits = |seed| {
                    let own = [plugin("lru"), format!("--seed={seed}")];
                    let flags = parse_flags(KV_FLAGS.map(String::from).into_iter().chain(own))?;
                    let cell = &replay::summarise(&flags)?.0["cells"][0];
                    Ok(["hit_blocks", "full_blocks"]
                        .map(|it| cell[it].as_f64().unwrap_or_default()))
                };
                let terms = (0..KV_SEEDS).map(hits).collect::<Result<_>>()?;
                Ok(vec![Outcome { setting: None, terms }])
            }
            Self::Chunkers => stage.chunking.iter().map(|it| it.score(plugin("router"))).collect(),
        }
    }
}

impl Stage {
    pub fn suites(&self) -> impl Iterator<Item = Suite> {
        Suite::ALL.into_iter().filter(|&suite| suite != Suite::Chunkers || self.chunking.is_some())
    }

    /// The records of all families together.
    fn simulate(&self, words: [String; 2]) -> Result<Vec<Value>> {
        let fixed = [format!("--capacity={}", self.capacity), "--split=heldout".to_owned()];
        let mut flags: simulate::Flags = parse_flags(words.into_iter().chain(fixed))?;
        (flags.traces, flags.timing.is_assumed) = (self.traces.clone(), true);
        let mut records = simulate::sweep(&flags)?;
        records.retain(|record| record["family"] == "all");
        Ok(records)
    }
}

fn only(record: Option<&Value>, lists: [&str; 2]) -> Result<Outcome> {
    Ok(Outcome { setting: None, terms: terms(record.context("there is no result")?, lists) })
}

fn terms(record: &Value, lists: [&str; 2]) -> Vec<[f64; 2]> {
    let list = |name| record["by_sequence"][name].as_array().into_iter().flatten();
    let [above, below] = lists.map(|name| list(name).filter_map(Value::as_f64));
    above.zip(below).map(Into::into).collect()
}

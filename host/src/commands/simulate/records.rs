//! A simulated cell as records: one for each family, and one for all.

use serde_json::{Value, json};
use titan_sim::{Network, Outcome, Totals};
use titan_trace::{Split, Trace};

use super::grid::{Key, PluginSet};
use super::timing::TimingWithSource;
use crate::jsonl;
use crate::plugins::NO_PREDICTOR;

/// The share of `lru`'s reads that `belady` must save, or a share of that gap would be mostly noise.
const LEAST_GAP: f64 = 0.01;

pub struct Context<'a> {
    pub traces: &'a [Trace],
    /// Tells these traces from others of the same names.
    pub traces_id: String,
    pub plugin_set: &'a PluginSet,
    pub timing: &'a TimingWithSource,
    pub networks: &'a [Network],
    pub issue_all: bool,
}

/// The same cell without a predictor, under `lru`, `belady` and its own policy.
#[derive(Clone, Copy)]
pub struct Baselines<'a> {
    pub lru: &'a Outcome,
    pub belady: &'a Outcome,
    pub unaided: &'a Outcome,
}

impl Context<'_> {
    pub fn records(
        &self,
        key: Key,
        split: Split,
        outcome: &Outcome,
        baselines: Baselines<'_>,
    ) -> Vec<Value> {
        let (policy, predictor, rerouter) = self.plugin_set.plugins_of(key);
        let plugins = self.plugin_set.candidates_of(key);
        let plugins = plugins.map(|it| jsonl::plugin(it.plugin.label(), &it.plugin));
        let traced_rerouter = self.traces.iter().find_map(Trace::rerouter);
        let setup = json!({
            "simulated": true,
            "traces": self.traces.iter().map(Trace::name).collect::<Vec<_>>(),
            "model": self.traces[0].model(),
            "split": split.to_string(),
            "capacity": key.capacity,
            "pool": key.pool,
            "policy": policy.label,
            "predictor": predictor.map_or(NO_PREDICTOR, |it| &it.label),
            "lossy": rerouter.is_some() || traced_rerouter.is_some(),
            "rerouter": rerouter.map(|it| &it.label),
            "traced_rerouter": traced_rerouter,
            "estimate": rerouter.is_some(),
            "m": key.predictor.map(|(_, m)| m),
            "issue_all": self.issue_all,
            "plugins": plugins.collect::<Vec<_>>(),
            "timing": self.timing,
        });
        let network = self.networks[key.network];
        let families = [None].into_iter().chain(outcome.families.keys().map(Some));
        let records = families.map(|family| {
            let Baselines { lru, belady, unaided } = baselines;
            let totals = [outcome, lru, belady, unaided]
                .map(|it| family.map_or(it.all, |name| it.families[name]));
            let scope = match family {
                Some(family) => json!({ "family": family }),
                None => json!({ "family": "all", "timeline": outcome.timeline }),
            };
            let sequences =
                outcome.sequences.iter().filter(|it| family.is_none_or(|name| it.0 == *name));
            Value::Object(jsonl::merge([
                jsonl::header("simulate"),
                setup.clone(),
                self.results(totals, network.ranks, rerouter.is_some()),
                between_ranks(network, totals[0]),
                self.by_sequence(sequences.map(|(_, totals)| totals)),
                scope,
            ]))
        });
        records.collect()
    }

    /// A list for each count, with an entry for each sequence that has decoded tokens.
    fn by_sequence<'a>(&self, sequences: impl Iterator<Item = &'a Totals>) -> Value {
        let sequences: Vec<_> = sequences.filter(|it| it.decoded_tokens > 0).collect();
        let list =
            |of: &dyn Fn(&Totals) -> Value| Value::from_iter(sequences.iter().map(|it| of(it)));
        let expert_bytes = self.traces[0].expert_bytes();
        json!({"by_sequence": {
            "id": self.traces_id,
            "tokens": list(&|it| it.decoded_tokens.into()),
            "lookups": list(&|it| it.cache.decode.total().into()),
            "hits": list(&|it| it.cache.decode.hits.into()),
            "misses": list(&|it| it.cache.decode.misses.into()),
            "correct": list(&|it| it.cache.prefetch.correct.into()),
            "bytes": list(&|it| it.reads().saturating_mul(expert_bytes).into()),
            "time_s": list(&|it| (it.time_ms / 1e3).into()),
        }})
    }

    fn results(
        &self,
        [totals, lru, belady, unaided]: [Totals; 4],
        ranks: usize,
        is_rerouted: bool,
    ) -> Value {
        let (model, cache) = (self.traces[0].shape(), totals.cache);
        let (guesses, tokens) = (cache.prefetch, totals.decoded_tokens as f64);
        let reads = |totals: Totals| totals.reads() as f64;
        let floor_ms = ratio(reads(unaided), tokens)
            .map(|reads| self.timing.timing.floor_ms(model, reads, ranks));
        let gap = reads(lru) - reads(belady);
        // Belady bounds only the reads of exact routing.
        let has_gap = gap >= LEAST_GAP * reads(lru) && !is_rerouted;
        let gap_closed = ratio(reads(lru) - reads(totals), gap).filter(|_| has_gap);
        let guessed = |share: Option<f64>| share.filter(|_| guesses.guessed > 0);
        json!({
            "tokens": totals.decoded_tokens,
            "hits": cache.decode.hits,
            "misses": cache.decode.misses,
            "hit_rate": cache.decode.hit_rate(),
            "misses_per_token": ratio(cache.decode.misses as f64, tokens),
            "bytes_per_token": ratio(reads(totals) * self.traces[0].expert_bytes() as f64, tokens),
            "evictions": totals.evictions,
            "prefill": { "tokens": totals.prompt_tokens, "hits": cache.prefill.hits, "misses": cache.prefill.misses },
            "prefetch": jsonl::prefetch(guesses),
            "recall": guessed(ratio(guesses.correct as f64, cache.decode.total() as f64)),
            "precision": ratio(guesses.correct as f64, guesses.guessed as f64),
            "stall_s": totals.stall_ms / 1e3,
            "stall_ms_per_token": ratio(totals.stall_ms, tokens),
            "plugin_ms_per_token": ratio(totals.plugin_ms, tokens),
            "predicted_tps": ratio(1e3 * tokens, totals.time_ms),
            "floor_share": floor_ms.and_then(|floor_ms| ratio(floor_ms * tokens, totals.time_ms)),
            "gap_closed": gap_closed,
        })
    }
}

fn between_ranks(network: Network, totals: Totals) -> Value {
    if network.ranks == 1 {
        return json!({ "ranks": 1 });
    }
    let tokens = totals.decoded_tokens as f64;
    json!({
        "ranks": network.ranks,
        "link_gbps": network.gigabits_per_second,
        "link_latency_ms": network.latency_ms,
        "net_s": totals.network_ms / 1e3,
        "net_bytes": totals.network_bytes,
        "net_ms_per_token": ratio(totals.network_ms, tokens),
        "net_bytes_per_token": ratio(totals.network_bytes as f64, tokens),
    })
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

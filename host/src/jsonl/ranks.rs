//! The fields that a model on several ranks adds to its records.

use itertools::{Itertools, izip};
use serde_json::{Value, json};
use titan::internal::{Counters, RankDetails, StatsExt};
use titan::{Phase, Stats};

use super::common::merge;

/// The costs of each rank and of the network. It is null for one rank.
pub fn costs(ranks: &[RankDetails], stats: &Stats) -> Value {
    if ranks.is_empty() {
        return Value::Null;
    }
    let each = izip!(0.., ranks, stats.ranks());
    let each = each.map(|(rank, details, stats)| {
        merge([
            json!({ "rank": rank, "host": details.host, "slots": details.slots }),
            details.settings.clone(),
            json!({
                "cache_hits": stats.cache.lookups().hits,
                "cache_misses": stats.cache.lookups().misses,
                "ssd_bytes": stats.reads.bytes,
                "stall_s": stats.times.stall.as_secs_f64(),
                "net_s": stats.times.network.as_secs_f64(),
            }),
        ])
    });
    let Counters { times, traffic, .. } = *stats.counters();
    json!({
        "ranks": ranks.len(),
        "machines": ranks.iter().unique_by(|rank| &rank.host).count(),
        "net_s": times.network.as_secs_f64(),
        "net_bytes": traffic.total(),
        "net_bytes_sent": traffic.sent,
        "net_bytes_received": traffic.received,
        "per_rank": each.collect::<Vec<_>>(),
    })
}

/// What the network cost each decoded token. It is null for one rank.
pub fn per_token(decode: &Phase) -> Value {
    let (Counters { times, traffic, .. }, tokens) =
        (*decode.stats.counters(), decode.tokens as f64);
    if traffic.total() == 0 || decode.tokens == 0 {
        return Value::Null;
    }
    json!({
        "net_ms_per_token": times.network.as_secs_f64() * 1e3 / tokens,
        "net_bytes_per_token": traffic.total() as f64 / tokens,
    })
}

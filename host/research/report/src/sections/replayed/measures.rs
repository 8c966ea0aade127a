//! The results of a cell that the tables and figures show.

use crate::sections::tables::{Measure, measure};
use crate::sections::uncertainty::Spread::Samples;
use crate::sweep::Group;
use crate::table::Unit::{Decimals, Exact, Percent};

pub const LOAD: Measure =
    measure("offered_load.requests_per_s", "requests/s", Decimals(3)).with(Samples);
pub const HIT_RATIO: Measure =
    measure("prefix_cache_hit_ratio", "hit ratio", Decimals(4)).with(Samples);
pub const DRAIN: Measure = measure("drain_fraction", "drain", Percent).with(Samples);
pub const TTFT: [Measure; 3] = [
    measure("ttft_ms.p50", "p50", Decimals(0)).with(Samples),
    measure("ttft_ms.p90", "p90", Decimals(0)).with(Samples),
    measure("ttft_ms.p99", "p99", Decimals(0)).with(Samples),
];
pub const MEASURES: [Measure; 8] = [
    LOAD,
    HIT_RATIO,
    TTFT[0],
    TTFT[1],
    TTFT[2],
    measure("tpot_ms.p50", "TPOT ms", Decimals(1)),
    measure("preemptions", "preempted", Decimals(0)),
    DRAIN,
];
pub const DETAILS: [Measure; 12] = [
    measure("requests", "", Exact),
    measure("hit_blocks", "", Exact),
    measure("evictions", "", Exact),
    measure("offered_load.prefill_tokens_per_s_raw", "", Exact),
    measure("offered_load.prefill_tokens_per_s_after_prefix", "", Exact),
    measure("offered_load.decode_tokens_per_s", "", Exact),
    measure("ttft_ms.mean", "", Exact),
    measure("ttft_ms.p95", "", Exact),
    measure("waiting_ms.mean", "", Exact),
    measure("tpot_ms.p99", "", Exact),
    measure("drain_tail_s", "", Exact),
    measure("extrapolated_share", "", Exact),
];
pub const CAVEAT: &str = "Times are simulated, and have been checked against no GPU server.";

pub const RANGES: &str = "A figure is that of one sample of the trace's conversations, and its \
    brackets hold the range over several.";

pub fn is_subcritical(group: &Group) -> bool {
    group.records.iter().all(|record| record.get("subcritical_gate") == true)
}

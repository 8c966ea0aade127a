//! The block pool against the counts of another, which `tools/make_miss_counts.py` writes.

use serde_json::Value;
use titan_cache::StandIn;
use titan_replay::{Server, Trace};

use crate::support::{Run, server};

const REQUESTS: &str = include_str!("../../../../../tests/fixtures/miss-counts/requests.jsonl");
const EXPECTED: &str = include_str!("../../../../../tests/fixtures/miss-counts/expected.json");

#[test]
fn lru_hits_and_evicts_as_the_reference_pool_does() {
    let expected: Value = serde_json::from_str(EXPECTED).unwrap();
    let pools: &[Value; 4] = expected["block_pool"].as_array().unwrap()[..].try_into().unwrap();
    let trace = Trace::parse(REQUESTS, None).unwrap();
    for pool in pools {
        let blocks = pool["blocks"].as_u64().unwrap() as usize;
        let server = Server { prefill_only: true, ..server(1, blocks, 8192) };
        let run = Run::of_trace(&trace, 1.0, server, Box::new(StandIn::default()));
        for count in ["hit_blocks", "evictions"] {
            assert_eq!(run.cell[count], pool[count], "{count} with {blocks} blocks");
        }
    }
}

//! The policies against libCacheSim's counts, which `tools/make_miss_counts.py` writes.

use serde::Deserialize;
use titan_cache::{KeyCache, KeyTrace};

const REQUESTS: &str = include_str!("../../../../tests/fixtures/miss-counts/requests.jsonl");
const EXPECTED: &str = include_str!("../../../../tests/fixtures/miss-counts/expected.json");

#[derive(Deserialize)]
struct Request {
    hash_ids: Vec<u64>,
}

#[derive(Deserialize)]
struct Expected {
    accesses: usize,
    capacities: [usize; 4],
    keys: [Row; 14],
}

/// One policy's misses at each capacity, on the trace's ids modulo a number.
#[derive(Deserialize)]
struct Row {
    policy: String,
    modulus: u64,
    misses: [usize; 4],
}

#[test]
fn policies_miss_as_often_as_in_libcachesim() {
    let expected: Expected = serde_json::from_str(EXPECTED).unwrap();
    let ids = |line| serde_json::from_str::<Request>(line).unwrap().hash_ids;
    let ids: Vec<_> = REQUESTS.lines().flat_map(ids).collect();
    assert_eq!(ids.len(), expected.accesses);
    for Row { policy, modulus, misses } in expected.keys {
        let trace = KeyTrace::new(ids.iter().map(|id| id % modulus).collect()).unwrap();
        let found = expected.capacities.map(|capacity| {
            let mut cache = KeyCache::new(&trace, crate::policy(&policy), capacity).unwrap();
            cache.replay(ids.len()).unwrap();
            cache.misses()
        });
        assert_eq!(found, misses, "{policy}, ids modulo {modulus}");
    }
}

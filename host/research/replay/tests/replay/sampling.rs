use std::collections::BTreeSet;

use titan_cache::StandIn;
use titan_replay::{Generator, Trace};

use crate::support::{Run, assert_fails, assert_near, server};

const CONVERSATIONS: usize = 1000;

/// The arrival times, in seconds, that `rho` keeps.
fn kept(trace: &Trace, rho: f64) -> BTreeSet<usize> {
    let run = Run::of_trace(trace, rho, server(1, 100, 64), Box::new(StandIn::default()));
    run.outcome.served.iter().map(|served| (served.arrival_ms / 1e3) as usize).collect()
}

#[test]
fn samples_are_nested_and_keep_conversations_whole() {
    // Request n comes at n seconds, and is of the conversation n modulo 1000.
    let lengths = r#""input_length": 33, "output_length": 1"#;
    let mooncake =
        |n, c| format!(r#"{{"timestamp": {n}000, {lengths}, "hash_ids": [0, {c}, {n}]}}"#);
    let bailian = |n: usize| {
        let parent = n.checked_sub(CONVERSATIONS).map_or(-1, |parent| parent as i64);
        let chat = format!(r#""chat_id": {n}, "parent_chat_id": {parent}"#);
        format!(r#"{{{chat}, "timestamp": {n}, {lengths}, "hash_ids": [{n}, {n}]}}"#)
    };
    let all = || (0..3 * CONVERSATIONS).rev().map(|n| (n, n % CONVERSATIONS));
    let heading = "arrived_at,num_prefill_tokens,num_decode_tokens,session_id".to_owned();
    let texts: [Vec<_>; 3] = [
        all().map(|(n, c)| mooncake(n, c).replace(": 0000,", ": 0,")).collect(),
        all().map(|(n, _)| bailian(n)).collect(),
        [heading].into_iter().chain(all().map(|(n, c)| format!("{n},33,1,user-{c}"))).collect(),
    ];
    for text in texts {
        let (trace, mut smaller) =
            (Trace::parse(&text.join("\n"), Some(16)).unwrap(), BTreeSet::new());
        for rho in [1e-9, 0.1, 0.5, 1.0] {
            let sample = kept(&trace, rho);
            assert_near(sample.len() as f64 / 3000.0, rho, 0.04);
            assert!(sample.is_superset(&smaller));
            assert!(sample.iter().all(|n| sample.contains(&((n + CONVERSATIONS) % 3000))));
            smaller = sample;
        }
        assert_eq!(smaller.len(), 3000);
        assert_ne!(trace.sha256(0.5, 0), trace.sha256(1.0, 0));
    }
}

#[test]
fn a_trace_can_be_cut_and_sped_up() {
    let rows: String = [100, 102, 110, 116, 120].map(|at| format!("{at},1,1\n")).concat();
    let text = format!("arrived_at,num_prefill_tokens,num_decode_tokens\n{rows}");
    let mut trace = Trace::parse(&text, None).unwrap();
    assert_eq!(trace.window_s(), 20.0);
    assert_fails(trace.cut(30.0..40.0), "the last comes 20 s after the first");
    trace.cut(2.0..20.0).unwrap();
    trace.retime(2.0);
    assert_eq!((kept(&trace, 1.0), trace.window_s()), ([0, 4, 7].into(), 7.0));
}

#[test]
fn the_generator_follows_its_seed_and_its_turns_reuse_blocks() {
    let text = |seed| Generator { seed, conversations: 200, seconds: 1000.0 }.text();
    assert!(text(1) == text(1) && text(1) != text(2));
    let trace = Trace::parse(&text(1), None).unwrap();
    assert_near(trace.window_s(), 990.0, 10.0);
    let server = titan_replay::Server { prefill_only: true, ..server(1, usize::MAX, 8192) };
    let run = Run::of_trace(&trace, 1.0, server, Box::new(StandIn::default()));
    assert!((250.0..600.0).contains(&run.number("requests")));
    assert!((0.25..0.75).contains(&run.number("prefix_cache_hit_ratio")));
}

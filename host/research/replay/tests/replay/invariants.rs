//! What holds for any run, on small servers that are short of everything.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use titan_cache::StandIn;
use titan_replay::Server;

use crate::support::{BLOCK, Request, Run, assert_near, server};
use crate::twin::Twin;

/// Few ids, so that prompts share prefixes and repeat whole. Each request fits 8 blocks.
fn requests() -> impl Strategy<Value = Vec<Request>> {
    let gap = prop_oneof![Just(0), 0..30_u32, 0..300_u32];
    vec((gap, 1..=20_usize, 1..=12_usize, vec(0..2_u64, 5)), 1..40).prop_map(|rows| {
        let mut now = 0.0;
        let request = |(gap, prompt, outputs, ids): (u32, usize, usize, Vec<u64>)| {
            let arrival_ms = now;
            now += f64::from(gap);
            Request { arrival_ms, prompt, outputs, ids: ids[..prompt.div_ceil(BLOCK)].to_vec() }
        };
        rows.into_iter().map(request).collect()
    })
}

pub fn for_any_run(check: impl Fn(&[Request], Server)) {
    let servers = (1..8_u32, 8..12_usize, 1..30_usize, any::<bool>()).prop_map(
        |(running, blocks, budget, prefill_only)| Server {
            prefill_only,
            ..server(running, blocks, budget)
        },
    );
    let config = Config { failure_persistence: None, ..Config::with_cases(300) };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&(requests(), servers), |(requests, server)| {
        check(&requests, server);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn every_step_is_as_the_rules_say() {
    let preemptions = std::cell::Cell::new(0);
    for_any_run(|requests, server| {
        let (run, twin) = (Run::of(requests, server), Twin::run(requests, server));
        assert_eq!(run.steps, twin.steps);
        assert_eq!(run.outcome.served, twin.served);
        assert_eq!(
            (run.outcome.evictions, run.outcome.preemptions),
            (twin.evictions, twin.preemptions)
        );
        preemptions.set(preemptions.get() + twin.preemptions);
    });
    assert!(preemptions.get() > 500, "the cases are too easy: {preemptions:?}");
}

#[test]
fn a_summary_is_consistent_under_any_policy() {
    for_any_run(|requests, server| {
        let run = |newest_first| {
            Run::with_policy(
                requests,
                server,
                Box::new(StandIn::default().newest_first(newest_first)),
            )
        };
        let unlimited = Run::of(requests, Server { blocks: usize::MAX, ..server });
        assert_eq!((unlimited.outcome.evictions, unlimited.outcome.preemptions), (0, 0));
        for newest_first in [false, true] {
            let (run, again) = (run(newest_first), run(newest_first));
            assert_eq!(run.cell.to_string(), again.cell.to_string());
            assert_eq!(run.cell["ttft_ms"]["count"], requests.len());
            let statistic = |of: &str, name: &str| run.number(&format!("{of}_ms.{name}"));
            let rising = ["min", "p50", "p90", "p95", "p99", "max"];
            assert!(
                ["ttft", "waiting"].iter().all(|of| rising.is_sorted_by_key(|n| statistic(of, n)))
            );
            for name in rising.into_iter().chain(["mean"]) {
                assert!(statistic("waiting", name) <= statistic("ttft", name));
            }
            assert_eq!(statistic("waiting", "min"), 0.0);

            let load = |name: &str| run.number(&format!("offered_load.{name}"));
            let window = requests.len() as f64 / load("requests_per_s");
            let saved =
                load("prefill_tokens_per_s_raw") - load("prefill_tokens_per_s_after_prefix");
            assert_near(saved * window, (BLOCK * run.hits().iter().sum::<usize>()) as f64, 1e-6);
            for step in &run.steps {
                assert!((1..=server.token_budget).contains(&step.tokens));
                assert!(step.running <= server.topology.max_running as usize);
                assert!(step.used_slots <= server.blocks);
            }
            if server.prefill_only {
                assert!(run.number("drain_tail_s") <= statistic("ttft", "max") / 1e3);
                let ratio = "prefix_cache_hit_ratio";
                assert!(run.number(ratio) <= unlimited.number(ratio));
            }
        }
    });
}

/// Little's law. A request that is preempted after its first token no longer counts as waiting.
#[test]
fn the_queue_over_time_is_the_sum_of_the_waits() {
    for_any_run(|requests, server| {
        let run = Run::of(requests, server);
        let mut area = 0.0;
        for step in &run.steps {
            area += step.waiting as f64 * (step.end_ms - step.start_ms);
            let is_during = |arrival: &f64| step.start_ms < *arrival && *arrival < step.end_ms;
            let newcomers = requests.iter().map(|request| request.arrival_ms).filter(is_during);
            area += newcomers.map(|arrival| step.end_ms - arrival).sum::<f64>();
        }
        let waited: f64 = run.waiting().iter().sum();
        match server.prefill_only || run.outcome.preemptions == 0 {
            true => assert_eq!(waited, area),
            false => assert!(waited <= area),
        }
    });
}

//! Runs worked out on paper: blocks of 4 tokens, and steps of 10 ms plus 1 ms for each token.

use serde_json::json;
use titan_replay::{Server, Trace};

use crate::support::{BLOCK, Run, assert_fails, assert_near, mooncake, request, server};

#[test]
fn a_request_hits_blocks_that_were_scheduled_in_its_own_step() {
    let same = request(0.0, 12, 9, &[1, 2, 3]);
    let requests = [same.clone(), same, request(5.0, 10, 9, &[1, 2])];
    let run = Run::of(&requests, Server { prefill_only: true, ..server(2, 100, 8) });
    assert_eq!(run.step_ends(), [18.0, 36.0, 48.0]);
    assert_eq!(run.ttft(), [36.0, 36.0, 43.0]);
    assert_eq!(run.waiting(), [0.0, 18.0, 31.0]);
    assert_eq!(run.number("prefix_cache_hit_ratio"), 4.0 / 8.0);
    assert_eq!(run.number("drain_tail_s"), 0.043);

    // The window is 1 s.
    let load = json!({
        "requests_per_s": 3.0, "decode_tokens_per_s": 3.0,
        "prefill_tokens_per_s_raw": 34.0, "prefill_tokens_per_s_after_prefix": 18.0,
    });
    assert_eq!(run.cell["offered_load"], load);
    let waiting = [("min", 0.0), ("p50", 18.0), ("p90", 28.4), ("p95", 29.7), ("p99", 30.74)];
    for (name, ms) in waiting.into_iter().chain([("max", 31.0), ("mean", 49.0 / 3.0)]) {
        assert_near(run.number(&format!("waiting_ms.{name}")), ms, 1e-9);
    }
    let nothing = json!({
        "count": 0, "min": null, "max": null, "mean": null,
        "p50": null, "p90": null, "p95": null, "p99": null,
    });
    assert_eq!(run.cell["tpot_ms"], nothing);
    let none =
        json!({"stages": 0, "histogram": {}, "max": 0, "share_gt_1": 0.0, "share_gt_4": 0.0});
    assert_eq!(run.cell["decode_batch"], none);
}

#[test]
fn decodes_share_steps_with_chunks() {
    // 6 + 2 tokens; then a decode and the other 2; then two decodes. The last comes to an idle server.
    let requests = [request(0.0, 6, 3, &[1]), request(0.0, 4, 2, &[2]), request(100.0, 1, 1, &[])];
    let run = Run::of(&requests, server(2, 100, 8));
    assert_eq!(run.step_ends(), [18.0, 31.0, 43.0, 111.0]);
    assert_eq!(run.ttft(), [18.0, 31.0, 11.0]);
    let tpot = ["count", "min", "max"].map(|name| run.number(&format!("tpot_ms.{name}")));
    assert_eq!(tpot, [2.0, 12.0, 12.5]);
    let batches = json!({
        "stages": 2, "histogram": {"1": 1, "2": 1}, "max": 2, "share_gt_1": 0.5, "share_gt_4": 0.0,
    });
    assert_eq!(run.cell["decode_batch"], batches);
    assert_eq!(run.number("offered_load.decode_tokens_per_s"), 6.0);
}

#[test]
fn a_decode_that_needs_a_block_preempts_the_newest_request() {
    // The first two fill the pool. At 26 the first needs a third block and takes the second's last.
    // At 37 the third would fit, but may not overtake. At 48 the second hits its first block and
    // computes the other 4 tokens and its one output, beside the third's 4.
    let requests =
        [request(0.0, 8, 3, &[1, 2]), request(0.0, 8, 2, &[3, 4]), request(1.0, 4, 1, &[5])];
    let run = Run::of(&requests, server(2, 4, 16));
    assert_eq!(run.step_ends(), [26.0, 37.0, 48.0, 67.0]);
    assert_eq!(run.ttft(), [26.0, 26.0, 66.0]);
    assert_eq!(run.waiting(), [0.0, 0.0, 47.0]);
    assert_eq!([run.number("tpot_ms.min"), run.number("tpot_ms.max")], [11.0, 41.0]);
    assert_eq!(run.hits(), [0, 0, 0], "only a first admission counts");
    assert_eq!((run.outcome.preemptions, run.outcome.evictions), (1, 3));
}

#[test]
fn the_newest_request_preempts_itself() {
    // At 18 the second needs 2 more blocks for 7 tokens, and 1 is left. It waits until the first
    // ends at 51, then hits the block that it had filled, and computes 8 and 4 tokens.
    let requests = [request(0.0, 4, 4, &[1]), request(0.0, 16, 1, &[2, 3, 4, 5])];
    let run = Run::of(&requests, server(2, 4, 8));
    assert_eq!(run.step_ends(), [18.0, 29.0, 40.0, 51.0, 69.0, 83.0]);
    assert_eq!((run.ttft(), run.waiting()), (vec![18.0, 83.0], vec![0.0, 33.0]));
    assert_eq!(run.outcome.preemptions, 1);
}

#[test]
fn output_blocks_cannot_be_hit() {
    // The second prompt holds the first one's answer, but only the block of its prompt has a key.
    let requests = [request(0.0, 6, 7, &[1, 2]), request(500.0, 13, 1, &[1, 2, 3])];
    assert_eq!(Run::of(&requests, server(1, 100, 64)).hits(), [0, 1]);
}

#[test]
fn the_gate_closes_above_a_tenth_of_the_window() {
    let gate = |prompt: usize| {
        let ids: Vec<_> = (0..prompt as u64 / 4).collect();
        Run::of(&[request(0.0, prompt, 1, &ids)], server(1, 100, 100)).cell["subcritical_gate"]
            .take()
    };
    assert_eq!([gate(90), gate(91)], [true, false]);
}

#[test]
fn a_request_that_can_never_fit_is_named() {
    let requests = [request(0.0, 4, 1, &[1]), request(1.0, 8, 6, &[1, 2])];
    let workload = Trace::parse(&mooncake(&requests), Some(BLOCK)).unwrap().sample(1.0);
    let cause = "line 2 can never fit: its 13 tokens need 4 blocks of 4, and the pool has 3";
    assert_fails(server(1, 3, 8).slots(&workload), cause);
    assert_eq!(server(1, 4, 8).slots(&workload).unwrap(), 4);
    assert_eq!(Server { prefill_only: true, ..server(1, 2, 8) }.slots(&workload).unwrap(), 2);
    assert_eq!(server(1, usize::MAX, 8).slots(&workload).unwrap(), 5, "all that can be filled");
}

use serde_json::{Value, json};
use titan_report::Format;

use crate::figures::{BLUE, assert_near, position, shapes};
use crate::support::{Results, column, with};

/// Cells as another tool writes them, with no pool and no policy. A rho of 1 is 10 requests a
/// second.
fn cell(topology: &str, rho: f64, is_subcritical: bool) -> Value {
    json!({
        "topology": topology, "rho": rho, "trace_sha256": format!("{rho}"), "requests": 100,
        "offered_load": {"requests_per_s": 10.0 * rho}, "prefix_cache_hit_ratio": 0.5,
        "ttft_ms": {"p50": 1e3 * rho, "p90": 1e4 * rho, "p99": 1e5 * rho},
        "tpot_ms": {"count": 0, "p50": null},
        "drain_fraction": if is_subcritical { 0.01 } else { 0.5 },
        "subcritical_gate": is_subcritical,
    })
}

fn with_policy(policy: &str, blocks: u32, hit_ratio: f64) -> Value {
    let changes = json!({"policy": policy, "blocks": blocks, "prefix_cache_hit_ratio": hit_ratio});
    with(cell("tp2_mns16", 1.0, true), changes)
}

fn summary(cells: &[Value]) -> Value {
    json!({
        "schema": "frontier-code-trace-calibration-summary-v1", "cell_version": "v1",
        "workload_mode": "prefill_only", "attention_profile_sha256": "0123456789abcdef",
        "subcritical_rule": "drain tail <= 10% of the 10s arrival window", "cells": cells,
    })
}

fn loads() -> Value {
    let gates = [("tp2", [true, false]), ("tp4", [true, true]), ("tp1", [false, false])];
    let cells = gates.map(|(tp, gates)| [cell(tp, 1.0, gates[1]), cell(tp, 0.1, gates[0])]);
    summary(cells.as_flattened())
}

#[test]
fn an_indented_summary_from_another_tool_gives_tables_and_figures() {
    let results = Results::with_text(format!("{:#}", loads()));
    insta::assert_snapshot!("terminal", results.tables(Format::Terminal));
    let names = results.files().into_keys();
    let figures: Vec<_> = names.filter(|name| name.ends_with(".pdf")).collect();
    assert_eq!(
        figures,
        ["replay-drain.pdf", "replay-frontier.pdf", "replay-hit-ratio.pdf", "replay-ttft.pdf"]
    );
}

#[test]
fn the_frontier_lies_between_the_last_load_that_passes_and_the_next() {
    let results = Results::of(&[loads()]);
    let rows = results.rows(1);
    assert_eq!(column(&rows, "topology"), ["tp1", "tp2", "tp4"]);
    assert_eq!(column(&rows, "requests_per_s"), ["", "1", "10"]);
    assert_eq!(column(&rows, "failing_rho"), ["0.1", "1", ""]);

    let svg = &results.files()["replay-frontier.svg"];
    for remark in [">fails at 1.000<", ">1.000; fails at 10.000<", ">10.000 or more<"] {
        assert!(svg.contains(remark), "{remark}");
    }
    let longest = shapes(svg, "polygon", BLUE).iter().map(|bar| bar[1].0).fold(0.0, f64::max);
    assert_near(longest, position(svg, "10").0);
}

#[test]
fn an_empty_sample_is_no_load_that_was_borne() {
    let nothing = json!({"requests": 0, "offered_load": {"requests_per_s": 0.0}});
    let cells = [with(cell("tp2", 0.001, true), nothing), cell("tp2", 0.5, false)];
    let svg = &Results::of(&[summary(&cells)]).files()["replay-frontier.svg"];
    assert!(svg.contains(">fails at 5.000<"), "{svg}");
}

#[test]
fn ttft_percentiles_are_drawn_on_a_logarithmic_axis() {
    let cells = [cell("tp2", 0.2, true), cell("tp2", 0.8, true)];
    let cells = [0.01, 1.0].into_iter().zip(cells).map(|(p50, cell)| {
        with(cell, json!({"ttft_ms": {"p50": 1e3 * p50, "p90": 1e4 * p50, "p99": 1e5 * p50}}))
    });
    let files = Results::of(&[summary(&cells.collect::<Vec<_>>())]).files();
    let svg = &files["replay-ttft.svg"];
    let lines = shapes(svg, "polyline", "");
    for (low, high) in [("0.01", "1"), ("0.1", "10"), ("1", "100")] {
        // A label's baseline is a little below its tick.
        let at = |x, y| (position(svg, x).0, position(svg, y).1 - 2.8);
        let is_near = |(a, b): (&(f64, f64), (f64, f64))| (a.0 - b.0).hypot(a.1 - b.1) < 0.3;
        let joins = |line: &Vec<_>| line.iter().zip([at("2", low), at("8", high)]).all(is_near);
        assert!(lines.iter().any(joins), "{low} to {high}");
    }
}

#[test]
fn a_load_on_an_axis_has_the_digits_that_it_has_in_the_table() {
    let cells = [cell("tp2", 0.053_224_01, true), cell("tp2", 0.104_891_6, true)];
    let svg = &Results::of(&[summary(&cells)]).files()["replay-ttft.svg"];
    assert!(svg.contains(">0.532<") && svg.contains(">1.049<"), "{svg}");
}

#[test]
fn one_load_gives_bars_that_end_at_the_percentiles() {
    let ttft = json!({"ttft_ms": {"p50": 2e3, "p90": 6e3, "p99": 10e3}});
    let files = Results::of(&[summary(&[with(cell("tp2", 1.0, true), ttft)])]).files();
    let svg = &files["replay-ttft.svg"];
    let parts = shapes(svg, "polygon", "");
    for (index, seconds) in ["2", "6", "10"].into_iter().enumerate() {
        assert_near(parts[index][1].0, position(svg, seconds).0);
    }
}

#[test]
fn a_setups_percentiles_stay_in_one_figure() {
    let cell =
        |n: u32| with(cell("tp2", [0.5, 1.0][n as usize % 2], true), json!({"blocks": 8 + n / 2}));
    let files = Results::of(&[summary(&(0..14).map(cell).collect::<Vec<_>>())]).files();
    for (name, pools) in [("replay-ttft.svg", 8..12), ("replay-ttft-2.svg", 12..15)] {
        for blocks in pools {
            assert_eq!(files[name].matches(&format!(">{blocks} blocks, p")).count(), 3);
        }
    }
}

#[test]
fn policies_are_compared_within_one_pool_size() {
    let results = Results::of(&[summary(&[
        with_policy("lru", 100, 0.1),
        with_policy("mine", 100, 0.2),
        with_policy("belady", 100, 0.5),
        with_policy("lru", 400, 0.4),
        with_policy("mine", 400, 0.3),
    ])]);
    let rows = results.rows(0);
    assert_eq!(column(&rows, "policy"), ["belady", "lru", "mine", "lru", "mine"]);
    assert_eq!(column(&rows, "gap_closed"), ["1", "0", "0.25", "", ""]);

    let svg = &results.files()["replay-hit-ratio.svg"];
    let mine = &shapes(svg, "polyline", "#e69f00")[0];
    for (&(x, y), (blocks, ratio)) in mine.iter().zip([("100", "0.2"), ("400", "0.3")]) {
        assert_near(x, position(svg, blocks).0);
        assert_near(y + 2.8, position(svg, ratio).1);
    }
    assert!(svg.contains(">Pool (blocks)<") && svg.contains(">mine<"));
}

#[test]
fn cells_of_other_traces_or_settings_never_share_a_row() {
    let one = |changes| with(summary(&[cell("tp2", 1.0, true)]), changes);
    for other in [
        json!({"source_sha256": "feedbeef"}),
        json!({"profile_sha256": "feedbeef"}),
        json!({"token_budget": 512}),
        json!({"workload_mode": "full_decode"}),
        json!({"subcritical_rule": "drain tail <= 10% of the 20s arrival window"}),
    ] {
        assert_eq!(Results::of(&[one(json!({})), one(other.clone())]).rows(0).len(), 2, "{other}");
    }
    assert_eq!(Results::of(&[one(json!({})), one(json!({}))]).rows(0).len(), 1);
}

#[test]
fn a_search_gets_a_table() {
    let search = json!({
        "topology": "tp2", "criterion": "subcritical", "rho": 0.25, "requests_per_s": 2.5,
        "failing_rho": 0.26,
    });
    let summary = with(
        summary(&[cell("tp2", 0.25, true), cell("tp2", 0.26, false)]),
        json!({"searches": [search]}),
    );
    let row = &Results::of(&[summary]).rows(1)[0];
    let found = ["criterion", "rho", "requests_per_s", "failing_rho"].map(|key| &row[key]);
    assert_eq!(found, ["subcritical", "0.25", "2.5", "0.26"]);
}

#[test]
fn odd_times_still_draw() {
    for ms in [json!(0.0), json!(-1.0), json!(1e-300), json!(1e20), Value::Null] {
        let odd = |rho| {
            with(
                cell("<b>", rho, true),
                json!({"ttft_ms": {"p50": ms, "p90": 1, "p99": ms}, "drain_fraction": ms}),
            )
        };
        for cells in [&[odd(0.5), odd(1.0)][..], &[odd(1.0)]] {
            let page = &Results::of(&[summary(cells)]).files()["index.html"];
            assert!(!page.contains("NaN") && !page.contains("<b>"), "{ms}");
        }
    }
}

#[test]
fn a_malformed_summary_is_named_with_its_cell() {
    let second =
        |changes| summary(&[cell("tp2", 0.5, true), with(cell("tp2", 1.0, true), changes)]);
    for (summary, cause) in [
        (with(loads(), json!({"cells": 3})), "line 1: `cells` is not a list"),
        (with(loads(), json!({"cell_version": "v2"})), "newer titan-host"),
        (summary(&[json!(1)]), "cell 1: not a JSON object"),
        (second(json!({"rho": null})), "cell 2: it has no `rho`"),
        (second(json!({"ttft_ms": {"p50": "fast"}})), "cell 2: `ttft_ms.p50`"),
        (second(json!({"subcritical_gate": "no"})), "cell 2: `subcritical_gate`"),
    ] {
        let error = Results::of(&[summary]).error();
        assert!(error.contains(cause), "{error}");
    }
}

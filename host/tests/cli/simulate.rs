use serde_json::Value;

use crate::harness::{Desk, LAYERS, TOP_K, count, live_plugins};

/// The first prompt is longer than a prefill chunk.
const RECORD: &str = "record --model tiny --raw --prompts prompts.jsonl --max-tokens 40 \
                      --ignore-eos --temperature 1 --prefill-chunk 8 --strict --json";

fn desk() -> Desk {
    let desk = Desk::new();
    let line = |(prompt, family)| {
        format!(r#"{{"prompt": "{prompt}", "family": "{family}", "split": "heldout"}}"#)
    };
    let prompts = [
        ("A first prompt, of some length, to begin with", "general"),
        ("x = 1", "code"),
        ("?", "code"),
    ];
    desk.write("prompts.jsonl", prompts.map(line).join("\n"));
    desk
}

/// The records that sum the families.
fn simulate(desk: &Desk, flags: &str) -> Vec<Value> {
    let mut records = desk.titan(&format!("simulate --json {flags}")).records();
    records.retain(|record| record["family"] == "all");
    records
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn without_prefetch_the_counts_are_those_of_a_live_run() {
    let desk = desk();
    desk.titan(RECORD).success();
    let specs: String = live_plugins().map(|name| format!(" --plugin {name}")).collect();
    let mut cells = simulate(
        &desk,
        &format!(
            "--trace trace.safetensors --capacity 2,5 --pool layer,global --plugin none {specs}"
        ),
    );
    cells.retain(|cell| cell["predictor"] == "none");
    assert_eq!(cells.len(), 10 * 2 * 2);

    for cell in cells {
        let [policy, pool] = ["policy", "pool"].map(|name| cell[name].as_str().unwrap());
        let flags = format!(
            "--plugin {policy} --plugin none --pool {pool} --capacity {}",
            cell["capacity"]
        );
        let live = desk.titan(&format!("{RECORD} --out again {flags}")).record();
        for name in ["tokens", "hits", "misses"] {
            assert_eq!(cell[name], live["decode"][name], "{name} with {flags}");
            assert_eq!(cell["prefill"][name], live["prefill"][name], "prefill {name} with {flags}");
        }
        assert!(count(&cell["misses"]) > 0);
    }
}

#[test]
fn a_long_prompt_is_cut_into_the_steps_of_a_live_run_at_each_capacity() {
    let desk = Desk::new();
    let prompt = format!(r#"{{"prompt": "{}", "split": "heldout"}}"#, "0 1 2 3 4 ".repeat(40));
    desk.write("prompts.jsonl", prompt);
    let record = "record --model tiny --raw --prompts prompts.jsonl --max-tokens 3 --json";
    // With 8, every expert has a slot.
    let uses = [2, 8].map(|capacity| {
        let flags = format!("--plugin lru --plugin none --pool layer --capacity {capacity}");
        let live = desk.titan(&format!("{record} --out {capacity}.trace {flags}")).record();
        let [cell] = simulate(&desk, &format!("--trace 2.trace {flags}")).try_into().unwrap();
        for name in ["tokens", "hits", "misses"] {
            assert_eq!(cell["prefill"][name], live["prefill"][name], "{name} with {flags}");
        }
        count(&cell["prefill"]["hits"]) + count(&cell["prefill"]["misses"])
    });
    assert!(uses[0] < uses[1], "each step counts its experts anew: {uses:?}");
}

#[test]
fn the_clock_follows_the_figures_given() {
    let desk = desk();
    desk.titan(RECORD).success();
    let flags = "--trace trace.safetensors --capacity 3 --plugin lru --fuel-ns 0";
    // With nothing to compute, one loader's reads are all stall.
    let [serial] =
        simulate(&desk, &format!("{flags} --layer-ms 0 --head-ms 5 --read-ms 2 --loaders 1"))
            .try_into()
            .unwrap();
    let misses = number(&serial["misses_per_token"]);
    assert!((number(&serial["stall_ms_per_token"]) - 2.0 * misses).abs() < 1e-9);
    assert!((number(&serial["predicted_tps"]) - 1e3 / (5.0 + 2.0 * misses)).abs() < 1e-9);
    assert_eq!(serial["timing"]["source"], "assumed+given");

    let [slow] = simulate(&desk, &format!("{flags} --transfer-ms 50")).try_into().unwrap();
    assert!(number(&slow["floor_share"]) <= 1.0);

    // A disk that is quicker than anything costs nothing.
    let [free] = simulate(&desk, &format!("{flags} --layer-ms 4 --read-ms 0")).try_into().unwrap();
    assert!((number(&free["predicted_tps"]) - 1e3 / (4.0 * LAYERS as f64)).abs() < 1e-9);
    assert!((number(&free["floor_share"]) - 1.0).abs() < 1e-9);
}

#[test]
fn measured_times_are_kept_for_the_next_run() {
    let desk = desk();
    desk.titan(RECORD).success();
    let timing = |flags| {
        simulate(&desk, &format!("--trace trace.safetensors --capacity 3 --plugin lru {flags}"))[0]
            ["timing"]
            .clone()
    };
    assert_eq!(timing("")["source"], "assumed");
    let measured = timing("--measure");
    assert!(measured["source"] == "measured" && number(&measured["read_ms"]) > 0.0);
    assert_eq!(timing(""), measured);
    assert_eq!(timing("--loaders 1")["source"], "assumed");
    std::fs::rename(desk.path("tiny"), desk.path("moved")).unwrap();
    desk.titan("simulate --trace trace.safetensors --plugin lru --measure").error(&["--model"]);
    assert_eq!(timing("--loaders 1 --measure --model moved")["source"], "measured");
    desk.titan("simulate -q --plugin lru --measure --model moved")
        .error(&["24 layers", "3 layers"]);
    desk.titan(
        "simulate --trace trace.safetensors --plugin lru --measure -q --quant q8 --model moved",
    )
    .error(&["--quant"]);
}

#[test]
fn the_bundled_trace_ranks_policies_between_lru_and_belady() {
    let cells = simulate(
        &Desk::new(),
        "--split heldout --capacity 16 --plugin lru --plugin lfu-decay --plugin belady",
    );
    let [lru, decay, belady] = [0, 1, 2].map(|index| number(&cells[index]["misses"]));
    assert!(lru > decay && decay > belady);
    let closed: Vec<_> = cells.iter().map(|cell| number(&cell["gap_closed"])).collect();
    assert_eq!(closed, [0.0, (lru - decay) / (lru - belady), 1.0]);
}

#[test]
fn no_gap_is_closed_where_belady_hardly_beats_lru() {
    // With top-k slots, a token's picks displace the last one's whatever the policy.
    let cells =
        simulate(&Desk::new(), "--split heldout --capacity 8,9 --plugin lru --plugin belady");
    let at = |capacity: u64| cells.iter().filter(move |cell| cell["capacity"] == capacity);
    let misses: Vec<_> = at(8).map(|cell| number(&cell["misses"])).collect();
    assert!(misses[0] > misses[1], "there is a gap, but a tiny one");
    assert!(at(8).all(|cell| cell["gap_closed"].is_null()));
    assert_eq!(at(9).map(|cell| number(&cell["gap_closed"])).collect::<Vec<_>>(), [0.0, 1.0]);
}

#[test]
fn an_oracle_wastes_nothing_and_families_add_up() {
    let desk = desk();
    desk.titan(RECORD).success();
    let flags = "--trace trace.safetensors --capacity 4 --plugin oracle --issue-all --json";
    let [all, code, general] =
        desk.titan(&format!("simulate {flags}")).records().try_into().unwrap();
    assert_eq!([&all["family"], &code["family"], &general["family"]], ["all", "code", "general"]);
    assert_eq!((number(&all["precision"]), count(&all["prefetch"]["wasted"])), (1.0, 0));
    assert!(count(&all["prefetch"]["used"]) > 0);
    for name in ["tokens", "hits", "misses"] {
        assert_eq!(count(&all[name]), count(&code[name]) + count(&general[name]));
    }
    let timeline = &all["timeline"];
    let found = |token: usize, layer: usize| {
        ["hits", "misses", "prefetches"].map(|how| count(&timeline[how][token][layer]))
    };
    assert!(
        (0..64).all(|token| (0..3).all(|layer| found(token, layer).iter().sum::<u64>() == TOP_K))
    );
}

#[test]
fn mistakes_get_one_clear_error() {
    let desk = desk();
    desk.titan(&format!("{RECORD} --lookahead-depth 0")).success();
    let fails = |flags: &str, words: &[&str]| {
        desk.titan(&format!("simulate -q --trace trace.safetensors {flags}")).error(words)
    };
    fails("--plugin lookahead", &["lookahead", "trace"]);
    fails("--capacity 1", &["capacity of 1", "top 2"]);
    fails("--split fit", &["no trace has a fit sequence"]);
    desk.write("cut", &desk.read("trace.safetensors")[..4000]);
    fails("--trace cut", &["cut"]);
    assert_eq!(desk.titan("simulate --keys k --capacity 1 --measure").code, Some(2));

    desk.titan("record --model tiny --limit 1 --max-tokens 1 --out prompts.trace").success();
    desk.titan("simulate --trace prompts.trace --plugin lru").error(&["no decoded rows"]);

    // Without plugins, those that the trace cannot feed are left out.
    let cells = simulate(&desk, "--trace trace.safetensors");
    assert!(cells.iter().any(|cell| cell["predictor"] == "probe"));
    assert!(cells.iter().all(|cell| cell["predictor"] != "lookahead"));
}

#[test]
fn a_faulting_plugin_fails_the_sweep() {
    let desk = Desk::new();
    let hostile = &titan_testkit::hostile::predictors()[0];
    desk.write("bad.wasm", &hostile.bytes);
    desk.titan("simulate -q --plugin lru --plugin bad.wasm --plugin-fuel 1000000")
        .error(&["`bad`", hostile.cause]);
}

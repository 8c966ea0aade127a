//! Sweeps on the tiny model.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use titan_testkit::{Builder, hostile};

use crate::harness::{Desk, LAYERS, Outcome, TOP_K, count};

const BENCH: &str = "bench --model tiny --threads 1 --ignore-eos --limit 2";
const ONCE: &str = "--warmup 0 --repeats 1";
/// Long enough that a signal sent at one record lands well before the sweep's last.
const LONG: &str = "--max-tokens 200 --capacity 2,3 --plugin lru --plugin none --repeats 3";

fn bench(desk: &Desk, flags: &str) -> Outcome {
    desk.titan(&format!("{BENCH} --max-tokens 6 {flags}"))
}

fn results(desk: &Desk, name: &str) -> Vec<Value> {
    let text = String::from_utf8(desk.read(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each record as an array of these fields.
fn columns(records: &[Value], fields: &[&str]) -> Value {
    let row = |record: &Value| fields.iter().map(|field| record[field].clone()).collect::<Value>();
    records.iter().map(row).collect()
}

/// What does not depend on timing, without prefetch.
fn counts(records: &[Value]) -> Value {
    columns(records, &["cell", "round", "run", "status", "tokens", "cache_hits", "cache_misses"])
}

/// Signals the long sweep once it has made two runs, and returns its exit status.
fn stop_long(desk: &Desk, signal: &str) -> Option<i32> {
    let mut sweep = desk.shell(&format!("exec \"$titan\" {BENCH} {LONG}")).spawn().unwrap();
    let progress = BufReader::new(sweep.stderr.as_mut().unwrap()).lines();
    assert!(progress.map(Result::unwrap).any(|line| line.contains("run 2/3")));
    desk.script(&format!("kill -s {signal} {}", sweep.id()), "").success();
    sweep.wait().unwrap().code()
}

#[test]
fn records_have_the_released_fields_and_types() {
    let text = "model backend policy predictor split tag cmd family prompt ts text env/host \
                prefetch/predictor";
    let switches = "nocache warmup fused_upgate";
    let integers = "capacity m prefetch_workers max_tokens seed repeat prompt_tokens gen_tokens \
                    cache_misses cache_hits hits_device layers_complete ssd_bytes env/ram_gb \
                    prefetch/issued prefetch/installed prefetch/late prefetch/dup prefetch/m";
    let reals = "ttft_ms prompt_tps gen_tps decode_tps_wall itl_ms_p50 itl_ms_p95 itl_ms_p99 \
                 itl_ms_mean total_s peak_mem_gb cache_hit_rate stall_s ssd_read_s \
                 host_time_s/sync host_time_s/prefetch host_time_s/ensure host_time_s/build \
                 plugins/0/time_s plugins/1/time_s";
    let desk = Desk::new();
    let flags = "--capacity 4 --plugin lookahead:DEPTH=2 --repeats 1 --tag first --issue-all";
    let printed = bench(&desk, &format!("{flags} --json")).records();
    assert_eq!(printed, results(&desk, "results.jsonl"));
    assert_eq!(printed.len(), 3);

    for record in &printed {
        let check = |names: &str, has_type: fn(&Value) -> bool| {
            for name in names.split_whitespace() {
                assert!(record.pointer(&format!("/{name}")).is_some_and(has_type), "{name}");
            }
        };
        check(text, Value::is_string);
        check(switches, Value::is_boolean);
        check(integers, Value::is_i64);
        check(reals, Value::is_f64);
        assert_eq!(record["env"]["git"].as_str(), option_env!("TITAN_COMMIT"));
        assert!(record["cmd"].as_str().unwrap().contains(flags));
        assert_eq!(count(&record["cached_tokens"]), 0);
        let decode = &record["decode"];
        assert_eq!(count(&decode["hits"]) + count(&decode["misses"]), 5 * LAYERS * TOP_K);
    }
    let fields = ["kind", "tag", "split", "predictor", "cache", "strict", "issue_all"];
    let expected = json!([["bench", "first", "heldout", "lookahead:depth=2", "cold", true, true]]);
    assert_eq!(columns(&printed[..1], &fields), expected);
    let run = desk.run("--prompt hi --max-tokens 1 --plugin lookahead:depth=2 --json").record();
    assert_eq!(run["predictor"], "lookahead:depth=2");
}

#[test]
fn rounds_interleave_the_cells_and_each_visit_warms_up() {
    let desk = Desk::new();
    let outcome = bench(&desk, "--capacity 2,4 --plugin none --repeats 2").success();
    assert!(outcome.stdout.contains("tok/s"), "{}", outcome.stdout);
    let records = results(&desk, "results.jsonl");
    let visit = |slots, repeat| [(slots, true, -1), (slots, false, repeat), (slots, false, repeat)];
    let expected = [visit(2, 0), visit(4, 0), visit(2, 1), visit(4, 1)].concat();
    assert_eq!(columns(&records, &["capacity", "warmup", "repeat"]), json!(expected));
    assert_ne!(records[0]["prompt"], records[1]["prompt"]);

    desk.write("prompt", records[1]["prompt"].as_str().unwrap());
    let run = desk.run("--max-tokens 6 --ignore-eos --json < prompt").record();
    assert_eq!(records[1]["tokens"], run["tokens"]);
}

#[test]
fn a_file_sweeps_every_setting_and_m_needs_a_predictor() {
    let desk = Desk::new();
    desk.write(
        "sweep.toml",
        "capacity = [2, 'all']\npool = 'layer,global'\nm = [1, 2]\nthreads = [1, 2]\n\
         prefetch_workers = [1, 3]\ncache = ['cold', 'warm']\nprojections = 'fused,separate'\n\
         plugin = ['lru', 'none', 'lfu-decay', 'lookahead', 'lookahead:depth=2', 'lru.wasm']\n",
    );
    let cells = desk.titan("bench --config sweep.toml --dry-run --json").records();
    let rows = |fields: &[&str]| -> BTreeSet<_> {
        columns(&cells, fields).as_array().unwrap().iter().map(Value::to_string).collect()
    };
    let others =
        ["capacity", "pool", "threads", "prefetch_workers", "cache", "fused_upgate", "policy"];
    assert_eq!((rows(&others).len(), rows(&["predictor", "m"]).len()), (128, 5));
    assert_eq!((cells.len(), rows(&["cell"]).len()), (640, 640));
    assert!(!desk.path("results.jsonl").exists());
}

#[test]
fn settings_reach_the_engine_and_leave_the_output_alone() {
    let desk = Desk::new();
    let flags = "--capacity 2,all --cache warm --projections fused,separate --pool global";
    let records = bench(&desk, &format!("{ONCE} {flags} --json")).records();
    let firsts: Vec<_> = records.iter().step_by(2).cloned().collect();
    let expected = json!([
        [2, false, "lookahead", true, false, "global"],
        [2, false, "lookahead", false, false, "global"],
        [8, true, "none", true, false, "global"],
        [8, true, "none", false, false, "global"],
    ]);
    let fields = ["capacity", "preload", "predictor", "fused_upgate", "nocache", "pool"];
    assert_eq!(columns(&firsts, &fields), expected);
    for record in &firsts {
        assert_eq!(record["tokens"], firsts[0]["tokens"]);
        assert_eq!(record["ssd_bytes"] == 0, record["preload"] == true);
    }
}

#[test]
fn separate_projections_give_the_same_logits() {
    let (desk, ids) = (Desk::new(), crate::harness::expected_ids("input_ids"));
    for flags in ["--quant none", "--quant q4 --stepwise", "--quant q8 --capacity 3"] {
        let logits = |way| desk.logits(&ids, &format!("{flags} --threads 2 --projections {way}")).0;
        assert!(logits("fused") == logits("separate"), "{flags}");
    }
}

#[test]
fn a_sweep_resumes_after_a_signal_or_a_cut_off_line() {
    let desk = Desk::new();
    let finish = |flags: &str| desk.titan(&format!("{BENCH} {LONG} {flags}"));
    let whole = finish("--out whole.jsonl --json").records();
    assert_eq!(whole.len(), 18);

    for (name, code) in [("KILL", None), ("INT", Some(130))] {
        desk.write("results.jsonl", "");
        assert_eq!(stop_long(&desk, name), code);
        let before = desk.read("results.jsonl");
        assert_eq!(counts(&finish("--json").records()), counts(&whole), "{name}");
        assert_eq!(counts(&results(&desk, "results.jsonl")), counts(&whole), "{name}");
        let after = desk.read("results.jsonl");
        assert!(after.len() > before.len() && after.starts_with(&before), "{name}");
    }

    let file = String::from_utf8(desk.read("whole.jsonl")).unwrap();
    let lines: Vec<_> = file.split_inclusive('\n').collect();
    desk.write("results.jsonl", lines[..14].concat() + &lines[14][..500]);
    assert!(finish("").success().stderr.contains("cut off"));
    assert_eq!(counts(&results(&desk, "results.jsonl")), counts(&whole));

    let complete = desk.read("results.jsonl");
    assert!(finish("").success().stderr.contains("already"));
    assert!(desk.read("results.jsonl") == complete);
}

/// The kernel kills a process at its limit of CPU time just as it does for memory.
#[cfg(target_os = "linux")]
#[test]
fn a_killed_cell_is_recorded_and_the_sweep_goes_on() {
    let desk = Desk::new();
    let spin = Builder::new("spin", &["predictor"]);
    desk.write("spin.wasm", spin.body("predictor.on-token", "(loop (br 0)) unreachable").build());
    let flags = format!("--plugin spin.wasm --plugin none --plugin-fuel {}", i64::MAX);
    let script = format!("ulimit -t 3; exec \"$titan\" {BENCH} {ONCE} {flags}");
    assert_eq!(desk.script(&script, "").code, Some(1));
    let records = results(&desk, "results.jsonl");
    let expected = json!([["spin", "failed"], ["none", "ok"], ["none", "ok"]]);
    assert_eq!(columns(&records, &["predictor", "status"]), expected);
    assert!(records[0]["error"].as_str().unwrap().contains("killed"), "{}", records[0]);
}

#[test]
fn a_retry_that_succeeds_clears_the_failure() {
    let desk = Desk::new();
    let tokenizer = desk.read("tiny/tokenizer.json");
    desk.write("tiny/tokenizer.json", "");
    assert_eq!(bench(&desk, ONCE).code, Some(1));
    desk.write("tiny/tokenizer.json", tokenizer);
    assert_eq!(bench(&desk, ONCE).code, Some(1));

    let retried = bench(&desk, &format!("{ONCE} --retry-failed --json")).records();
    assert_eq!(columns(&retried, &["status"]), json!([["ok"], ["ok"]]));
    assert_eq!(bench(&desk, &format!("{ONCE} --json")).records(), retried);
    assert_eq!(results(&desk, "results.jsonl").len(), 3);
}

#[test]
fn a_failing_plugin_fails_its_own_cell_once() {
    let desk = Desk::new();
    let bad = hostile::predictors().remove(0);
    desk.write("mine.wasm", &bad.bytes);
    let flags = "--capacity 4 --plugin mine.wasm --plugin none --warmup 0 --repeats 2";
    let statuses = || columns(&results(&desk, "results.jsonl"), &["predictor", "status"]);
    let mut expected = [vec![["mine", "failed"]], vec![["none", "ok"]; 4]].concat();
    for _ in 0..2 {
        let outcome = bench(&desk, flags);
        assert_eq!(outcome.code, Some(1));
        assert!(outcome.stderr.contains("error: 1 of 2 cells failed"), "{}", outcome.stderr);
        assert!(outcome.stdout.contains("failed"), "{}", outcome.stdout);
        assert_eq!(statuses(), json!(expected));
    }
    let failure = results(&desk, "results.jsonl").remove(0);
    assert!(failure["error"].as_str().unwrap().contains(bad.cause), "{failure}");
    assert_eq!(failure["plugins"][0]["sha256"], format!("{:x}", Sha256::digest(&bad.bytes)));

    assert_eq!(bench(&desk, &format!("{flags} --retry-failed")).code, Some(1));
    expected.push(["mine", "failed"]);
    assert_eq!(statuses(), json!(expected));

    // The mended file is a new cell.
    desk.write("mine.wasm", Builder::new("mine", &["predictor"]).build());
    bench(&desk, flags).success();
    expected.extend([["mine", "ok"]; 4]);
    assert_eq!(statuses(), json!(expected));
}

#[test]
fn a_changed_setting_is_a_new_cell_and_more_repeats_are_not() {
    let desk = Desk::new();
    let id = |flags: &str| {
        bench(&desk, &format!("--dry-run --json {flags}")).record()["cell"].to_string()
    };
    let changes = ["", "--tag b", "--seed 1", "--raw", "--warmup 2", "--family code", "--quant q8"];
    assert_eq!(changes.map(id).into_iter().collect::<BTreeSet<_>>().len(), changes.len());
    assert_eq!(id("--repeats 9 --out other.jsonl --quiet"), id(""));

    bench(&desk, ONCE).success();
    assert!(bench(&desk, "--warmup 0 --dry-run").success().stdout.ends_with(": 4 runs left\n"));
}

#[test]
fn shards_partition_the_sweep_and_may_share_a_file() {
    let desk = Desk::new();
    let flags = format!("{BENCH} --max-tokens 6 {ONCE} --capacity 2,3,4,5,6 --plugin none");
    let script = format!("for i in 1 2 3; do \"$titan\" {flags} --shard $i/3 & done; wait");
    desk.script(&script, "").success();
    let mut runs: Vec<_> = (results(&desk, "results.jsonl").iter())
        .map(|record| (count(&record["capacity"]), count(&record["run"])))
        .collect();
    runs.sort_unstable();
    assert_eq!(runs, (2..=6).flat_map(|slots| [(slots, 0), (slots, 1)]).collect::<Vec<_>>());

    let second = desk.titan(&format!("{flags} --shard 2/3 --dry-run --json")).records();
    assert_eq!(columns(&second, &["capacity", "runs_left"]), json!([[3, 0], [6, 0]]));
    assert!(desk.titan(&flags).success().stderr.contains("already"));
}

#[test]
fn a_plugin_with_both_roles_meets_itself_on_one_instance() {
    let desk = Desk::new();
    desk.write("both.wasm", Builder::new("both", &["policy", "predictor"]).build());
    let flags = "--capacity all --plugin both.wasm --plugin lru --plugin none --json";
    let records = bench(&desk, &format!("{ONCE} {flags}")).records();
    let instances = |record: &Value| {
        let mut plugins = record["plugins"].as_array().unwrap().clone();
        plugins.sort_by_key(|plugin| plugin["name"].to_string());
        columns(&plugins, &["name", "roles"])
    };
    let expected = json!([
        [["both", ["policy", "predictor"]]],
        [["both", ["policy"]]],
        [["both", ["predictor"]], ["lru", ["policy"]]],
        [["lru", ["policy"]]],
    ]);
    assert_eq!(records.iter().step_by(2).map(instances).collect::<Value>(), expected);
}

#[test]
fn peak_memory_is_each_cells_own() {
    let desk = Desk::new();
    let fill = "(func $fill (drop (memory.grow (i32.const 1024))) \
                (memory.fill (i32.const 0x400000) (i32.const 1) (i32.const 0x3c00000))) \
                (start $fill)";
    desk.write("large.wasm", Builder::new("large", &["predictor"]).items(fill).build());
    let flags = "--capacity 4 --plugin large.wasm --plugin none --plugin-memory 128M --json";
    let records = bench(&desk, &format!("{ONCE} {flags}")).records();
    let [large, small] = [0, 2].map(|index| records[index]["peak_mem_gb"].as_f64().unwrap());
    assert!(large - small > 0.05, "{large} and {small}");
}

#[test]
fn mistakes_stop_the_sweep_before_it_writes() {
    let desk = Desk::new();
    for flags in ["--shard 0/2", "--shard 3/2", "--capacity most", "--capacity 2 --memory 1G"] {
        assert_eq!(bench(&desk, flags).code, Some(2), "{flags}");
    }
    desk.write("lru.wasm", Builder::new("other", &["policy"]).build());
    desk.write("cutter.wasm", Builder::new("cutter", &["chunker"]).build());
    bench(&desk, "--plugin lru --plugin ./lru.wasm").error(&["labelled `lru`"]);
    bench(&desk, "--plugin cutter.wasm").error(&["cutter", "chunker"]);
    bench(&desk, "--plugin lookahead:dept=2").error(&["dept"]);
    bench(&desk, "--out tiny").error(&["tiny"]);
    desk.titan("bench --model ./absent").error(&["absent"]);
    assert!(!desk.path("results.jsonl").exists());

    desk.write("notes.txt", "not results\n");
    bench(&desk, "--out notes.txt").error(&["notes.txt", "line 1"]);
    assert_eq!(desk.read("notes.txt"), b"not results\n");
}

//! What keeps a comparison honest: plugins' time, intervals, samples, warnings and the leaderboard.

use serde_json::Value;

use crate::byte_fixtures::model;
use crate::harness::{Desk, count};

const CELL: &str = "simulate --capacity 16 --split heldout --json";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn sum(list: &Value) -> f64 {
    list.as_array().unwrap().iter().map(number).sum()
}

#[test]
fn a_plugin_pays_for_its_fuel() {
    let desk = Desk::new();
    // With reads that take no time, a token is its 24 layers and its plugins.
    let cell = |ns| {
        let flags =
            format!("--plugin lru --plugin lookahead --read-ms 0 --layer-ms 1 --fuel-ns {ns}");
        let record = desk.titan(&format!("{CELL} {flags}")).records().remove(0);
        (1e3 / number(&record["predicted_tps"]), number(&record["plugin_ms_per_token"]))
    };
    let [free, cheap, dear] = [0, 1, 10].map(cell);
    assert!((free.0 - 24.0).abs() < 1e-6 && free.1 == 0.0, "{free:?}");
    assert!(cheap.1 > 0.1 && (dear.1 / cheap.1 - 10.0).abs() < 0.1, "{cheap:?} {dear:?}");
    assert!((dear.0 - 24.0 - dear.1).abs() < 1e-6, "{dear:?}");
}

#[test]
fn a_record_keeps_each_sequence() {
    let records = Desk::new().titan(&format!("{CELL} --plugin lru --plugin probe")).records();
    let (all, families) = records.split_first().unwrap();
    let lists = &all["by_sequence"];
    for field in ["tokens", "hits", "misses"] {
        assert_eq!(sum(&lists[field]), number(&all[field]), "{field}");
    }
    assert!(
        (sum(&lists["tokens"]) / sum(&lists["time_s"]) - number(&all["predicted_tps"])).abs()
            < 1e-6
    );
    let misses = lists["misses"].as_array().unwrap();
    assert!(misses.len() == 3 && families.iter().all(|it| misses.contains(&it["misses"])));
}

#[test]
fn naming_the_default_policy_warns_that_the_pool_changes() {
    let desk = Desk::new();
    let run = "--model tiny --prompt a --max-tokens 2 --capacity 4";
    for command in ["simulate --capacity 16", run, "bench --model tiny --capacity 4 --dry-run"] {
        let warns =
            |flags| desk.titan(&format!("{command} {flags}")).success().stderr.contains("--pool");
        assert!(warns("--plugin learned"), "{command}");
        assert!(!warns("--plugin learned --pool layer") && !warns("--plugin lru"), "{command}");
    }
}

#[test]
fn a_text_is_traced_as_decoding() {
    let desk = Desk::new();
    desk.write("text", "The river froze early that year. ".repeat(3));
    desk.titan("record --model tiny --text text --max-tokens 16 --out trace").success();
    let records = desk.titan("simulate --trace trace --plugin lru --capacity 3 --json").records();
    let of_all = |field: &str| {
        records.iter().filter(|it| it["family"] == "all").map(|it| count(&it[field])).sum::<u64>()
    };
    let live = desk.titan("score --model tiny --text text --json").record();
    assert_eq!(of_all("tokens"), count(&live["positions"]));
    assert!(records.iter().all(|record| record["prefill"]["tokens"] == 0));

    desk.titan("record --model tiny --text text --max-tokens 16 --split fit --out trace").success();
    let flags = "--plugin lru --plugin none --capacity 3 --json";
    let live =
        desk.titan(&format!("score --model tiny --text text --context 16 --stepwise {flags}"));
    let simulated = desk.titan(&format!("simulate --trace trace {flags}")).records();
    assert_eq!(simulated[0]["misses"], live.record()["cache_misses"]);
}

#[test]
fn replay_gives_the_range_of_its_samples() {
    let desk = Desk::new();
    let replay =
        |flags: &str| desk.titan(&format!("replay --conversations 200 --json {flags}")).record();
    let questions = [
        ("--rho 0.3", "/cells/0", "/offered_load/requests_per_s"),
        ("--speed 40 --ttft-target 9000", "/searches/0", "/requests_per_s"),
    ];
    for (flags, place, figure) in questions {
        let alone = |seed| replay(&format!("{flags} --samples 1 --sample-seed {seed}"));
        let mut values =
            [4, 5, 6].map(|it| number(alone(it).pointer(&format!("{place}{figure}")).unwrap()));
        let together = replay(&format!("{flags} --samples 3 --sample-seed 4"));
        let found = together.pointer(place).unwrap();
        let first = values[0];
        values.sort_by(f64::total_cmp);
        let shown = if place == "/cells/0" { first } else { values[1] };
        assert_eq!(number(found.pointer(figure).unwrap()), shown);
        assert!(values[0] < values[2], "{values:?}");
        assert_eq!(found["range"].pointer(figure).unwrap(), &Value::from([values[0], values[2]]));
    }
    assert!(replay("--rho 1")["cells"][0]["range"].is_null());
}

#[test]
fn replicas_share_the_requests() {
    let desk = Desk::new();
    let flags = "--conversations 200 --replicas 1,4 --routing round-robin,prefix-affinity --json";
    let summary = desk.titan(&format!("replay {flags}")).record();
    let [one, turns, affinity] = &summary["cells"].as_array().unwrap()[..] else {
        panic!("{summary}")
    };
    assert!(one["replicas"].is_null() && affinity["routing"] == "prefix-affinity");
    assert_eq!(sum(&turns["requests_by_replica"]), number(&one["requests"]));
    assert!(count(&turns["hit_blocks"]) < count(&affinity["hit_blocks"]));
    desk.titan("replay --replicas 2 --plugin belady").error(&["`belady` needs the future"]);
}

#[test]
fn chunkers_are_shown_side_by_side() {
    let desk = Desk::new();
    desk.write("text", "abcd ef\ngh");
    let flags = "chunk text --compare --plugin fixed:size=2,3";
    let shown = desk.titan(flags).success().stdout;
    let lines: Vec<_> = shown.lines().take(5).collect();
    let first = ["fixed:size=2  ab│cd│ e│f", "fixed:size=3  abc│d e│f", ""];
    assert_eq!(lines, [&first[..], &["fixed:size=2  │gh", "fixed:size=3  g│h"]].concat());
    assert_eq!(desk.titan(&format!("{flags} --json")).records().len(), 2);
}

#[test]
fn the_leaderboard_ranks_a_users_plugin_among_the_bundled_ones() {
    let desk = Desk::new();
    let lru = concat!(env!("CARGO_MANIFEST_DIR"), "/../plugins/dist/lru.wasm");
    desk.write("mine.wasm", std::fs::read(lru).unwrap());
    desk.write("text.txt", (0..600).map(|it| format!("{it} ")).collect::<String>());
    let hnet = model("hnet-1stage").replace("--model", "--byte-model");
    let chunkers = format!("{hnet} --text text.txt --plugin fixed:size=3");
    let rows = desk.titan(&format!("leaderboard --plugin mine.wasm {chunkers} --json")).records();
    let row = |suite: &str, plugin: &str| {
        rows.iter().find(|it| it["suite"] == suite && it["plugin"] == plugin).expect(plugin)
    };
    for suite in ["policies", "kv-policies"] {
        assert_eq!(row(suite, "mine")["value"], row(suite, "lru")["value"]);
        assert!(row(suite, "mine")["change"] == 0.0 && row(suite, "belady")["rank"].is_null());
        assert!(number(&row(suite, "mine")["margin"]) > 0.0);
    }
    let simulated = desk.titan(&format!("{CELL} --plugin lru")).records().remove(0);
    assert_eq!(row("policies", "lru")["value"], simulated["misses_per_token"]);

    let score = format!("score {} --text text.txt --context 1024 --json", model("hnet-1stage"));
    let bits = |spec| number(&desk.titan(&format!("{score} {spec}")).record()["bits_per_byte"]);
    let (own, fixed, ranked) =
        (bits(""), bits("--plugin fixed:size=3"), row("chunkers", "fixed:size=3"));
    assert!((number(&ranked["value"]) - fixed).abs() < 1e-9 && number(&ranked["margin"]) > 0.0);
    assert!((number(&ranked["change"]) - (fixed / own - 1.0)).abs() < 1e-6, "{ranked}");
    assert!(
        ranked["setting"] == "3.00 bytes per chunk" && ranked["simulated"] == false,
        "{ranked}"
    );

    let listed = desk.titan("plugin list --json").records();
    let ranked = |plugin: &&Value| rows.iter().any(|row| row["plugin"] == plugin["name"]);
    let left_out: Vec<_> = listed.iter().filter(|it| !ranked(it)).collect();
    assert!(left_out.is_empty(), "{left_out:?}");
}

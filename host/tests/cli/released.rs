//! What users built and stored with the first release still loads, and behaves as it did then.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::harness::{Desk, count, logits_in};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
const LIVE: &str = "--model packed --capacity 3 --prompt tide --max-tokens 9 --strict --json";

/// Holds copies of the files, so that no test can change them.
fn desk() -> Desk {
    let desk = Desk::new();
    desk.script(&format!("cp -R '{FIXTURES}'/release-1/* '{FIXTURES}/hnet-1stage' ."), "")
        .success();
    desk
}

fn text(desk: &Desk, name: &str) -> String {
    String::from_utf8(desk.read(name)).unwrap()
}

#[test]
fn plugins_decide_as_their_snapshots_say() {
    let desk = desk();
    let matches = |plugin: &str, snapshot: &str, input: &str| {
        let files = format!("plugins/{plugin}.wasm --snapshot plugins/{snapshot}.snap");
        let record = desk.titan(&format!("plugin test {files} {input} --json")).record();
        assert_eq!(record["outcome"], "matches", "{plugin}");
    };
    for language in ["c", "rust"] {
        matches(&format!("{language}-policy"), "policy", "--trace trace.safetensors");
        matches(&format!("{language}-predictor"), "predictor", "--trace trace.safetensors");
        matches(&format!("{language}-chunker"), "chunker", "--text text.txt");
    }
    matches("fitted", "fitted", "--trace trace.safetensors");
}

#[test]
fn plugins_run_live() {
    let desk = desk();
    let tokens = |plugins: &str| desk.titan(&format!("{LIVE} {plugins}")).record()["tokens"].take();
    let expected = tokens("--plugin lru --plugin none");
    for plugins in [
        "--plugin plugins/c-policy.wasm --plugin plugins/rust-predictor.wasm",
        "--plugin plugins/rust-policy.wasm --plugin plugins/c-predictor.wasm",
        "--plugin plugins/fitted.wasm",
    ] {
        assert_eq!(tokens(plugins), expected, "{plugins}");
    }
}

#[test]
fn every_import_answers_as_the_contract_says() {
    let desk = desk();
    let witness = "--plugin plugins/witness.wasm";
    let live = desk.titan(&format!("{LIVE} {witness}")).success();
    assert!(live.stderr.contains("witness: loaded 66"), "{}", live.stderr);
    desk.titan(&format!("score --model hnet-1stage --text text.txt --strict {witness}")).success();

    let fit = |data| desk.titan(&format!("fit {witness} {data} --out new.wasm")).success().stdout;
    // The fit split has 66 rows, and it has counted them once already.
    assert_eq!(fit("--trace trace.safetensors"), "counted 132\n");
    assert_eq!(fit("--text text.txt"), format!("counted {}\n", desk.read("text.txt").len()));

    // As a policy it is LRU.
    let replay = |plugin: &str| {
        let flags = format!("--conversations 40 --blocks 200 --prefill-only --json {plugin}");
        let cell = &desk.titan(&format!("replay {flags}")).record()["cells"][0];
        ["hit_blocks", "evictions"].map(|field| count(&cell[field]))
    };
    let counts = replay(witness);
    assert!(counts == replay("--plugin lru") && !counts.contains(&0), "{counts:?}");
}

#[test]
fn the_trace_gives_the_same_counts() {
    let desk = desk();
    let counts = |records: Vec<Value>, policy: &str| -> Vec<Value> {
        let fields =
            |it: &Value| json!(["family", "capacity", "hits", "misses"].map(|key| &it[key]));
        records.iter().filter(|record| record["policy"] == policy).map(fields).collect()
    };
    let stored = text(&desk, "results/simulate.jsonl");
    let expected = counts(stored.lines().map(|line| line.parse().unwrap()).collect(), "lru");
    assert!(expected.len() == 4 && count(&expected[0][3]) > 0);
    for (spec, label) in [("lru", "lru"), ("plugins/witness.wasm", "witness")] {
        let flags = format!("--split heldout --capacity 3,4 --plugin {spec} --json");
        let records = desk.titan(&format!("simulate --trace trace.safetensors {flags}")).records();
        assert_eq!(counts(records, label), expected);
    }
}

#[test]
fn the_packed_model_gives_the_same_logits() {
    assert_logits_are_kept(&desk(), "packed");
}

pub fn assert_logits_are_kept(desk: &Desk, model: &str) {
    desk.titan(&format!("score --model {model} --ids 5,90,17,203,44,8,150,61 --logits out"))
        .success();
    let [now, then] = ["out", "logits.safetensors"].map(|name| logits_in(&desk.read(name)));
    assert_eq!(now.len(), then.len());
    // Another instruction set may round an activation to the neighbouring byte.
    let tolerance = 0.02 * then.iter().fold(0.0, |most: f32, logit| most.max(logit.abs()));
    assert!(now.iter().zip(then).all(|(now, then)| (now - then).abs() < tolerance));
}

#[test]
fn results_give_the_same_tables() {
    let desk = desk();
    desk.titan("report results/*.json* --out report").success();
    for name in [
        "measured",
        "simulated-capacity",
        "simulated-sweep",
        "bytes-speed",
        "bytes-warmup",
        "bytes-compression",
        "replay",
    ] {
        assert_table_is_kept(&desk, name);
    }
}

/// Compares `results/NAME.csv` with `report/NAME.csv`. A later release may add columns.
pub fn assert_table_is_kept(desk: &Desk, name: &str) {
    // Row, column and value.
    let cells = |path: String| -> HashSet<_> {
        let table = text(desk, &path);
        let mut rows = table.lines().map(|line| line.split(',').map(str::to_owned));
        let header = rows.next().unwrap();
        let cells = |(index, row)| header.clone().zip(row).map(move |cell| (index, cell));
        rows.enumerate().flat_map(cells).collect()
    };
    let [then, now] = ["results", "report"].map(|folder| cells(format!("{folder}/{name}.csv")));
    let lost: Vec<_> = then.difference(&now).collect();
    assert!(!then.is_empty() && lost.is_empty(), "{name}: {lost:?}");
}

//! Sweeps on the tiny byte models: what their records and tables say.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::harness::{Desk, Outcome, count};

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
pub const ONCE: &str = "--warmup 0 --repeats 1";

/// `@` stands for the folder of fixtures.
pub fn bench(desk: &Desk, flags: &str) -> Outcome {
    let flags = flags.replace('@', &format!("'{FIXTURES}'/"));
    desk.titan(&format!("bench --threads 1 --bandwidth 10 {flags}"))
}

/// Each record as an array of the values at these paths.
pub fn columns(records: &[Value], paths: &[&str]) -> Value {
    let row = |record: &Value| {
        let value = |path: &&str| record.pointer(&format!("/{path}")).cloned();
        paths.iter().map(|path| value(path).unwrap_or_else(|| panic!("no {path}"))).collect()
    };
    Value::Array(records.iter().map(row).collect())
}

fn numbers(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(count).collect()
}

/// The flags that a list of chunk lengths stands for.
fn mask(lengths: &Value) -> Value {
    numbers(lengths).iter().flat_map(|&length| (0..length).map(|at| u8::from(at == 0))).collect()
}

fn upstream(fixture: &str) -> Value {
    serde_json::from_slice(&fs::read(format!("{FIXTURES}/{fixture}/expected.json")).unwrap())
        .unwrap()
}

#[test]
fn records_have_the_released_fields_and_warm_ups_stand_apart() {
    let integers = "batch_size max_new_tokens num_samples repeat_idx chunk_idx \
                    compression_summary/raw_prompt_bytes compression_summary/model_input_units \
                    compression_summary/stage0_units compression_summary/stage1_units \
                    trace/prefill/stages/1/stage trace/decode/stages/1/boundary_events";
    let reals = "prefill_time_sec decode_time_sec total_time_sec prefill_units_per_sec \
                 prefill_bytes_per_sec decode_units_per_sec decode_bytes_per_sec \
                 total_units_per_sec total_bytes_per_sec peak_allocated_mb peak_reserved_mb \
                 compression_summary/bytes_per_stage0_unit \
                 compression_summary/stage0_per_stage1_unit";
    let summaries = "step_latency_ms prompt_stats/raw_bytes prompt_stats/model_input_units \
                     generated_stats/units generated_stats/bytes trace/prefill/stages/1/chunk_stats \
                     trace/decode/stages/0/chunk_stats trace/decode/stages/0/active_size_stats";
    let desk = Desk::new();
    let flags = "--model hnet=@hnet-2stage --batch 2 --limit 3 --max-tokens 12 --repeats 2";
    let records = bench(&desk, &format!("{flags} --json")).records();

    for record in &records {
        let at = |path: &str| record.pointer(&format!("/{path}")).unwrap_or(&Value::Null);
        integers.split_whitespace().for_each(|path| assert!(at(path).is_i64(), "{path}"));
        reals.split_whitespace().for_each(|path| assert!(at(path).as_f64() > Some(0.0), "{path}"));
        for path in summaries.split_whitespace() {
            let keys = ["count", "sum", "mean", "median", "p95", "max", "min"];
            assert!(keys.iter().all(|key| at(path)[key].is_number()), "{path}");
        }
        let real = |path| at(path).as_f64().unwrap();
        assert!((real("decode_bytes_per_sec") * real("decode_time_sec") - 24.0).abs() < 1e-6);
        assert!(real("total_time_sec") >= real("prefill_time_sec") + real("decode_time_sec"));
    }
    let round = |index| [("warmup", -1, 0), ("measure", index, 0), ("measure", index, 1)];
    let places = columns(&records, &["phase", "repeat_idx", "chunk_idx"]);
    assert_eq!(places, json!([round(0), round(1)].concat()));
    let fields = ["kind", "model", "workload", "chunker", "random_weights", "status", "engine"];
    let expected = json!([["bench-bytes", "hnet", "bundled/256B", "own", false, "ok", "cpu"]]);
    assert_eq!(columns(&records[..1], &fields), expected);

    // The sweep is done, so this only prints its tables, which are those of `report`.
    let tables = bench(&desk, flags).success().stdout;
    let reported = desk.titan("report results.jsonl").success().stdout;
    assert_eq!(tables, reported.replace("Source: results.jsonl.\n", ""));
    for title in ["Speed", "Warmup", "Compression"] {
        assert!(tables.lines().any(|line| line == title), "{tables}");
    }
}

#[test]
fn traces_and_ids_are_upstreams() {
    let desk = Desk::new();
    let run = |fixture: &str, prompt: &Value| {
        desk.write("code.txt", prompt.as_str().unwrap());
        let flags = format!("--model @{fixture} --workload code.txt --max-tokens 8 {ONCE} --json");
        bench(&desk, &flags).record()
    };
    let hnet = &upstream("hnet-2stage")["prompts"][0];
    let record = run("hnet-2stage", &hnet["text"]);
    let stages = record["trace"]["prefill"]["stages"].as_array().unwrap();
    let masks: Value = stages.iter().map(|stage| mask(&stage["chunk_lengths"])).collect();
    assert_eq!(masks, hnet["prefill"]["boundary_mask"]);
    assert_eq!(stages[0]["units_out"], stages[1]["units_in"]);
    assert_eq!(numbers(&record["tokens"][0]), numbers(&hnet["decode"]["ids"])[..8]);

    let bolmo = &upstream("bolmo")["cases"][0];
    let record = run("bolmo", &bolmo["prompt"]);
    // Generation chooses the last byte's flag, which a plain forward pass leaves off.
    let (mut expected, ids) = (numbers(&bolmo["boundary_mask"]), numbers(&bolmo["gen_raw_ids"]));
    *expected.last_mut().unwrap() = ids[0] / 260;
    let patches = &record["trace"]["prefill"];
    assert_eq!(mask(&patches["patch_lengths"]), json!(expected));
    assert_eq!(patches["patch_counts_per_prompt"], json!([expected.iter().sum::<u64>()]));
    assert_eq!(numbers(&record["tokens"][0]), ids[1..9]);
    let ends = ids[1..9].iter().filter(|&&id| id >= 260).count();
    assert_eq!(record["trace"]["decode"]["stages"][0]["boundary_events"], ends);
}

#[test]
fn fixed_chunks_give_the_trace_and_the_reads_worked_by_hand() {
    let desk = Desk::new();
    desk.write("digits.txt", "0123456789");
    let flags = "--model h=@hnet-1stage --serial --workload digits.txt --plugin fixed:size=4";
    let records =
        bench(&desk, &format!("{flags} --batch 2 --max-tokens 8 {ONCE} --json")).records();

    // Chunks start at the start token and at bytes 0, 4 and 8, then at the new bytes 12 and 16.
    let stats =
        json!({"count": 8, "sum": 22, "mean": 2.75, "median": 3.0, "p95": 4.0, "max": 4, "min": 1});
    let prefill = json!([{
        "stage": 0, "units_in": 22, "units_out": 8,
        "chunk_lengths": [1, 4, 4, 2, 1, 4, 4, 2], "chunk_stats": stats,
    }]);
    for record in &records {
        assert_eq!(record["trace"]["prefill"]["stages"], prefill);
        let decode = &record["trace"]["decode"]["stages"][0];
        assert_eq!(decode["chunk_lengths"], json!([2, 4, 2, 2, 4, 2]));
        assert_eq!(decode["boundary_events"], 4);
        assert_eq!(record["compression_summary"]["bytes_per_stage0_unit"], 2.5);
    }
    let fields = [
        "model",
        "step_latency_ms/count",
        "trace/decode/stages/0/active_size_stats/max",
        "decode_levels/0/passes",
        "decode_levels/1/passes",
        "decode_levels/1/positions",
    ];
    assert_eq!(
        columns(&records, &fields),
        json!([["h", 8, 2, 8, 2, 4], ["h_serial", 16, 1, 16, 4, 4]])
    );

    // Three layers of four 64 x 64 and three 64 x 128 matrices in f32, and a few vectors.
    let [outer, inner] =
        [0, 1].map(|level| count(&records[0]["decode_levels"][level]["weight_bytes"]));
    assert!((491_520..496_000).contains(&inner), "{inner}");
    assert_eq!(count(&records[0]["decode_weight_bytes"]), 8 * outer + 2 * inner);
    let least_time = (8 * outer + 2 * inner) as f64 / 10e9;
    let [share, time] =
        ["bandwidth_share", "decode_time_sec"].map(|f| records[0][f].as_f64().unwrap());
    assert!((share * time / least_time - 1.0).abs() < 1e-9);
}

#[test]
fn every_row_makes_exactly_its_bytes_and_the_same_ones_in_any_batch() {
    let desk = Desk::new();
    for fixture in ["hnet-2stage", "bolmo"] {
        let models = format!("--model m=@{fixture} --model m_serial=@{fixture}");
        let flags = format!("{models} --batch 1,4 --limit 4 --max-tokens 40 {ONCE} --json");
        let records = bench(&desk, &flags).records();
        let rows = |model: &str, batch: u64| -> Vec<_> {
            let own = records.iter().filter(|r| r["model"] == model && r["batch_size"] == batch);
            own.flat_map(|record| record["tokens"].as_array().unwrap()).map(numbers).collect()
        };
        let alone = rows("m", 1);
        assert_eq!(BTreeSet::from_iter(&alone).len(), 4);
        assert_eq!([rows("m", 4), rows("m_serial", 4)], [alone.clone(), alone]);
    }

    // At this temperature, rows would soon draw the end of the text or another special id.
    let flags = "--model @hnet-1stage --model @bolmo --batch 8 --limit 8 --temperature 100";
    let records = bench(&desk, &format!("{flags} --max-tokens 100 {ONCE} --json")).records();
    let lengths = ["generated_stats/bytes/min", "generated_stats/bytes/max"];
    assert_eq!(columns(&records, &lengths), json!([[100, 100], [100, 100]]));
}

#[test]
fn seeded_boundaries_differ_between_rows_with_one_prompt_and_keep_their_rate() {
    let desk = Desk::new();
    let flags = "--model @bolmo --plugin random:rate=4.5,by-row=true --serial --limit 1 --batch 16";
    let outcome = bench(&desk, &format!("{flags} --max-tokens 100 {ONCE} --json"));
    assert!(outcome.stderr.contains("a batch of 16 repeats prompts"), "{}", outcome.stderr);
    let [together, serial] = outcome.records().try_into().unwrap();
    assert_eq!(together["trace"]["prefill"], serial["trace"]["prefill"]);
    assert_eq!(together["tokens"], serial["tokens"]);
    // 1600 draws at 1 in 4.5 give 356, with a deviation of 17.
    let inner = &together["decode_levels"][1];
    assert!((290..420).contains(&count(&inner["positions"])), "{inner}");
    // Some row of 16 is at a boundary in 98% of steps. Rows cut alike would make that 22%.
    assert!(count(&inner["passes"]) > 85, "{inner}");
}

#[test]
fn random_weights_are_labelled_and_get_a_chunker_that_sets_the_rate() {
    let desk = Desk::new();
    let models =
        "--model random:hnet_1stage_L --model RANDOM:hnet_2stage_XL --model allenai/Bolmo-1B";
    let cells = bench(&desk, &format!("{models} --dry-run --json")).records();
    let expected = json!([
        ["hnet_1stage_L", true, "random:by-row=true,rate=4.5"],
        ["hnet_2stage_XL", true, "random:by-row=true,rate=2.75+random:by-row=true,rate=2.25"],
        ["allenai/Bolmo-1B", false, "own"],
    ]);
    assert_eq!(columns(&cells, &["model", "random_weights", "chunker"]), expected);

    let flags =
        format!("--model random:pythia-70m --limit 1 --prompt-bytes 8 --max-tokens 2 {ONCE}");
    let tables = bench(&desk, &flags).success().stdout;
    assert_eq!(tables.matches("pythia-70m (random weights)").count(), 2, "{tables}");
    let records = bench(&desk, &format!("{flags} --json")).records();
    // Its ids spell nothing, so it has no bytes to count.
    let fields = ["random_weights", "trace", "generated_stats/units/sum", "decode_bytes_per_sec"];
    assert_eq!(columns(&records, &fields), json!([[true, null, 2, null]]));
}

//! The byte-model tables. Every expected number is worked by hand, in the comment beside it.

use serde_json::{Value, json};
use titan_report::Format;

use crate::support::{Results, column, run, with};

/// A batch's record as another tool writes it, with no `kind`. Times are prefill, decode and total;
/// the counts are the bytes and the ids of the prompts, then of what was generated.
fn batch(rows: u32, times: [f64; 3], counts: [u32; 4], changes: Value) -> Value {
    let [prompt_bytes, prompt_units, bytes, units] = counts.map(|sum| json!({"sum": sum}));
    let record = json!({
        "model": "hnet", "workload": "code/256B", "batch_size": rows, "max_new_tokens": 50,
        "prefill_time_sec": times[0], "decode_time_sec": times[1], "total_time_sec": times[2],
        "peak_allocated_mb": 100.0, "status": "ok", "num_samples": rows, "phase": "measure",
        "prompt_stats": {"raw_bytes": prompt_bytes, "model_input_units": prompt_units},
        "generated_stats": {"bytes": bytes, "units": units},
    });
    with(record, changes)
}

fn plain(rows: u32, changes: Value) -> Value {
    batch(rows, [1.0, 1.0, 2.0], [100, 101, 50 * rows, 50 * rows], changes)
}

/// The lines of one table in Markdown, without its rule.
fn table(results: &Results, title: &str) -> Vec<String> {
    let text = results.tables(Format::Markdown);
    let own = text.split("## ").find(|table| table.starts_with(title)).unwrap_or_default();
    let is_row = |line: &&str| line.starts_with('|') && !line.starts_with("| ---");
    own.lines().filter(is_row).map(str::to_owned).collect()
}

#[test]
fn speed_divides_sums_and_warm_ups_have_their_own_table() {
    let results = Results::of(&[
        batch(1, [9.0, 9.0, 18.5], [90, 30, 120, 50], json!({"phase": "warmup"})),
        batch(1, [3.0, 2.0, 5.5], [95, 31, 120, 50], json!({"phase": "WarmUp"})),
        batch(1, [0.1, 1.0, 1.5], [100, 25, 150, 50], json!({"peak_allocated_mb": 120.25})),
        batch(1, [0.3, 4.0, 4.5], [201, 55, 210, 50], json!({})),
        batch(4, [0.5, 2.5, 3.2], [602, 160, 720, 200], json!({"peak_allocated_mb": 300})),
    ]);
    let speed = [
        "| Model | Workload | Batch | Max new | Samples | Status | Prompt bytes | Prefill ms/chunk \
         | Prefill bytes/s | Prefill units/s | Decode ms/chunk | Decode bytes/s | Decode units/s \
         | Total bytes/s | Speedup vs B=1 | Peak VRAM MB |",
        // 301/2, 400/2, 301/0.4, 80/0.4, 5000/2, 360/5, 100/5, 360/6. The mean rate would be 101.
        // A margin is Student's 12.706 times half the gap between the two batches' rates.
        "| hnet | code/256B | 1 | 50 | 2 | ok | 150.5 | 200.0 | 752.5 ± 2096.5 | 200.0 | 2500.0 \
         | 72.0 ± 619.4 | 20.0 | 60.0 ± 338.8 | 1.00 | 120.2 |",
        // 602/4, 602/0.5, 160/0.5, 720/2.5, 200/2.5, 720/3.2, 225/60
        "| hnet | code/256B | 4 | 50 | 4 | ok | 150.5 | 500.0 | 1204.0 | 320.0 | 2500.0 | 288.0 \
         | 80.0 | 225.0 | 3.75 | 300.0 |",
    ];
    assert_eq!(table(&results, "Speed"), speed);
    let warmup = [
        "| Model | Workload | Batch | Max new | Samples | Status | Prompt bytes | Prefill ms/chunk \
         | Decode ms/chunk | Total ms/chunk | Peak VRAM MB |",
        // 185/2, 12000/2, 11000/2, 24000/2
        "| hnet | code/256B | 1 | 50 | 2 | ok | 92.5 | 6000.0 | 5500.0 | 12000.0 | 100.0 |",
    ];
    assert_eq!(table(&results, "Warmup"), warmup);
}

#[test]
fn compression_adds_up_the_measured_prompts() {
    let cut = |model: &str, phase: &str, [raw, units]: [u32; 2], stages: [Option<u32>; 2]| {
        let summary = json!({
            "raw_prompt_bytes": raw, "model_input_units": units,
            "stage0_units": stages[0], "stage1_units": stages[1],
            // Another tool's Pythia has bytes per token here, which the table leaves out.
            "bytes_per_stage0_unit": 7.0,
        });
        plain(1, json!({"model": model, "phase": phase, "compression_summary": summary}))
    };
    let results = Results::of(&[
        cut("hnet", "warmup", [999, 1000], [Some(9), Some(1)]),
        cut("hnet", "measure", [100, 101], [Some(50), Some(10)]),
        cut("hnet", "measure", [200, 201], [Some(40), Some(30)]),
        cut("bolmo", "measure", [90, 91], [Some(20), None]),
        cut("pythia", "measure", [70, 10], [None, None]),
    ]);
    let expected = [
        "| Model | Workload | Batch | Raw prompt bytes | Model input units | Stage0 / patches \
         | Stage1 | Bytes per stage0 | Stage0 per stage1 |",
        "| bolmo | code/256B | 1 | 90 | 91 | 20 |  | 4.50 |  |",
        // 300/90, 90/40
        "| hnet | code/256B | 1 | 300 | 302 | 90 | 40 | 3.33 | 2.25 |",
        "| pythia | code/256B | 1 | 70 | 10 |  |  |  |  |",
    ];
    assert_eq!(table(&results, "Compression"), expected);
}

#[test]
fn a_speedup_compares_only_rows_that_are_otherwise_equal() {
    let results = Results::of(&[
        plain(1, json!({"chunker": "fixed", "prompts_sha256": "a"})),
        plain(2, json!({"chunker": "fixed", "prompts_sha256": "a"})),
        plain(3, json!({"chunker": "fixed", "prompts_sha256": "b"})),
        plain(4, json!({"chunker": "utf8", "prompts_sha256": "a"})),
    ]);
    assert_eq!(column(&results.rows(0), "speedup"), ["1", "2", "", ""]);
}

#[test]
fn the_share_of_bandwidth_is_the_least_time_over_the_time_taken() {
    let reading = |bytes: f64, rate: f64, seconds: f64| {
        let fields = json!({"decode_weight_bytes": bytes, "bandwidth_gb_per_sec": rate});
        batch(1, [1.0, seconds, 9.0], [1, 2, 3, 3], fields)
    };
    // (20/10 + 20/20) / (3 + 1)
    let results = Results::of(&[reading(20e9, 10.0, 3.0), reading(20e9, 20.0, 1.0)]);
    assert_eq!(column(&results.rows(0), "bandwidth_share"), ["0.75"]);
    assert!(table(&results, "Speed")[1].ends_with("| 75% |"));
}

#[test]
fn running_out_of_memory_is_a_row_of_speed_even_in_a_warm_up() {
    let oom = json!({
        "model": "hnet", "workload": "code/256B", "batch_size": 64, "max_new_tokens": 50,
        "phase": "warmup", "status": "oom", "error": "no room", "num_samples": 64,
    });
    let results = Results::of(&[plain(1, json!({})), oom]);
    for (title, row) in [("Speed", 2), ("Warmup", 1)] {
        let row = &table(&results, title)[row];
        assert!(row.contains("| oom (1) |") && !row.contains('.'), "{row}");
    }
    assert_eq!(table(&results, "Compression").len(), 2);
    assert!(results.tables(Format::Terminal).contains("(1) no room"));
    assert_eq!(column(&results.rows(0), "status"), ["ok", "oom"]);
}

#[test]
fn random_weights_are_labelled_in_every_table_and_in_the_figure() {
    let random = |rows, phase| plain(rows, json!({"random_weights": true, "phase": phase}));
    let records = [random(1, "warmup"), random(1, "measure"), random(16, "measure")];
    let files = Results::of(&records).files();
    let mut expected = vec!["bytes-speed.svg".to_owned(), "index.html".to_owned()];
    for table in ["speed", "warmup", "compression"] {
        expected.extend(["md", "csv", "tex"].map(|format| format!("bytes-{table}.{format}")));
    }
    for name in &expected {
        assert!(files[name].contains("hnet (random weights)"), "{name}");
    }
    assert!(files["bytes-speed.pdf"].starts_with("%PDF"));
    assert_eq!(files.len(), expected.len() + 1);
    assert!(Results::of(&records).tables(Format::Terminal).contains("hnet (random weights)"));
}

#[test]
fn the_figure_has_a_line_for_each_setup_or_bars_at_one_batch_size() {
    let setups = [json!({"chunker": "<fixed>"}), json!({"model": "bolmo", "chunker": "own"})];
    let at = |rows| setups.clone().map(|setup| plain(rows, setup));
    let lines = Results::of(&[at(1), at(16)].concat()).files();
    for text in [">hnet, &lt;fixed&gt;<", ">bolmo<", ">Batch size<", ">16<"] {
        assert!(lines["bytes-speed.svg"].contains(text), "{text}");
    }
    assert!(lines["index.html"].contains("against batch size. Throughout: code/256B, 50 new ids."));
    let bars = Results::of(&at(16)).files();
    assert!(bars["bytes-speed.svg"].contains(">800.0<"));
    assert!(bars["index.html"].contains("Decoding speed at batch 16."));
    let warmups = Results::of(&[plain(1, json!({"phase": "warmup"}))]).files();
    assert!(warmups["bytes-speed.svg"].contains(">Decoding speed of warm-ups (bytes/s)<"));
}

#[test]
fn odd_numbers_are_refused_or_left_blank() {
    let error = Results::of(&[plain(1, json!({"decode_time_sec": "1.5"}))]).error();
    assert!(error.contains("line 1: `decode_time_sec` is not a number"), "{error}");
    let error = Results::of(&[plain(1, json!({"random_weights": "yes"}))]).error();
    assert!(error.contains("`random_weights` is neither true nor false"), "{error}");

    let instant = Results::of(&[batch(1, [0.0; 3], [1, 2, 3, 3], json!({}))]);
    assert_eq!(column(&instant.rows(0), "decode_bytes_per_sec"), [""]);
    assert!(!instant.files().contains_key("bytes-speed.svg"));
}

#[test]
fn batches_and_runs_of_expert_models_keep_to_their_own_tables() {
    let results = Results::of(&[plain(1, json!({})), run(json!({}))]);
    assert_eq!(column(&results.rows(0), "model"), ["tiny"]);
    assert_eq!(column(&results.rows(1), "model"), ["hnet"]);
}

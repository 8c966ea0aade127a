use serde_json::json;
use titan_report::{Format, Report};

use crate::support::{Results, column, run};

#[test]
fn a_row_is_the_median_of_its_runs_without_warm_ups() {
    let speed = |capacity, speed| run(json!({"capacity": capacity, "gen_tps": speed}));
    let rows = Results::of(&[
        speed(16, 10.0),
        speed(8, 9.0),
        speed(16, 100.0),
        speed(8, 1.0),
        run(json!({"gen_tps": 1000.0, "warmup": true})),
        speed(16, 30.0),
        speed(8, 2.0),
        run(json!({"gen_tps": 20.0, "prompt": "Another", "repeat": 1, "family": "code", "ts": "later"})),
    ])
    .rows(0);
    assert_eq!(column(&rows, "capacity"), ["8", "16"]);
    assert_eq!(column(&rows, "gen_tps"), ["2", "25"]);
    assert_eq!(column(&rows, "runs"), ["3", "4"]);
}

#[test]
fn runs_that_differ_in_a_setting_get_rows_that_differ() {
    let plugin =
        |hash, rate| json!([{"name": "lru", "sha256": hash, "parameters": {"rate": rate}}]);
    let base = json!({"plugins": plugin("aa", 1), "slots": 384});
    for (change, shown) in [
        (json!({"model": "other"}), "other"),
        (json!({"env": {"host": "lap", "chip": "Z80"}}), "lap"),
        (json!({"env": {"host": "desk", "chip": "6502"}}), "chip=6502"),
        (json!({"backend": "mlx-lm"}), "mlx-lm"),
        (json!({"quant": "q8"}), "quant=q8"),
        (json!({"pool": "global"}), "pool=global"),
        (json!({"threads": 4}), "threads=4"),
        (json!({"cache": "warm"}), "cache=warm"),
        (json!({"max_tokens": 9}), "max_tokens=9"),
        (json!({"slots": 390}), "slots=390"),
        (json!({"invented_later": true}), "invented_later=true"),
        (json!({"plugins": plugin("bb", 1)}), "lru.sha256=bb"),
        (json!({"plugins": plugin("aa", 2)}), "lru.rate=2"),
    ] {
        let changed = crate::support::with(run(base.clone()), change);
        let results = Results::of(&[run(base.clone()), changed]);
        assert_eq!(column(&results.rows(0), "runs"), ["1", "1"], "{shown}");
        let table = results.tables(Format::Markdown);
        let rows = table.lines().filter(|line| line.starts_with('|') && line.contains(shown));
        assert_eq!(rows.count(), 1, "{shown} in {table}");
    }
}

#[test]
fn runs_that_went_wrong_are_shown_and_count_in_no_median() {
    let fault = json!([{"plugin": "mine", "cause": "out of fuel"}]);
    let rows = Results::of(&[
        run(json!({})),
        run(json!({"gen_tps": 1.0, "status": "failed", "error": "no memory", "warmup": true})),
        run(json!({"gen_tps": 2.0, "faults": fault})),
        run(json!({"gen_tps": 3.0, "finish_reason": "interrupted"})),
    ])
    .rows(0);
    assert_eq!(column(&rows, "status"), ["failed", "fault", "interrupted", "ok"]);
    assert_eq!(column(&rows, "error"), ["no memory", "mine: out of fuel", "", ""]);
    assert_eq!(column(&rows, "gen_tps"), ["", "", "", "30"]);
}

#[test]
fn a_file_named_twice_counts_once() {
    let results = Results::of(&[run(json!({}))]);
    let twice =
        Report::read(&[results.path.clone(), results.path.clone()], &results.options).unwrap();
    assert_eq!(twice.tables(Format::Csv), results.tables(Format::Csv));
}

#[test]
fn the_table_in_every_format() {
    let results = Results::of(&[
        run(json!({})),
        run(json!({"predictor": "probe", "m": 16, "gen_tps": 25.26, "cache_hit_rate": 0.8474})),
        run(json!({"predictor": "probe", "m": 8, "gen_tps": 31.84, "threads": 4})),
        run(json!({"predictor": "mine", "m": 8, "status": "failed", "error": "mine: out of fuel"})),
        json!({"backend": "mlx-lm", "model": "tiny", "env": {"host": "desk"}, "gen_tps": 476.0}),
    ]);
    insta::assert_snapshot!("terminal", results.tables(Format::Terminal));
    insta::assert_snapshot!("markdown", results.tables(Format::Markdown));
    insta::assert_snapshot!("csv", results.tables(Format::Csv));
    insta::assert_snapshot!("latex", results.tables(Format::Latex));
}

#[test]
fn a_long_table_becomes_several_floats_and_loses_no_row() {
    let runs: Vec<_> = (1..=40).map(|capacity| run(json!({"capacity": capacity}))).collect();
    let latex = Results::of(&runs).tables(Format::Latex);
    assert_eq!(latex.matches(r"\begin{table}").count(), 2);
    assert_eq!(latex.matches("& 30.0 &").count(), 40);
}

use crate::harness::Desk;

const OLD: &str = r#"{"backend": "titan", "predictor": "probe", "m": 8, "gen_tps": 31.84}"#;

#[test]
fn a_run_becomes_a_table_and_a_page() {
    let desk = Desk::new();
    let run = desk.run("--prompt Hi --max-tokens 4 --ignore-eos --capacity 4 --json").record();
    desk.write("run.jsonl", format!("{run}\n"));
    let report = desk.titan("report run.jsonl --out new/folder --format markdown").success();
    let hit_rate = format!("| {:.3} |", run["cache_hit_rate"].as_f64().unwrap());
    assert!(report.stdout.contains(&hit_rate), "{}", report.stdout);
    assert_eq!(desk.read("new/folder/measured.md"), report.stdout.as_bytes());
    assert!(desk.read("new/folder/measured-host-time.pdf").starts_with(b"%PDF-"));
    assert!(report.stderr.contains("new/folder/index.html"), "{}", report.stderr);
}

#[test]
fn what_is_left_out_gets_a_warning() {
    let desk = Desk::new();
    desk.write("old.jsonl", format!("{OLD}\n{{\"kind\": \"fit\"}}\n{}", &OLD[..20]));
    let report = desk.titan("report old.jsonl").success();
    assert!(report.stdout.contains("31.8"), "{}", report.stdout);
    assert_eq!(
        report.stderr,
        "warning: old.jsonl: line 3 was cut off, and is left out\n\
         warning: old.jsonl: line 2: skipping 1 record of the kind `fit`\n"
    );
}

#[test]
fn a_missing_file_or_an_unusable_folder_is_one_error() {
    let desk = Desk::new();
    desk.write("old.jsonl", OLD);
    desk.titan("report old.jsonl absent.jsonl").error(&["cannot read absent.jsonl"]);
    desk.titan("report old.jsonl --out old.jsonl").error(&["cannot create old.jsonl"]);
}

use serde_json::json;
use titan_report::Format;

use crate::support::{Results, run, simulation};

fn named(predictor: &str) -> Results {
    Results::of(&[run(json!({"predictor": predictor}))])
}

#[test]
fn a_name_stays_text_in_each_table() {
    for (format, name, expected) in [
        (Format::Terminal, "a\u{1b}[2J\n\u{202e}b", r"a\u{1b}[2J\n\u{202e}b"),
        (Format::Markdown, "a|b <i> [x](y) _z_ a_b", r"a\|b \<i\> \[x\](y) \_z\_ a_b"),
        (Format::Csv, "=SUM(1,\"2\")", r#","'=SUM(1,""2"")","#),
        (Format::Csv, " @x", ",' @x,"),
        (Format::Latex, r"\input{x} 5% a_b & $#", r"\textbackslash{}input\{x\} 5\% a\_b \& \$\#"),
        (Format::Latex, "[a]--~", r"{[}a]-{}-\textasciitilde{}"),
    ] {
        let table = named(name).tables(format);
        assert!(table.contains(expected), "{expected} in {table}");
    }
}

#[test]
fn no_field_can_add_markup_to_the_page_or_a_figure() {
    let tag = "\"><x-tag>&\u{0}";
    let timeline = json!({"hits": [[1]], "misses": [[1]], "prefetches": [[0]]});
    let mut records = vec![run(json!({"status": tag, "error": tag})), run(json!({tag: tag}))];
    for field in ["model", "backend", "policy", "predictor", "quant", "split", "family"] {
        records.push(run(json!({field: tag})));
        records.push(simulation(json!({field: tag, "timeline": timeline})));
    }
    let files = Results::of(&records).files();
    for name in
        ["index.html", "measured-speed.svg", "measured-host-time.svg", "simulated-speed.svg"]
    {
        assert!(files[name].contains(r"&quot;&gt;&lt;x-tag&gt;&amp;\u{0}"), "{name}");
        assert!(!files[name].contains("<x-tag") && !files[name].contains('\0'), "{name}");
    }
}

#[test]
fn wide_characters_keep_the_terminal_aligned() {
    let runs = ["東京東京東京", "abcdefghijkl"].map(|name| run(json!({"predictor": name, "m": 8})));
    let table = titan_report::terminal(&runs, &Default::default()).unwrap();
    assert!(table.contains("東京東京東京  8") && table.contains("abcdefghijkl  8"), "{table}");
}

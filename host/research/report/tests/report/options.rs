//! Labels, filters, sizes and colours.

use serde_json::{Value, json};
use titan_report::Report;

use crate::support::{Results, column, run, simulation};

fn pair(name: &str, value: &str) -> (String, String) {
    (name.to_owned(), value.to_owned())
}

fn cells(policies: &[&str], of: fn(Value) -> Value) -> Vec<Value> {
    let at = |policy| [12, 16].map(|capacity| of(json!({"policy": policy, "capacity": capacity})));
    policies.iter().flat_map(at).collect()
}

/// The stroke of the legend's key at the height of this label.
fn colour_of(svg: &str, label: &str) -> String {
    let (x, y) = crate::figures::position(svg, label);
    let is_key = |line: &&str| {
        let keys = crate::figures::shapes(line, "polyline", "");
        keys.iter().any(|key| (key[1].0 + 4.0 - x).abs() < 0.1 && (key[1].1 - y).abs() < 4.0)
    };
    let key = svg.lines().find(is_key).expect(label);
    key.split_once("stroke=").unwrap().1[..9].to_owned()
}

#[test]
fn a_plugin_keeps_its_colour_in_every_figure() {
    let records = [cells(&["arc", "mine", "lru"], simulation), cells(&["mine", "sieve"], run)];
    let files = Results::of(&records.concat()).files();
    let [simulated, measured] = ["simulated-speed.svg", "measured-bytes.svg"].map(|it| &files[it]);
    assert_eq!(colour_of(simulated, "mine"), colour_of(measured, "mine"));
    assert_ne!(colour_of(simulated, "mine"), colour_of(simulated, "arc"));
    assert_ne!(colour_of(measured, "mine"), colour_of(measured, "sieve"));
}

#[test]
fn a_parameter_is_named_once() {
    let cell = |ahead| {
        let plugins = json!([{"name": "mine", "sha256": "ab", "parameters": {"ahead": ahead}}]);
        simulation(json!({"predictor": format!("mine:ahead={ahead}"), "plugins": plugins}))
    };
    let svg = &Results::of(&[cell(0), cell(1)]).files()["simulated-speed.svg"];
    assert!(svg.contains(">mine:ahead=0<") && !svg.contains("mine.ahead"), "{svg}");
}

#[test]
fn records_are_filtered_and_relabelled_and_figures_sized() {
    let mut results = Results::of(&cells(&["arc", "mine:a=1", "lru"], simulation));
    results.options.only =
        vec![pair("policy", "lru"), pair("policy", "mine:a=1"), pair("capacity", "16")];
    results.options.labels = vec![pair("mine:a=1", "Ours")];
    results.options.size = Some((3.0, 2.0));
    assert_eq!(column(&results.rows(1), "policy"), ["lru", "Ours"]);
    let svg = &results.files()["simulated-speed.svg"];
    assert!(svg.contains(">Ours<") && svg.contains("width=\"216pt\""), "{svg}");

    let error = |results: &Results| {
        Report::read(std::slice::from_ref(&results.path), &results.options)
            .err()
            .unwrap()
            .to_string()
    };
    results.options.baselines = vec!["arc".into()];
    assert!(error(&results).contains("the baseline `arc`"));
    results.options.only = vec![pair("polcy", "lru")];
    assert_eq!(error(&results), "no record has the field `polcy`");
}

#[test]
fn scores_are_drawn_against_the_size_of_chunks() {
    let score = |size: u32, bits: f64| {
        json!({
            "kind": "score", "model": "hnet", "chunkers": [format!("fixed:size={size}")],
            "scored_tokens": 100, "scored_bytes": 100, "nll": 100.0 * bits * 2f64.ln(),
            "bytes_per_chunk": size,
        })
    };
    let svg =
        &Results::of(&[score(8, 3.0), score(2, 1.0), score(4, 2.0)]).files()["scores-chunks.svg"];
    let line = crate::figures::shapes(svg, "polyline", "#cc79a7").remove(0);
    for ((x, y), (size, bits)) in line.into_iter().zip([("2", "1.0"), ("4", "2.0"), ("8", "3.0")]) {
        crate::figures::assert_near(x, crate::figures::position(svg, size).0);
        crate::figures::assert_near(y + 2.8, crate::figures::position(svg, bits).1);
    }
}

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Results, column, run, simulation};

pub const BLUE: &str = "#0072b2";

fn attribute<'a>(element: &'a str, name: &str) -> Option<&'a str> {
    element.split_once(&format!(" {name}=\""))?.1.split('"').next()
}

/// The corners of each `tag` element that mentions `colour`.
pub fn shapes(svg: &str, tag: &str, colour: &str) -> Vec<Vec<(f64, f64)>> {
    let point =
        |text: &str| text.split_once(',').map(|(x, y)| (x.parse().unwrap(), y.parse().unwrap()));
    let elements = svg.lines().filter(|line| line[1..].starts_with(tag) && line.contains(colour));
    elements
        .map(|line| attribute(line, "points").unwrap().split(' ').filter_map(point).collect())
        .collect()
}

/// Where a text is anchored.
pub fn position(svg: &str, text: &str) -> (f64, f64) {
    let element = svg.lines().find(|line| line.ends_with(&format!(">{text}</text>"))).expect(text);
    ["x", "y"].map(|name| attribute(element, name).unwrap().parse().unwrap()).into()
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 0.2, "{found} is not {expected}");
}

#[test]
fn points_lie_where_the_axes_say() {
    let cell = |capacity, bytes| run(json!({"capacity": capacity, "bytes_per_token": bytes}));
    let files = Results::of(&[cell(24, 10e6), cell(12, 60e6), cell(16, 40e6)]).files();
    let svg = &files["measured-bytes.svg"];
    let line = &shapes(svg, "polyline", BLUE)[0];
    assert_eq!(line.len(), 3);
    for (&(x, y), (capacity, megabytes)) in
        line.iter().zip([("12", "60"), ("16", "40"), ("24", "10")])
    {
        assert_near(x, position(svg, capacity).0);
        // A label's baseline is a little below its tick.
        assert_near(y + 2.8, position(svg, megabytes).1);
    }
}

#[test]
fn host_time_is_stacked_in_milliseconds_per_token() {
    // 1 s, 0.5 s and 1.5 s for 100 tokens.
    let svg = &Results::of(&[run(json!({}))]).files()["measured-host-time.svg"];
    let parts = shapes(svg, "polygon", "");
    for (part, (from, to)) in parts.iter().zip([("0", "10"), ("10", "15"), ("15", "30")]) {
        assert_near(part[0].0, position(svg, from).0);
        assert_near(part[1].0, position(svg, to).0);
    }
    assert_eq!(parts.len(), 6, "three parts and their keys");
    assert!(svg.contains(">30.0 tok/s, hit rate 0.500<"));
}

#[test]
fn one_capacity_gives_bars_from_zero() {
    let runs = [run(json!({})), run(json!({"predictor": "probe", "gen_tps": 25.0}))];
    let svg = &Results::of(&runs).files()["measured-speed.svg"];
    let bars = shapes(svg, "polygon", "");
    assert_eq!(bars.len(), 2);
    for (bar, speed) in bars.iter().zip(["30", "25"]) {
        assert_near(bar[0].0, position(svg, "0").0);
        assert_near(bar[1].0, position(svg, speed).0);
    }
}

#[test]
fn a_figure_appears_when_the_records_have_its_data() {
    let figures = |records: &[_]| {
        let names = Results::of(records).files().into_keys();
        names.filter_map(|name| Some(name.strip_suffix(".pdf")?.to_owned())).collect::<Vec<_>>()
    };
    assert_eq!(figures(&[json!({"backend": "mlx-lm", "gen_tps": 476.0})]), [""; 0]);
    assert_eq!(
        figures(&[simulation(json!({}))]),
        ["simulated-bytes", "simulated-hit-rate", "simulated-speed"]
    );
    assert!(!figures(&[run(json!({}))]).contains(&"measured-ranks".to_owned()));

    let files = Results::of(&[run(json!({})), run(json!({"ranks": 2, "gen_tps": 45.0}))]).files();
    let svg = &files["measured-ranks.svg"];
    let widths: Vec<_> = shapes(svg, "polygon", "").iter().map(|bar| bar[1].0 - bar[0].0).collect();
    assert_near(widths[1], widths[0] * 1.5);
}

#[test]
fn ranks_are_drawn_with_their_links_and_machines_and_the_network_gets_its_own_figures() {
    let linked = |gbps: u32| {
        let link = json!({"ranks": 2, "link_gbps": gbps, "link_latency_ms": 0.05, "predicted_tps": 50 + gbps});
        simulation(link)
    };
    let times = json!({"sync": 1.0, "prefetch": 0.0, "ensure": 1.0, "network": 2.0});
    let shared = json!({"ranks": 2, "machines": 1, "net_ms_per_token": 4.25, "gen_tokens": 8, "host_time_s": times});
    let records = [simulation(json!({})), linked(1), linked(10), run(json!({})), run(shared)];
    let files = Results::of(&records).files();
    let simulated = &files["simulated-ranks.svg"];
    assert_eq!(shapes(simulated, "polygon", "").len(), 3 + 2, "three bars and the legend's keys");
    assert!(
        simulated.contains("1 Gb/s link, 2 ranks") && simulated.contains("10 Gb/s link, 2 ranks")
    );
    assert!(files["measured-ranks.svg"].contains("machines=1, 2 ranks"));
    assert!(files["measured-host-time.svg"].contains(">network<"));
    assert!(
        files["measured.csv"].contains("net_ms_per_token")
            && files["measured.csv"].contains("4.25")
    );
}

#[test]
fn ranks_on_one_machine_are_not_captioned_as_two_machines() {
    let page = |machines: u32| {
        let records = [run(json!({})), run(json!({"ranks": 2, "machines": machines}))];
        Results::of(&records).files().remove("index.html").unwrap()
    };
    assert!(page(2).contains("One machine against two"));
    assert!(page(1).contains("share a machine") && !page(1).contains("One machine against"));
}

#[test]
fn runs_whose_second_ranks_have_other_plugins_are_not_pooled() {
    let ranks = |second: &str| {
        let per_rank = [json!({"policy": "lru"}), json!({"policy": second})];
        run(json!({"ranks": 2, "policy": "lru", "per_rank": per_rank}))
    };
    let rows = Results::of(&[ranks("lru"), ranks("arc"), ranks("lru")]).rows(0);
    assert_eq!(column(&rows, "rank1_policy"), ["arc", ""]);
}

#[test]
fn many_series_have_distinct_styles_and_a_legend_below_the_plot() {
    let cell = |i| simulation(json!({"policy": format!("policy{:02}", i / 2), "capacity": i % 2}));
    let files = Results::of(&(0..80).map(cell).collect::<Vec<_>>()).files();
    for (name, first) in [("simulated-speed.svg", 0), ("simulated-speed-2.svg", 20)] {
        let svg = &files[name];
        let bottom = position(svg, "Capacity (slots per layer)").1;
        assert!((first..first + 20).all(|i| position(svg, &format!("policy{i:02}")).1 > bottom));
        // The series coincide, so markers that are alike would be equal lines: two points, one key.
        let markers: BTreeSet<_> =
            svg.lines().filter(|line| line.starts_with("<polygon")).collect();
        assert_eq!(markers.len(), 60);
    }
}

#[test]
fn odd_numbers_and_names_still_draw() {
    for number in [0.0, -3.0, 1e-300, 1e20] {
        let times = json!({"sync": number, "prefetch": number, "ensure": number});
        let changes = json!({
            "capacity": number, "gen_tps": number, "cache_hit_rate": number, "host_time_s": times,
            "policy": " 東京".repeat(500), "predictor": "w".repeat(5000),
        });
        let files = Results::of(&[run(changes), run(json!({"gen_tps": number}))]).files();
        assert!(files.contains_key("measured-speed.pdf"));
        assert!(!files["index.html"].contains("NaN"), "{number}");
    }
}

#[test]
fn outputs_stand_alone_and_repeat_exactly() {
    let results = Results::of(&[run(json!({})), simulation(json!({}))]);
    let files = results.files();
    assert_eq!(files, results.files());
    let page = &files["index.html"];
    assert!(page.contains(&files["measured-speed.svg"]) && page.contains("<table>"));
    assert!(!["<script", "src=", "url(", "<link"].iter().any(|fetch| page.contains(fetch)));
    assert!(files["measured-speed.pdf"].contains("/FontFile2"));
}

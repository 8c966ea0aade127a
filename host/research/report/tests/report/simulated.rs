use serde_json::{Value, json};

use crate::support::{Results, column, simulation};

#[test]
fn capacities_become_columns_and_a_missing_cell_stays_empty() {
    let cell = |predictor, split, capacity, hit_rate| {
        simulation(json!({
            "predictor": predictor, "split": split, "capacity": capacity, "hit_rate": hit_rate,
        }))
    };
    let rows = Results::of(&[
        cell("probe", "heldout", 16, 0.8),
        cell("none", "heldout", 16, 0.6),
        cell("none", "heldout", 8, 0.4),
        cell("none", "fit", 8, 0.3),
        simulation(json!({"family": "code", "hit_rate": 0.99})),
    ])
    .rows(0);
    assert_eq!(column(&rows, "predictor"), ["none", "none", "probe"]);
    assert_eq!(column(&rows, "split"), ["fit", "heldout", "heldout"]);
    assert_eq!(column(&rows, "hit_rate_8"), ["0.3", "0.4", ""]);
    assert_eq!(column(&rows, "hit_rate_16"), ["", "0.6", "0.8"]);
    assert_eq!(column(&rows, "simulated"), ["true"; 3]);
}

#[test]
fn another_disk_is_another_row() {
    let slow = simulation(json!({"timing": {"read_ms": 2.50004, "loaders": 4}}));
    let rows = Results::of(&[simulation(json!({})), slow]).rows(0);
    assert_eq!(column(&rows, "configuration"), ["read_ms=1", "read_ms=2.5"]);
}

#[test]
fn the_tables_in_a_terminal() {
    let prefetch = json!({"issued": 900, "used": 700, "late": 50, "wasted": 150, "cancelled": 50});
    let keys = |policy, misses: u32| {
        json!({
            "kind": "simulate-keys", "keys": "keys.txt", "policy": policy, "capacity": 100,
            "accesses": 1000, "misses": misses, "miss_ratio": f64::from(misses) / 1e3,
            "keys_per_s": 2.5e6,
        })
    };
    let records = [
        simulation(json!({})),
        simulation(json!({"family": "code", "hit_rate": 0.8})),
        simulation(json!({"family": "general", "hit_rate": 0.7})),
        simulation(json!({"capacity": 24, "hit_rate": 0.9, "gap_closed": -0.001})),
        simulation(json!({
            "predictor": "probe", "m": 8, "recall": 0.77, "precision": 0.77, "prefetch": prefetch,
        })),
        keys("lru", 400),
        keys("belady", 250),
    ];
    insta::assert_snapshot!(
        "terminal",
        titan_report::terminal(&records, &Default::default()).unwrap()
    );
}

fn with_timeline(misses: Value) -> Results {
    let timeline =
        json!({"hits": [[2, 0], [4, 1]], "prefetches": [[1, 0], [0, 3]], "misses": misses});
    Results::of(&[simulation(json!({"timeline": timeline}))])
}

#[test]
fn a_timeline_stacks_misses_prefetches_and_hits() {
    let page = &with_timeline(json!([[1, 4.0], [0, 0]])).files()["index.html"];
    // Cells are 14 apart and 12 high, so each of the four picks is 3.
    for expected in [
        r#"class="misses" d="M6 12v-3M6 26v-12""#,
        r#"class="prefetches" d="M6 9v-3M20 26v-9""#,
        r#"class="hits" d="M6 6v-6M20 12v-12M20 17v-3""#,
        ">5 misses<",
        ">4 prefetches<",
        ">7 hits<",
    ] {
        assert!(page.contains(expected), "{expected}");
    }
}

#[test]
fn a_ragged_timeline_is_an_error() {
    let error = with_timeline(json!([[1, 4], [0]])).error();
    assert!(error.contains("line 1: `timeline.misses` is not 2 rows of 2"), "{error}");
}

//! Intervals on made-up results whose true figures are known.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::{Results, Row, column, run, simulation};

const TRIALS: usize = 500;

fn normal(random: &mut ChaCha8Rng) -> f64 {
    (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0
}

/// Each trial is a capacity of its own, and so has its own rows.
fn trials(mut records: impl FnMut(usize, &mut ChaCha8Rng) -> Vec<Value>) -> Results {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    Results::of(&(1..=TRIALS).flat_map(|trial| records(trial, &mut random)).collect::<Vec<_>>())
}

#[track_caller]
fn assert_covers(rows: &[Row], field: &str, truth: f64) {
    let end = |row: &Row, side| row[&format!("{field}_{side}")].parse::<f64>().unwrap();
    let covered = rows.iter().filter(|row| (end(row, "low")..end(row, "high")).contains(&truth));
    let share = covered.count() as f64 / TRIALS as f64;
    assert!(rows.len() == TRIALS && (0.90..=0.99).contains(&share), "{field}: {share}");
}

fn of(rows: Vec<Row>, predictor: &str) -> Vec<Row> {
    rows.into_iter().filter(|row| row["predictor"] == predictor).collect()
}

#[test]
fn simulated_intervals_cover_the_truth() {
    for sequences in [3, 24] {
        let results = trials(|capacity, random| {
            // A sequence's length and its difficulty are the same under both predictors.
            let tokens: Vec<f64> =
                (0..sequences).map(|_| random.random_range(20.0..200.0)).collect();
            let reads: Vec<f64> =
                tokens.iter().map(|it| it * (40.0 + 8.0 * normal(random))).collect();
            let cell = |(predictor, share): (&str, f64)| {
                let bytes: Vec<f64> =
                    reads.iter().map(|it| it * (share + 0.03 * normal(random))).collect();
                let mean = bytes.iter().sum::<f64>() / tokens.iter().sum::<f64>();
                simulation(json!({
                    "capacity": capacity, "predictor": predictor, "bytes_per_token": mean,
                    "by_sequence": {"tokens": tokens, "bytes": bytes},
                }))
            };
            [("none", 1.0), ("mine", 0.9)].map(cell).into()
        });
        assert_covers(&of(results.rows(1), "mine"), "bytes_per_token", 36.0);
        assert_covers(&results.rows(2), "bytes_per_token_change", -0.1);
    }
}

#[test]
fn measured_intervals_cover_the_truth_when_whole_rounds_are_slow() {
    let results = trials(|capacity, random| {
        let prompts: Vec<f64> = (0..6).map(|_| 30.0 + 2.0 * normal(random)).collect();
        let mut runs = Vec::new();
        for (predictor, gain) in [("none", 1.0), ("mine", 1.2)].repeat(3) {
            let drift = 1.0 + 0.05 * normal(random);
            runs.extend(prompts.iter().enumerate().map(|(prompt, speed)| {
                let speed = gain * drift * speed * (1.0 + 0.03 * normal(random));
                run(json!({"capacity": capacity, "predictor": predictor, "prompt": prompt.to_string(), "gen_tps": speed}))
            }));
        }
        runs
    });
    assert_covers(&of(results.rows(0), "none"), "gen_tps", 30.0);
    assert_covers(&results.rows(1), "gen_tps_change", 0.2);
}

#[test]
fn the_intervals_of_scores_cover_the_truth() {
    let results = trials(|model, random| {
        let nll: Vec<f64> = (0..10).map(|_| 100.0 * (2.0 + 0.2 * normal(random))).collect();
        let bytes: Vec<f64> = (0..10).map(|_| 400.0 + 80.0 * normal(random)).collect();
        vec![json!({
            "kind": "score", "model": model.to_string(), "scored_bytes": bytes.iter().sum::<f64>(),
            "by_sequence": {"tokens": vec![100; 10], "bytes": bytes, "nll": nll},
        })]
    });
    assert_covers(&results.rows(0), "perplexity", 2f64.exp());
    assert_covers(&results.rows(0), "bits_per_byte", 0.5 / 2f64.ln());
}

#[test]
fn a_comparison_is_paired_and_says_when_it_is_not_significant() {
    let cell = |predictor, bytes: &[u32]| {
        let by_sequence = json!({"tokens": [1, 1, 1, 1], "bytes": bytes});
        simulation(json!({"predictor": predictor, "by_sequence": by_sequence}))
    };
    let mut results = Results::of(&[
        cell("none", &[100, 200, 300, 400]),
        // Its gain is far smaller than the differences between sequences.
        cell("steady", &[98, 196, 294, 393]),
        cell("unsteady", &[60, 230, 250, 420]),
    ]);
    assert_eq!(column(&results.rows(2), "bytes_per_token_verdict"), ["lower", "not significant"]);
    results.options.baselines = vec!["steady".into()];
    assert_eq!(column(&results.rows(2), "predictor"), ["none", "unsteady"]);
    assert_eq!(column(&results.rows(2), "bytes_per_token_verdict")[0], "higher");
}

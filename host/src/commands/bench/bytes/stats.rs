//! Summary statistics of a list of numbers, as records give them.

use serde_json::{Value, json};

pub fn of_counts(counts: &[usize]) -> Value {
    summary(counts.iter().map(|&count| count as f64).collect(), |whole| json!(whole as u64))
}

pub fn of_reals(values: Vec<f64>) -> Value {
    summary(values, Value::from)
}

/// `exact` writes the numbers that keep the type of the values.
fn summary(mut values: Vec<f64>, exact: fn(f64) -> Value) -> Value {
    values.sort_by(f64::total_cmp);
    let sum = values.iter().fold(0.0, |sum, value| sum + value);
    json!({
        "count": values.len(),
        "sum": exact(sum),
        "mean": ratio(sum, values.len() as f64),
        "median": quantile(&values, 0.5),
        "p95": quantile(&values, 0.95),
        "max": values.last().copied().map(exact),
        "min": values.first().copied().map(exact),
    })
}

pub fn ratio(above: f64, below: f64) -> Option<f64> {
    (below > 0.0).then(|| above / below)
}

/// Interpolates linearly between ranks, as numpy does.
fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let rank = sorted.len().checked_sub(1)? as f64 * share;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

//! The range of a figure over several samples of a trace.

use itertools::Itertools;
use serde_json::{Value, json};

/// The figures of a cell that get a range, as JSON pointers.
pub const OF_CELL: &[&str] = &[
    "/offered_load/requests_per_s",
    "/prefix_cache_hit_ratio",
    "/ttft_ms/p50",
    "/ttft_ms/p90",
    "/ttft_ms/p99",
    "/drain_fraction",
];

/// The first of `samples`. If there are more, it gains a field `range` with the least and the most
/// of each of these figures, under the figure's own path.
pub fn first_with_range(mut samples: Vec<Value>, figures: &[&str]) -> Value {
    let mut range = json!({});
    for figure in figures {
        let values = samples.iter().filter_map(|sample| sample.pointer(figure)?.as_f64());
        let place = figure.split('/').skip(1).fold(&mut range, |object, name| &mut object[name]);
        *place = json!(values.minmax().into_option());
    }
    let (has_range, mut first) = (samples.len() > 1, samples.swap_remove(0));
    if has_range {
        first["range"] = range;
    }
    first
}

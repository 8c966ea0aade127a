//! A batch's measurements as a record's fields. Users' scripts read them: rename none.

use std::time::Duration;

use serde_json::{Value, json};
use titan_runtime::Runtime;

use super::batch::Batch;
use super::stats::{self, ratio};
use super::trace::{self, Chunks};

const MIB: f64 = (1 << 20) as f64;

/// The text of each row, in bytes.
pub struct Sizes {
    pub prompts: Vec<usize>,
    /// None if the model has no vocabulary to spell its ids with.
    pub generated: Option<Vec<usize>>,
}

pub fn fields(runtime: &Runtime, batch: &Batch, sizes: &Sizes) -> [Value; 3] {
    let tokens: Vec<_> = batch.rows.iter().map(|row| &row.generated).collect();
    let chunks = json!({
        "compression_summary": compression(runtime.model().shape.stages(), batch, sizes),
        "trace": trace::trace(runtime.model(), batch),
        "tokens": tokens,
    });
    [speeds(batch, sizes), weights_read(&runtime.level_bytes(), batch), chunks]
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / MIB
}

fn decode_time(batch: &Batch) -> Duration {
    batch.steps.iter().map(|step| step.time).sum()
}

fn speeds(batch: &Batch, sizes: &Sizes) -> Value {
    let prompt_units: Vec<_> = batch.rows.iter().map(|row| row.prompt_ids).collect();
    let units: Vec<_> = batch.rows.iter().map(|row| row.generated.len()).collect();
    let bytes = sizes.generated.as_deref();
    let [prefill, decode, total] =
        [batch.prefill_time, decode_time(batch), batch.total_time].map(|time| time.as_secs_f64());
    let rate = |counts: &[usize], time| ratio(counts.iter().sum::<usize>() as f64, time);
    let latencies = batch.steps.iter().map(|step| step.time.as_secs_f64() * 1e3);
    json!({
        "prefill_time_sec": prefill,
        "decode_time_sec": decode,
        "total_time_sec": total,
        "prefill_units_per_sec": rate(&prompt_units, prefill),
        "prefill_bytes_per_sec": rate(&sizes.prompts, prefill),
        "decode_units_per_sec": rate(&units, decode),
        "decode_bytes_per_sec": bytes.and_then(|bytes| rate(bytes, decode)),
        "total_units_per_sec": rate(&units, total),
        "total_bytes_per_sec": bytes.and_then(|bytes| rate(bytes, total)),
        "step_latency_ms": stats::of_reals(latencies.collect()),
        "peak_allocated_mb": mebibytes(batch.peak_bytes),
        "prompt_stats": {
            "raw_bytes": stats::of_counts(&sizes.prompts),
            "model_input_units": stats::of_counts(&prompt_units),
        },
        "generated_stats": {
            "units": stats::of_counts(&units),
            "bytes": bytes.map(stats::of_counts),
        },
    })
}

/// A level's weights count once for each pass, however many rows shared it.
fn weights_read(level_bytes: &[u64], batch: &Batch) -> Value {
    let (mut levels, mut bytes) = (Vec::new(), 0);
    for (level, &weight_bytes) in level_bytes.iter().enumerate() {
        let work = || batch.steps.iter().map(|step| step.levels[level]);
        let passes: u64 = work().map(|work| work.passes).sum();
        let positions: u64 = work().map(|work| work.positions).sum();
        levels
            .push(json!({"weight_bytes": weight_bytes, "passes": passes, "positions": positions}));
        bytes += weight_bytes * passes;
    }
    json!({
        "decode_levels": levels,
        "decode_weight_bytes": bytes,
        "decode_gb_per_sec": ratio(bytes as f64 / 1e9, decode_time(batch).as_secs_f64()),
    })
}

fn compression(stages: usize, batch: &Batch, sizes: &Sizes) -> Value {
    let bytes: usize = sizes.prompts.iter().sum();
    let units: usize = batch.rows.iter().map(|row| row.prompt_ids).sum();
    let count = |phase: fn(&Batch, usize) -> Chunks| {
        [0, 1].map(|stage| (stage < stages).then(|| phase(batch, stage).count()))
    };
    let ([stage0, stage1], decoded) = (count(Chunks::of_prefill), count(Chunks::of_decode));
    let per = |above: usize, below: usize| ratio(above as f64, below as f64);
    json!({
        "raw_prompt_bytes": bytes,
        "model_input_units": units,
        "stage0_units": stage0,
        "stage1_units": stage1,
        // A subword model's tokens stand in for chunks.
        "bytes_per_stage0_unit": per(bytes, stage0.unwrap_or(units)),
        "stage0_per_stage1_unit": stage0.zip(stage1).and_then(|(outer, inner)| per(outer, inner)),
        "decode_stage0_units": decoded[0],
        "decode_stage1_units": decoded[1],
    })
}

//! A batch's chunks, as a record's `trace` holds them.

use serde_json::{Value, json};
use titan_models::{Alphabet, Model};

use super::batch::{Batch, Flags};
use super::stats;

/// One stage's chunks in one phase, over all rows.
pub struct Chunks {
    /// There is one entry for each row.
    boundaries: Vec<usize>,
    /// From each boundary to the next, or to its row's end. What a row has before its first
    /// boundary, as it may when decoding, counts as one more.
    lengths: Vec<usize>,
}

impl Chunks {
    pub fn of_prefill(batch: &Batch, stage: usize) -> Self {
        Self::new(batch, stage, |flags| &flags.prefill)
    }

    pub fn of_decode(batch: &Batch, stage: usize) -> Self {
        Self::new(batch, stage, |flags| &flags.decode)
    }

    fn new(batch: &Batch, stage: usize, phase: fn(&Flags) -> &[bool]) -> Self {
        let rows = || batch.rows.iter().map(|row| phase(&row.stages[stage]));
        let chunks = rows().flat_map(|flags| flags.chunk_by(|_, &is_boundary| !is_boundary));
        Self {
            boundaries: rows().map(|flags| flags.iter().filter(|&&flag| flag).count()).collect(),
            lengths: chunks.map(<[bool]>::len).collect(),
        }
    }

    /// The positions that the next level got.
    pub fn count(&self) -> usize {
        self.boundaries.iter().sum()
    }
}

/// Null for a model without chunks.
pub fn trace(model: &Model, batch: &Batch) -> Value {
    let stages = |phase: fn(&Batch, usize) -> Value| {
        let stages: Value = (0..model.shape.stages()).map(|stage| phase(batch, stage)).collect();
        json!({"stages": stages})
    };
    match model.family.alphabet {
        Some(Alphabet::HNet) => json!({"prefill": stages(prefill), "decode": stages(decode)}),
        Some(Alphabet::Bolmo) => json!({"prefill": patches(batch), "decode": stages(decode)}),
        None => Value::Null,
    }
}

fn prefill(batch: &Batch, stage: usize) -> Value {
    let chunks = Chunks::of_prefill(batch, stage);
    json!({
        "stage": stage,
        "units_in": chunks.lengths.iter().sum::<usize>(),
        "units_out": chunks.count(),
        "chunk_lengths": chunks.lengths,
        "chunk_stats": stats::of_counts(&chunks.lengths),
    })
}

fn patches(batch: &Batch) -> Value {
    let Chunks { boundaries, lengths } = Chunks::of_prefill(batch, 0);
    json!({
        "patch_counts_per_prompt": boundaries,
        "patch_count_stats": stats::of_counts(&boundaries),
        "patch_lengths": lengths,
        "patch_length_stats": stats::of_counts(&lengths),
    })
}

fn decode(batch: &Batch, stage: usize) -> Value {
    let chunks = Chunks::of_decode(batch, stage);
    let rows = batch.steps.iter().map(|step| step.levels[stage].positions as usize);
    json!({
        "stage": stage,
        "boundary_events": chunks.count(),
        "chunk_lengths": chunks.lengths,
        "chunk_stats": stats::of_counts(&chunks.lengths),
        "active_size_stats": stats::of_counts(&rows.filter(|&rows| rows > 0).collect::<Vec<_>>()),
    })
}

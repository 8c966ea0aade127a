//! An upper bound on the device's memory that is neither weights nor states.

use titan_ops::{Manifest, Precision, StepSize, Usage};

use crate::kv_cache::KvFormat;
use crate::spans::MAX_SPANS;
use crate::weights::stride;

/// The most tensors of a level's width that a forward pass holds at once.
const RESIDUALS: usize = 8;

/// A tensor is freed when it is dropped, so only those that are alive together count.
pub struct WorkingMemory {
    /// All three are numbers of floats.
    fixed: usize,
    per_token: usize,
    per_logit_row: usize,
    caches: Vec<KvFormat>,
}

impl WorkingMemory {
    pub fn new(manifest: &Manifest, precision: Precision) -> Self {
        let matmuls = || manifest.matrices.iter().filter(|it| it.usage != Usage::Table);
        let (heads, others): (Vec<_>, Vec<_>) = matmuls().partition(|it| it.usage == Usage::Head);
        let widest_output = others.iter().map(|it| it.rows()).max().unwrap_or(0);
        let widest_input = matmuls().map(stride).max().unwrap_or(0);
        let residuals = RESIDUALS * manifest.hidden_sizes.iter().sum::<usize>();
        let frequencies = manifest.attention_layers().map(|it| it.rope.frequencies.len() + 1);
        let mut caches: Vec<_> =
            manifest.attention_layers().map(|it| KvFormat::new(it, precision)).collect();
        caches.dedup();
        Self {
            fixed: MAX_SPANS + frequencies.sum::<usize>(),
            // A projection, what a mixer makes of it, and that again as it is staged for cuBLAS.
            per_token: residuals + widest_output + 2 * widest_input,
            per_logit_row: heads.iter().map(|head| head.rows()).sum(),
            caches,
        }
    }

    pub fn bytes(&self, step: StepSize) -> u64 {
        let floats = self.fixed + step.tokens * self.per_token + step.logits * self.per_logit_row;
        // One cache at a time is held twice, while it moves to a ring of another size.
        let moving = self.caches.iter().map(|format| format.bytes(step.context, step.tokens)).max();
        moving.unwrap_or(0).saturating_add((floats * size_of::<f32>()) as u64)
    }
}

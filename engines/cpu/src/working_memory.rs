//! An upper bound on the buffers that the operations keep.

use std::collections::BTreeSet;

use titan_checkpoint::Encoding;
use titan_ops::{Attention, KV_BLOCK, Manifest, Op, StateKind, StepSize, Usage};

use crate::kernels::{self, Activations, KvFormat};
use crate::ops::BEST_STEP;

pub struct WorkingMemory {
    per_token: usize,
    /// For each of the first [`BEST_STEP`] tokens alone, and for each of the others alone.
    per_first_token: usize,
    per_later_token: usize,
    per_logit_row: usize,
    /// The longest row of any matrix.
    widest_input: usize,
    has_transposed: bool,
    kv_formats: BTreeSet<KvFormat>,
}

impl WorkingMemory {
    pub fn new(manifest: &Manifest, quantises_inputs: bool) -> Self {
        let matmuls = || manifest.matrices.iter().filter(|it| it.usage != Usage::Table);
        let (heads, others): (Vec<_>, Vec<_>) = matmuls().partition(|it| it.usage == Usage::Head);
        let experts = manifest.experts.iter().map(|layer| layer[0].down.weight);
        let expert_width = experts.map(|down| down.cols).max().unwrap_or(0);
        let widest_input = matmuls().map(|it| it.cols()).fold(expert_width, usize::max);

        // Tensors of one width share buffers. Several of a residual's width are alive at once, and
        // more in a model with stages, whose outer levels wait for the inner ones.
        let widths: BTreeSet<_> = others.iter().flat_map(|it| [it.rows(), it.cols()]).collect();
        let residuals = if manifest.hidden_sizes.len() > 1 { 6 } else { 3 };
        let mut floats = widths.iter().sum::<usize>();
        floats += residuals * manifest.hidden_sizes.iter().sum::<usize>();
        if manifest.ops.contains(&Op::Mamba) {
            floats += manifest.hidden_sizes.len() * widths.last().unwrap_or(&0);
        }
        // A convolution's output is as wide as its input, and a gate as what it multiplies.
        let twins = [Op::Convolution, Op::Gating].iter().filter(|op| manifest.ops.contains(op));
        floats += twins.count() * widths.last().unwrap_or(&0);
        if manifest.ops.contains(&Op::Streams) {
            // The n-gram memory has the streams and three more like them, and its rows as read.
            floats += 4 * widths.last().unwrap_or(&0);
        }
        let selections = manifest.states.iter().map(|state| match &state.kind {
            StateKind::BlockKeys(indexer) => indexer.top_k,
            _ => 0,
        });
        floats += selections.max().unwrap_or(0);
        let mut inputs = 0;
        if let Some(layer) = manifest.expert_layers.first() {
            let hidden = manifest.hidden_sizes[0];
            floats += layer.rule.top_k * hidden;
            inputs += Activations::bytes(hidden, quantises_inputs);
        }
        let per_head = matmuls().filter(|it| it.usage == Usage::PerHead);
        let head_input = per_head.map(|it| it.cols()).max().unwrap_or(0);
        // Latent attention makes its queries whole, and gives each head an input of its own.
        let latent = |layer: &Attention| {
            let input = Activations::bytes(head_input, quantises_inputs);
            layer.latent.map(|_| layer.q_width() * size_of::<f32>() + layer.heads * input)
        };
        inputs += manifest.attention_layers().filter_map(latent).max().unwrap_or(0);
        // One layer at a time holds keys that its window has passed.
        let passed = |layer: &Attention| {
            let all = KvFormat { window: None, ..KvFormat::new(layer, false) };
            layer.window.map(|_| layer.kv_heads * all.bytes(KV_BLOCK, 1).div_ceil(KV_BLOCK))
        };
        Self {
            per_token: floats * size_of::<f32>() + inputs,
            per_first_token: Activations::bytes(widest_input, quantises_inputs)
                + 2 * expert_width * size_of::<f32>(),
            per_later_token: manifest.attention_layers().filter_map(passed).max().unwrap_or(0),
            per_logit_row: heads.iter().map(|head| head.rows() * size_of::<f32>()).sum(),
            widest_input,
            has_transposed: manifest
                .tensors()
                .any(|it| matches!(it.encoding, Encoding::Transposed(_))),
            kv_formats: manifest.attention_layers().map(|it| KvFormat::new(it, false)).collect(),
        }
    }

    pub fn bytes(&self, step: StepSize, threads: usize) -> u64 {
        if step.tokens == 0 {
            return 0;
        }
        let attention = self.kv_formats.iter().map(|&it| kernels::attend_scratch(it, step.context));
        let attention = attention.max().unwrap_or(0);
        let first = step.tokens.min(BEST_STEP);
        let scratch = kernels::matmul_scratch(self.widest_input, step.tokens, self.has_transposed);
        let scratch = threads * (scratch + attention) * size_of::<f32>();
        let tokens = step.tokens * self.per_token
            + first * self.per_first_token
            + (step.tokens - first) * self.per_later_token;
        (tokens + step.logits * self.per_logit_row + scratch) as u64
    }
}

//! Launches `kernels/attention.cuh`.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use titan_ops::{Attention, PerToken, Plan, State};

use crate::driver::{Checked, THREADS};
use crate::kv_cache::{KvCache, KvFormat};
use crate::spans::{self, MAX_SPANS, Spans};
use crate::weights::{NormArguments, Weights};

const MAX_HEAD: usize = 256;
const STORE: i32 = 1;
const ATTEND: i32 = 2;

/// An attention layer that the kernel can run, with its rotary frequencies on the device.
pub struct AttentionLayer {
    layer: Attention,
    format: KvFormat,
    frequencies: Tensor,
}

#[repr(C)]
struct Arguments {
    projected: u64,
    frequencies: u64,
    out: u64,
    norms: [NormArguments; 2],
    phases: i32,
    heads: i32,
    head_size: i32,
    stride: i32,
    pairs: i32,
    window: i32,
    rope_scale: f32,
    scale: f32,
    spans: Spans,
}

impl AttentionLayer {
    pub fn new(gpu: &Checked, layer: &Attention, format: KvFormat) -> Result<Self> {
        let Attention { heads, kv_heads, head_size, rope, clamp, sinks, .. } = layer;
        ensure!(
            *head_size <= MAX_HEAD,
            "the CUDA engine takes attention heads of up to {MAX_HEAD}, not {head_size}"
        );
        ensure!(
            heads == kv_heads && clamp.is_none() && sinks.is_none() && !rope.neighbours,
            "the CUDA engine lacks this form of attention"
        );
        ensure!(2 * rope.frequencies.len() <= *head_size, "the rotation does not fit");
        // One more, since there may be none and a tensor on the device cannot be empty.
        let frequencies: Vec<_> = rope.frequencies.iter().copied().chain([0.0]).collect();
        let frequencies = gpu.upload(&frequencies, &[frequencies.len()])?;
        Ok(Self { layer: layer.clone(), format, frequencies })
    }

    pub fn attend(
        &self,
        gpu: &Checked,
        weights: &Weights,
        projected: &Tensor,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        let Self { layer, format, frequencies } = self;
        let (positions, width, pairs) =
            (plan.rows(), layer.q_width(), layer.rope.frequencies.len());
        let out = gpu.empty(&[positions, width], DType::F32)?;
        let mut arguments = Arguments {
            projected: gpu.floats(projected, positions * 3 * width)?,
            frequencies: gpu.floats(frequencies, pairs + 1)?,
            out: gpu.address(&out)?,
            norms: match layer.qk_norm {
                Some([q, k]) => [weights.norm(gpu, q, width)?, weights.norm(gpu, k, width)?],
                None => Default::default(),
            },
            phases: 0,
            heads: layer.heads as i32,
            head_size: layer.head_size as i32,
            stride: format.stride as i32,
            pairs: pairs as i32,
            window: layer.window.and_then(|window| window.try_into().ok()).unwrap_or(i32::MAX),
            rope_scale: layer.rope.scale,
            scale: layer.scale,
            spans: Spans::default(),
        };
        ensure!(states.len() == plan.spans.len(), "a span has no state");
        let caches = states.iter_mut().map(State::get_mut::<KvCache>);
        let spans = caches.zip(&plan.spans).map(|(cache, span)| cache.append(*format, span));
        let kernel = if format.dtype == DType::F32 { "attention_f32" } else { "attention_f16" };
        for spans in spans.collect::<Result<PerToken<_>>>()?.chunks(MAX_SPANS) {
            arguments.spans = spans::pack(spans);
            let grid = [spans::longest(spans), layer.heads, spans.len()];
            let launches: &[i32] = if grid[0] == 1 { &[STORE | ATTEND] } else { &[STORE, ATTEND] };
            for &phases in launches {
                arguments.phases = phases;
                gpu.launch(kernel, grid, THREADS, &arguments)?;
            }
        }
        Ok(out)
    }
}

//! Keeps keys and values, and launches `kernels/attention.cuh`.

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor};

use super::driver::{Checked, MAX_SPANS, NormArguments, Spans, THREADS, longest, pack};
use crate::Precision;
use crate::ops::{Attention, Plan, Span};

const MAX_HEAD: usize = 256;
/// A row's cache grows by this many positions. The copy costs less than one step's reading.
const GROWTH: usize = 256;
const STORE: i32 = 1;
const ATTEND: i32 = 2;

pub struct Cache {
    frequencies: Tensor,
    dtype: DType,
    /// [capacity, key or value, head, stride], flattened after the first.
    rows: Vec<Option<Tensor>>,
}

fn dtype(precision: Precision) -> DType {
    if precision == Precision::Full { DType::F32 } else { DType::F16 }
}

/// Of a head, which is loaded four elements at a time.
fn stride(layer: &Attention) -> usize {
    layer.head_size.next_multiple_of(4)
}

fn position_len(layer: &Attention) -> usize {
    2 * layer.heads * stride(layer)
}

impl Cache {
    pub fn new(
        gpu: &Checked,
        layer: &Attention,
        rows: usize,
        precision: Precision,
    ) -> Result<Self> {
        ensure!(
            layer.head_size <= MAX_HEAD,
            "the CUDA engine takes attention heads of up to {MAX_HEAD}, not {}",
            layer.head_size
        );
        // One more, since there may be none and a tensor on the device cannot be empty.
        let frequencies = layer.rope.frequencies.iter().copied().chain([0.0]);
        let frequencies = Tensor::from_iter(frequencies, gpu.0.device())?;
        Ok(Self { frequencies, dtype: dtype(precision), rows: vec![None; rows] })
    }

    pub fn bytes(layer: &Attention, lengths: &[usize], precision: Precision) -> u64 {
        let positions: usize = lengths.iter().map(|len| len.next_multiple_of(GROWTH)).sum();
        (positions * position_len(layer) * dtype(precision).size_in_bytes()) as u64
    }

    /// The address of the span's row, with room for the span.
    fn reserve(&mut self, gpu: &Checked, layer: &Attention, span: &Span) -> Result<u64> {
        let row = self.rows.get_mut(span.row).context("a row has no cache")?;
        let needed = span.position + span.len;
        match row {
            Some(held) if held.dims()[0] >= needed => gpu.address(held),
            _ => {
                let shape = [needed.next_multiple_of(GROWTH), position_len(layer)];
                let grown = gpu.empty(&shape, self.dtype)?;
                if let Some(held) = row {
                    grown.slice_set(held, 0, 0)?;
                }
                gpu.address(row.insert(grown))
            }
        }
    }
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
    spans: Spans,
    caches: [u64; MAX_SPANS],
}

pub fn attend(
    gpu: &Checked,
    projected: &Tensor,
    layer: &Attention,
    cache: &mut Cache,
    plan: &Plan,
) -> Result<Tensor> {
    let (positions, width) = (plan.positions(), layer.heads * layer.head_size);
    let pairs = layer.rope.frequencies.len();
    ensure!(2 * pairs <= layer.head_size && !layer.rope.neighbours, "the rotation does not fit");
    let out = gpu.empty(&[positions, width], DType::F32)?;
    let mut arguments = Arguments {
        projected: gpu.floats(projected, positions * 3 * width)?,
        frequencies: gpu.floats(&cache.frequencies, pairs + 1)?,
        out: gpu.address(&out)?,
        norms: match &layer.qk_norms {
            Some([q, k]) => [gpu.norm(q, width)?, gpu.norm(k, width)?],
            None => Default::default(),
        },
        phases: 0,
        heads: layer.heads as i32,
        head_size: layer.head_size as i32,
        stride: stride(layer) as i32,
        pairs: pairs as i32,
        window: layer.window.and_then(|window| window.try_into().ok()).unwrap_or(i32::MAX),
        rope_scale: layer.rope.scale,
        spans: pack(&[]),
        caches: [0; MAX_SPANS],
    };
    let kernel = if cache.dtype == DType::F32 { "attention_f32" } else { "attention_f16" };
    for spans in plan.spans.chunks(MAX_SPANS) {
        arguments.spans = pack(spans);
        for (address, span) in arguments.caches.iter_mut().zip(spans) {
            *address = cache.reserve(gpu, layer, span)?;
        }
        let grid = [longest(spans), layer.heads, spans.len()];
        let launches: &[i32] = if grid[0] == 1 { &[STORE | ATTEND] } else { &[STORE, ATTEND] };
        for &phases in launches {
            arguments.phases = phases;
            gpu.launch(kernel, grid, THREADS, &arguments)?;
        }
    }
    Ok(out)
}

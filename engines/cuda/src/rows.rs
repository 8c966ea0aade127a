//! Launches `kernels/rows.cuh`.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use titan_ops::{MatrixId, Plan, State};

use crate::driver::{Checked, THREADS, WARP, type_code};
use crate::spans::{self, MAX_SPANS, Spans};
use crate::weights::Weights;

const MAX_PICKS: usize = 256;
const MAX_BLENDS: usize = 128;

#[repr(C)]
#[derive(Clone, Copy)]
struct Table {
    rows: u64,
    dtype: i32,
    stride: i32,
    picks: [u32; MAX_PICKS],
}

#[repr(C)]
struct GatherArguments {
    tables: [Table; 2],
    padding: u64,
    out: u64,
    cols: i32,
    width: i32,
}

pub fn embed(gpu: &Checked, weights: &Weights, lookups: &[(MatrixId, &[u32])]) -> Result<Tensor> {
    ensure!((1..=2).contains(&lookups.len()), "an embedding has one table or two");
    let tables: Vec<_> =
        lookups.iter().map(|&(id, ids)| (&weights.matrix(id).padded, ids)).collect();
    sum_rows(gpu, &tables, weights.matrix(lookups[0].0).cols, None)
}

pub fn gather(
    gpu: &Checked,
    x: &Tensor,
    picks: &[u32],
    padding: Option<&Tensor>,
) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    // No kernel changes its input, so a copy of the whole can share its memory.
    if padding.is_none() && picks.iter().copied().eq(0..rows as u32) {
        return Ok(x.clone());
    }
    sum_rows(gpu, &[(x, picks)], width, padding)
}

fn sum_rows(
    gpu: &Checked,
    lookups: &[(&Tensor, &[u32])],
    cols: usize,
    padding: Option<&Tensor>,
) -> Result<Tensor> {
    let (count, width) = (lookups[0].1.len(), cols + padding.map_or(0, Tensor::elem_count));
    let out = gpu.empty(&[count, width], DType::F32)?;
    let mut arguments = GatherArguments {
        tables: [Table { rows: 0, dtype: 0, stride: 0, picks: [0; MAX_PICKS] }; 2],
        padding: gpu.optional(padding, width - cols)?,
        out: 0,
        cols: cols as i32,
        width: width as i32,
    };
    for (table, &(tensor, picks)) in arguments.tables.iter_mut().zip(lookups) {
        let (rows, stride) = tensor.dims2()?;
        let are_inside = picks.iter().all(|&pick| (pick as usize) < rows);
        ensure!(are_inside && picks.len() == count && cols <= stride, "a lookup does not fit");
        (table.rows, table.stride) = (gpu.address(tensor)?, stride as i32);
        table.dtype = type_code(tensor.dtype());
    }
    for first in (0..count).step_by(MAX_PICKS) {
        let len = MAX_PICKS.min(count - first);
        for (table, (_, picks)) in arguments.tables.iter_mut().zip(lookups) {
            table.picks[..len].copy_from_slice(&picks[first..][..len]);
        }
        arguments.out = gpu.address(&out.narrow(0, first, len)?)?;
        gpu.launch("gather", [len, width.div_ceil(THREADS), 1], THREADS, &arguments)?;
    }
    Ok(out)
}

#[repr(C)]
struct CosinesArguments {
    projected: u64,
    out: u64,
    width: i32,
    spans: Spans,
}

pub fn cosines(gpu: &Checked, projected: &Tensor, states: &[State], plan: &Plan) -> Result<Tensor> {
    let (positions, width) = (plan.rows(), projected.dim(1)? / 2);
    let out = gpu.empty(&[positions, 1], DType::F32)?;
    let mut arguments = CosinesArguments {
        projected: gpu.floats(projected, positions * 2 * width)?,
        out: gpu.address(&out)?,
        width: width as i32,
        spans: Spans::default(),
    };
    for spans in spans::recurrent(gpu, states, width, plan)?.chunks(MAX_SPANS) {
        arguments.spans = spans::pack(spans);
        gpu.launch("cosines", [spans::longest(spans), spans.len(), 1], WARP, &arguments)?;
    }
    Ok(out)
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Blend {
    held: u64,
    chunk: i32,
    weight: f32,
}

#[repr(C)]
struct SpreadArguments {
    chunks: u64,
    out: u64,
    count: i32,
    width: i32,
    chunk_width: i32,
    blends: [Blend; MAX_BLENDS],
}

pub fn spread(
    gpu: &Checked,
    chunks: Option<&Tensor>,
    weights: &[Option<f32>],
    width: usize,
    states: &[State],
    plan: &Plan,
) -> Result<Tensor> {
    let positions = plan.rows();
    let chunk_width = chunks.map_or(Ok(width), |chunks| chunks.dim(1))?;
    let mut boundaries = 0;
    let mut blends = Vec::with_capacity(positions);
    for (span, held) in plan.spans.iter().zip(spans::recurrent(gpu, states, width, plan)?) {
        for weight in &weights[span.rows()] {
            blends.push(Blend {
                held: held.state,
                chunk: weight.map_or(-1, |_| boundaries as i32),
                weight: weight.unwrap_or(0.0),
            });
            boundaries += usize::from(weight.is_some());
        }
    }
    ensure!(chunk_width >= width && (chunks.is_some() || boundaries == 0), "chunks are missing");

    let out = gpu.empty(&[positions, width], DType::F32)?;
    let mut arguments = SpreadArguments {
        chunks: gpu.optional(chunks, boundaries * chunk_width)?,
        out: 0,
        count: 0,
        width: width as i32,
        chunk_width: chunk_width as i32,
        blends: [Blend::default(); MAX_BLENDS],
    };
    for (index, blends) in blends.chunks(MAX_BLENDS).enumerate() {
        arguments.blends[..blends.len()].copy_from_slice(blends);
        arguments.count = blends.len() as i32;
        arguments.out = gpu.address(&out.narrow(0, index * MAX_BLENDS, blends.len())?)?;
        gpu.launch("spread", [blends.len(), width.div_ceil(THREADS), 1], THREADS, &arguments)?;
    }
    Ok(out)
}

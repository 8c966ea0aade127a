//! Launches `kernels/rows.cuh`.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

use super::driver::{Checked, MAX_SPANS, Spans, THREADS, WARP, longest, pack, type_code};
use super::matrix::Matrix;
use crate::ops::Plan;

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

pub fn embed(gpu: &Checked, lookups: &[(&Matrix, &[u32])]) -> Result<Tensor> {
    ensure!((1..=2).contains(&lookups.len()), "an embedding has one table or two");
    let tables: Vec<_> = lookups.iter().map(|&(table, ids)| (&table.padded, ids)).collect();
    sum_rows(gpu, &tables, lookups[0].0.cols, None)
}

pub fn gather(
    gpu: &Checked,
    x: &Tensor,
    picks: &[u32],
    width: usize,
    padding: Option<&Tensor>,
) -> Result<Tensor> {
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
    previous: u64,
    out: u64,
    width: i32,
    spans: Spans,
}

pub fn cosines(
    gpu: &Checked,
    projected: &Tensor,
    previous: &Tensor,
    plan: &Plan,
) -> Result<Vec<f32>> {
    let (positions, width) = (plan.positions(), previous.dim(1)?);
    let out = gpu.empty(&[positions], DType::F32)?;
    let mut arguments = CosinesArguments {
        projected: gpu.floats(projected, positions * 2 * width)?,
        previous: gpu.state(previous, width, plan)?,
        out: gpu.address(&out)?,
        width: width as i32,
        spans: pack(&[]),
    };
    for spans in plan.spans.chunks(MAX_SPANS) {
        arguments.spans = pack(spans);
        gpu.launch("cosines", [longest(spans), spans.len(), 1], WARP, &arguments)?;
    }
    Ok(out.to_vec1()?)
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Blend {
    row: i32,
    is_fresh: i32,
    chunk: i32,
    weight: f32,
}

#[repr(C)]
struct SpreadArguments {
    chunks: u64,
    held: u64,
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
    held: &Tensor,
    plan: &Plan,
) -> Result<Tensor> {
    let (positions, width) = (plan.positions(), held.dim(1)?);
    let chunk_width = chunks.map_or(Ok(width), |chunks| chunks.dim(1))?;
    let mut boundaries = 0;
    let mut blends = Vec::with_capacity(positions);
    for span in &plan.spans {
        for (t, weight) in weights[span.range()].iter().enumerate() {
            blends.push(Blend {
                row: span.row as i32,
                is_fresh: i32::from(span.position + t == 0),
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
        held: gpu.state(held, width, plan)?,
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

//! The way into a byte model's inner stage, and the way back.

use titan_ops::{Plan, State, Tensor};

use super::context::Context;
use crate::buffers::Values;
use crate::kernels::dot;
use crate::state::Recurrent;

pub fn cosines(cpu: &Context, qk: &Tensor, states: &mut [State], plan: &Plan) -> Tensor {
    let length = |x: &[f32]| dot(x, x).sqrt().max(1e-12);
    let mut out = cpu.buffers.tensor(qk.rows(), 1);
    for (span, state) in plan.spans.iter().zip(states) {
        let previous = state.get_mut::<Recurrent>().floats();
        for row in span.rows() {
            let (q, k) = qk.row(row).split_at(previous.len());
            out.values_mut()[row] = dot(previous, k) / (length(previous) * length(k));
            previous.copy_from_slice(q);
        }
    }
    out
}

pub fn spread(
    cpu: &Context,
    chunks: Option<&Tensor>,
    weights: &[Option<f32>],
    width: usize,
    states: &mut [State],
    plan: &Plan,
) -> Tensor {
    let mut chunks = chunks.into_iter().flat_map(|chunks| chunks.values().chunks(chunks.width()));
    let mut out = cpu.buffers.tensor(plan.rows(), width);
    for (span, state) in plan.spans.iter().zip(states) {
        let held = state.get_mut::<Recurrent>().floats();
        for row in span.rows() {
            if let Some(c) = weights[row] {
                let chunk = chunks.next().expect("each weight has a chunk");
                held.iter_mut().zip(chunk).for_each(|(e, y)| *e = c * y + (1.0 - c) * *e);
            }
            out.grid().row(row).copy_from_slice(held);
        }
    }
    out
}

pub fn concat(cpu: &Context, above: &Tensor, below: &Tensor) -> Tensor {
    let mut out = cpu.buffers.tensor(above.rows() + below.rows(), above.width());
    let (top, bottom) = out.values_mut().split_at_mut(above.values().len());
    top.copy_from_slice(above.values());
    bottom.copy_from_slice(below.values());
    out
}

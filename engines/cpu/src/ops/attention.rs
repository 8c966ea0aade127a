//! Attention between its two projections.

use titan_ops::{Attention, PerToken, Plan, Selection, State, Tensor};

use super::context::{BEST_STEP, Context};
use super::linear::normalise;
use crate::buffers::Values;
use crate::kernels::{self, Queries, SelectedBlocks};
use crate::state::KvCache;

/// The tokens whose queries for one KV head make a task.
pub(super) const TASK_TOKENS: usize = 16;

/// A layer with a `selection` has no window.
pub fn run(
    cpu: &mut Context,
    mut qkv: Tensor,
    layer: &Attention,
    selection: Option<Selection<'_>>,
    states: &mut [State],
    plan: &Plan,
) -> Tensor {
    qk_norm_and_rope(cpu, &mut qkv, layer, plan);
    append_kv(cpu, &qkv, layer, states, plan);
    let out = attend(cpu, &qkv, layer, selection, states, plan);
    // Otherwise every layer would hold all of a long step until the next one.
    for (span, state) in plan.spans.iter().zip(states).filter(|it| it.0.len > BEST_STEP) {
        let oldest = span.positions().end - BEST_STEP;
        state.get_mut::<KvCache>().0.iter_mut().for_each(|head| head.forget_before(oldest));
    }
    out
}

fn qk_norm_and_rope(cpu: &mut Context, qkv: &mut Tensor, layer: &Attention, plan: &Plan) {
    let Context { threads, weights, .. } = cpu;
    let (isa, q_width, kv_width) = (threads.isa, layer.q_width(), layer.kv_width());
    let positions: PerToken<_> = plan.spans.iter().flat_map(|span| span.positions()).collect();
    threads.reserve_scratch(q_width.max(2 * layer.head_size));
    threads.for_rows(qkv.grid(), |index, row, scratch| {
        let (queries, rest) = row.split_at_mut(q_width);
        let (keys, values) = rest[..2 * kv_width].split_at_mut(kv_width);
        let [q_norm, k_norm] = layer.qk_norm.map_or([None; 2], |norms| norms.map(Some));
        for (values, norm) in [(queries, q_norm), (keys, k_norm), (values, layer.value_norm)] {
            let Some(norm) = norm else { continue };
            for part in values.chunks_mut(weights.vector(norm.weight).len()) {
                scratch[..part.len()].copy_from_slice(part);
                normalise(isa, weights, norm, &scratch[..part.len()], part);
            }
        }
        if let Some(limit) = layer.clamp {
            row.iter_mut().for_each(|value| *value = value.clamp(-limit, limit));
        }
        let heads = &mut row[..q_width + kv_width];
        kernels::rope(isa, &layer.rope, positions[index], heads, layer.head_size, scratch);
    });
}

fn append_kv(
    cpu: &mut Context,
    qkv: &Tensor,
    layer: &Attention,
    states: &mut [State],
    plan: &Plan,
) {
    for (span, state) in plan.spans.iter().zip(&mut *states) {
        state.get_mut::<KvCache>().0.iter_mut().for_each(|head| head.reserve(span.positions()));
    }
    let (isa, size, width, values) = (cpu.threads.isa, layer.head_size, qkv.width(), qkv.values());
    let heads = plan.spans.iter().zip(states).flat_map(|(span, state)| {
        state.get_mut::<KvCache>().0.iter_mut().enumerate().map(move |head| (span, head))
    });
    cpu.threads.for_each(heads, |(span, (head, cache)), _| {
        for (position, row) in span.positions().zip(span.rows()) {
            let key = &values[row * width + layer.q_width() + head * size..];
            cache.write(isa, position, &key[..size], &key[layer.kv_width()..][..size]);
        }
    });
}

fn attend(
    cpu: &mut Context,
    qkv: &Tensor,
    layer: &Attention,
    selection: Option<Selection<'_>>,
    states: &mut [State],
    plan: &Plan,
) -> Tensor {
    let Context { threads, weights, buffers, .. } = cpu;
    let (isa, stride, values) = (threads.isa, qkv.width(), qkv.values());
    let group_width = layer.q_width() / layer.kv_heads;
    let task_width = layer.head_size * task_heads(layer, plan, threads.count());
    let sinks = layer.sinks.map(|id| weights.vector(id));
    let selected = selection.map(|Selection { blocks, block }| SelectedBlocks {
        indices: blocks.values(),
        count: blocks.width(),
        block,
    });
    let format = states[0].get::<KvCache>().0[0].format;
    threads.reserve_scratch(kernels::attend_scratch(format, plan.longest()));

    let mut out = buffers.tensor(qkv.rows(), layer.q_width());
    let mut grid = out.grid();
    let heads = plan.spans.iter().zip(states).flat_map(|(span, state)| {
        let outs = grid.take_rows(span.len).column_bands(group_width);
        outs.zip(&state.get::<KvCache>().0).map(move |(out, cache)| (span, cache, out))
    });
    let parts = heads.flat_map(|(span, cache, (group, out))| {
        out.column_bands(task_width).map(move |(part, out)| (span, cache, group + part, out))
    });
    let tasks = parts.flat_map(|(span, cache, column, out)| {
        out.row_bands(TASK_TOKENS).map(move |(token, out)| (span, cache, token, column, out))
    });
    threads.for_each(tasks, |(span, cache, token, column, out), scratch| {
        let queries = Queries {
            values: &values[(span.start + token) * stride + column..],
            stride,
            position: span.position + token,
            scale: layer.scale,
            sinks: sinks.map_or(&[], |sinks| &sinks[column / layer.head_size..]),
            selected: selected.map(|all| SelectedBlocks {
                indices: &all.indices[(span.start + token) * all.count..],
                ..all
            }),
        };
        kernels::attend(isa, queries, cache, out, scratch);
    });
    out
}

/// The query heads in a task: all that share a KV head, unless that would leave threads idle.
fn task_heads(layer: &Attention, plan: &Plan, threads: usize) -> usize {
    let bands: usize = plan.spans.iter().map(|span| span.len.div_ceil(TASK_TOKENS)).sum();
    (layer.heads / layer.kv_heads).div_ceil(threads.div_ceil(layer.kv_heads * bands))
}

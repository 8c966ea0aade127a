//! mLSTM between its projections.

use titan_ops::{Mlstm, Plan, State, Tensor};

use super::context::Context;
use crate::buffers::Values;
use crate::kernels::{MemoryUpdate, dot, layer_norm, softplus};
use crate::state::Recurrent;

pub fn run(
    cpu: &mut Context,
    projected: &Tensor,
    layer: &Mlstm,
    states: &mut [State],
    plan: &Plan,
) -> Tensor {
    let Context { threads, weights, buffers, .. } = cpu;
    let (isa, &Mlstm { heads, key_size, value_size, .. }) = (threads.isa, layer);
    let (keys, values) = (heads * key_size, heads * value_size);
    let (width, projected) = (projected.width(), projected.values());
    let [input_bias, forget_bias, norm_weight] =
        [layer.input_bias, layer.forget_bias, layer.norm_weight].map(|id| weights.vector(id));
    let cap = |gate: f32| Mlstm::GATE_CAP * (gate / Mlstm::GATE_CAP).tanh();
    let scale = (key_size as f32).sqrt().recip();

    let mut out = buffers.tensor(plan.rows(), values);
    let mut grid = out.grid();
    let tasks = plan.spans.iter().zip(states).flat_map(|(span, state)| {
        let outs = grid.take_rows(span.len).column_bands(value_size);
        let states = state.get_mut::<Recurrent>().floats().chunks_mut(layer.head_state_len());
        outs.zip(states).map(move |((column, out), state)| (span, column, state, out))
    });
    threads.reserve_scratch(key_size + value_size);
    threads.for_each(tasks, |(span, column, state, mut out), scratch| {
        let head = column / value_size;
        let (memory, rest) = state.split_at_mut(key_size * value_size);
        let (m, normaliser) = rest.split_last_mut().expect("a head's state ends with m");
        let (key, h) = scratch[..key_size + value_size].split_at_mut(key_size);
        for (step, row) in span.rows().enumerate() {
            let row = &projected[row * width..][..width];
            let [query, k] = [0, keys].map(|start| &row[start + head * key_size..][..key_size]);
            let [value, output_gate] =
                [0, values].map(|start| &row[2 * keys + start + column..][..value_size]);
            let gates = &row[2 * (keys + values)..];

            let input = cap(gates[head] + input_bias[head]);
            let forget = *m - softplus(-cap(gates[heads + head] + forget_bias[head]));
            *m = forget.max(input);
            let (decay, gain) = ((forget - *m).exp(), (input - *m).exp());
            for ((key, k), n) in key.iter_mut().zip(k).zip(&mut *normaliser) {
                *key = gain * k;
                *n = decay * *n + *key;
            }
            isa.run(MemoryUpdate { memory, decay, key, value, query, out: h });

            let divisor = (scale * dot(query, normaliser)).abs().max((-*m).exp());
            let factor = scale / (divisor + Mlstm::EPSILON);
            h.iter_mut().for_each(|h| *h *= factor);
            let out = out.row(step);
            layer_norm(h, &norm_weight[column..], Mlstm::EPSILON, out);
            out.iter_mut().zip(output_gate).for_each(|(out, gate)| *out /= 1.0 + (-gate).exp());
        }
    });
    out
}

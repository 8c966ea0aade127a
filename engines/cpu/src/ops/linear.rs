//! Embeddings, matmuls, norms and sums: the operations that keep no state.

use titan_checkpoint::{Encoding, Float, Weights};
use titan_ops::{Activation, Gate, Input, Linear, MatrixId, Norm, Scale, Tensor, VectorId};

use super::context::{BEST_STEP, Context};
use crate::buffers::Values;
use crate::kernels::{self, Matmul};
use crate::simd::Isa;
use crate::weights::DenseWeights;

pub fn embed(cpu: &mut Context, lookups: &[(MatrixId, &[u32])]) -> Tensor {
    let Context { threads, weights, buffers, .. } = cpu;
    let table = |id| weights.matrix(id).next().expect("a table is one segment");
    let (isa, width) = (threads.isa, table(lookups[0].0).0.cols);
    let mut out = buffers.tensor(lookups[0].1.len(), width);
    threads.reserve_scratch(width + kernels::matmul_scratch(width, 1, false));
    threads.for_rows(out.grid(), |index, sum, scratch| {
        let (addend, scratch) = scratch.split_at_mut(width);
        for (nth, &(id, ids)) in lookups.iter().enumerate() {
            let ((table, layout), row) = (table(id), ids[index] as usize);
            if nth == 0 {
                kernels::decode_row(isa, &table, layout, row, sum, scratch);
            } else {
                kernels::decode_row(isa, &table, layout, row, addend, scratch);
                kernels::add_scaled(isa, sum, 1.0, addend);
            }
        }
    });
    out
}

pub fn gather(cpu: &Context, x: &Tensor, rows: &[u32], padding: Option<VectorId>) -> Tensor {
    let padding = padding.map_or(&[][..], |id| cpu.weights.vector(id));
    let mut out = cpu.buffers.tensor(rows.len(), x.width() + padding.len());
    for (out, &row) in out.values_mut().chunks_mut(x.width() + padding.len()).zip(rows) {
        out[..x.width()].copy_from_slice(x.row(row as usize));
        out[x.width()..].copy_from_slice(padding);
    }
    out
}

pub fn linear(
    cpu: &mut Context,
    x: &Tensor,
    input: Input,
    linear: Linear,
    residual: Option<&Tensor>,
) -> Tensor {
    let Context { threads, weights, buffers, inputs, quantises_inputs } = cpu;
    let (isa, weights, values, width) = (threads.isa, &*weights, x.values(), x.width());
    let segments = || weights.matrix(linear.weight).map(|(segment, _)| segment);
    let quantise = *quantises_inputs && segments().any(|it| it.encoding.is_quantised());
    let cols = if matches!(input, Input::SwiGlu | Input::GeGlu) { width / 2 } else { width };
    let mut out = buffers.tensor(x.rows(), segments().map(|it| it.rows).sum());
    for (first, mut band) in out.grid().row_bands(BEST_STEP) {
        let rows = band.rows();
        inputs.fill(threads, [rows, cols], quantise, |row, out| {
            let x = &values[(first + row) * width..][..width];
            match input {
                Input::Plain => out.copy_from_slice(x),
                Input::Normed(norm) => normalise(isa, weights, norm, x, out),
                Input::SwiGlu => kernels::swiglu(isa, &x[cols..], &x[..cols], out),
                Input::GeGlu => {
                    kernels::activate(isa, Activation::GeGlu, &x[cols..], Some(&x[..cols]), out)
                }
                Input::Gelu => kernels::gelu(isa, x, out),
            }
        });
        let mut bias = linear.bias.map(|id| weights.vector(id));
        threads.matmul(weights.matrix(linear.weight).map(|(weights, layout)| {
            let bias = bias.as_mut().and_then(|it| it.split_off(..weights.rows)).map(as_weights);
            let (inputs, out) = (inputs.range(0..rows), band.take_columns(weights.rows));
            Matmul { weights, layout, bias, first_row: 0, inputs, out }
        }));
    }
    match residual {
        Some(residual) => add_scaled(cpu, out, |_| 1.0, residual),
        None => out,
    }
}

pub fn norm(cpu: &mut Context, x: &Tensor, norm: Norm, residual: Option<&Tensor>) -> Tensor {
    let Context { threads, weights, buffers, .. } = cpu;
    let (isa, width, values) = (threads.isa, x.width(), x.values());
    let (mut out, residual) = (buffers.tensor(x.rows(), width), residual.map(Values::values));
    threads.for_rows(out.grid(), |row, out, _| {
        normalise(isa, weights, norm, &values[row * width..][..width], out);
        if let Some(residual) = residual {
            kernels::add_scaled(isa, out, 1.0, &residual[row * width..]);
        }
    });
    out
}

pub fn scale(cpu: &mut Context, mut x: Tensor, scale: Scale) -> Tensor {
    let Context { threads, weights, .. } = cpu;
    let isa = threads.isa;
    let multiply = |row: &mut [f32], factor: f32| row.iter_mut().for_each(|it| *it *= factor);
    threads.for_rows(x.grid(), |_, row, _| match scale {
        Scale::Multiply(factor) => multiply(row, factor),
        Scale::Divide(divisor) => row.iter_mut().for_each(|value| *value /= divisor),
        Scale::Learned(factor) => multiply(row, weights.vector(factor)[0]),
        Scale::SoftCap(cap) => kernels::soft_cap(isa, cap, row),
    });
    x
}

/// `x + scale(row) * y`
pub fn add_scaled(
    cpu: &mut Context,
    mut x: Tensor,
    scale: impl Fn(usize) -> f32 + Sync,
    y: &Tensor,
) -> Tensor {
    let (isa, width, y) = (cpu.threads.isa, y.width(), y.values());
    cpu.threads.for_rows(x.grid(), |row, sum, _| {
        kernels::add_scaled(isa, sum, scale(row), &y[row * width..]);
    });
    x
}

/// `x ⊙ gate(y)`
pub fn multiply(cpu: &mut Context, mut x: Tensor, gate: Gate, y: &Tensor) -> Tensor {
    let (isa, width, y) = (cpu.threads.isa, y.width(), y.values());
    cpu.threads.for_rows(x.grid(), |row, x, _| {
        kernels::multiply(isa, x, gate, &y[row * width..][..width]);
    });
    x
}

pub fn normalise(isa: Isa, weights: &DenseWeights, norm: Norm, x: &[f32], out: &mut [f32]) {
    let weight = weights.vector(norm.weight);
    match norm.bias {
        None => kernels::rms_norm(isa, x, weight, norm.epsilon, out),
        Some(bias) => {
            kernels::layer_norm(x, weight, norm.epsilon, out);
            kernels::add_scaled(isa, out, 1.0, weights.vector(bias));
        }
    }
}

fn as_weights(vector: &[f32]) -> Weights<'_> {
    let (encoding, data) = (Encoding::Float(Float::F32), bytemuck::cast_slice(vector));
    Weights { rows: 1, cols: vector.len(), encoding, data, scales: &[], biases: &[] }
}

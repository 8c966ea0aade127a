//! Quantised weights as floats, by the same unpacking that the integer matmuls use.

use titan_checkpoint::Weights;

use super::activations::{BLOCK, Order};
use super::formats::{Format, Sink, Unpacked};
use super::quantised::QuantisedMatmul;
use crate::simd::{Kernel, Scalar, Simd};

/// The same matmul in f32 arithmetic, for inputs that were not rounded. It is far slower.
pub struct Unrounded<'a, F>(pub QuantisedMatmul<'a, F>);

impl<F: Format> Kernel for Unrounded<'_, F> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, simd: S) {
        let QuantisedMatmul { format, mut matmul, scratch } = self.0;
        let weights = &{ matmul.weights };
        for column in (0..matmul.out.cols()).step_by(N) {
            for token in 0..matmul.out.rows() {
                let input = matmul.inputs.get(token).values::<N>().as_flattened();
                let sink = &mut Sum { order: F::ORDER, input, sum: simd.splat(0.0) };
                format.unpack(simd, weights, matmul.first_row + column, scratch, sink);
                matmul.write(token, column, &simd.lanes(sink.sum));
            }
        }
    }
}

struct Sum<'a, Floats> {
    order: Order,
    input: &'a [f32],
    sum: Floats,
}

impl<const N: usize, S: Simd<N>> Sink<N, S> for Sum<'_, S::Floats> {
    #[inline(always)]
    fn take(&mut self, simd: S, index: usize, block: Unpacked<N, S>) {
        for i in 0..BLOCK {
            let input = self.input[index * BLOCK + column(self.order, i)];
            self.sum = simd.mul_add(weight(simd, &block, i), simd.splat(input), self.sum);
        }
    }
}

pub fn dequantise<F: Format>(
    format: F,
    weights: &Weights<'_>,
    row: usize,
    out: &mut [f32],
    scratch: &mut [f32],
) {
    format.unpack(Scalar, weights, row, scratch, &mut FirstRow { order: F::ORDER, out });
}

struct FirstRow<'a> {
    order: Order,
    out: &'a mut [f32],
}

impl Sink<4, Scalar> for FirstRow<'_> {
    fn take(&mut self, simd: Scalar, index: usize, block: Unpacked<4, Scalar>) {
        for i in 0..BLOCK {
            self.out[index * BLOCK + column(self.order, i)] = weight(simd, &block, i)[0];
        }
    }
}

/// What the block's i-th level stands for, in each row.
#[inline(always)]
fn weight<const N: usize, S: Simd<N>>(simd: S, block: &Unpacked<N, S>, i: usize) -> S::Floats {
    let [scale, bias] = match block.second_half {
        Some(second) if i >= BLOCK / 2 => second,
        _ => [block.scale, block.bias],
    };
    let level = simd.field(block.levels[i / 4], 8 * (i % 4) as u32, 0xFF);
    simd.mul_add(scale, simd.to_floats(level), bias)
}

/// Where in its block the i-th level belongs.
#[inline(always)]
fn column(order: Order, i: usize) -> usize {
    match order {
        Order::Natural => i,
        Order::EvenThenOdd => i % 16 * 2 + i / 16,
    }
}

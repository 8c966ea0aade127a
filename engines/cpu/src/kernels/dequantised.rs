//! Quantised weights as floats, by the same unpacking that the integer matmuls use.

use titan_checkpoint::Weights;

use super::activations::{BLOCK, Order};
use super::formats::{Format, Sink, Unpacked};
use super::operands::Matmul;
use super::tile::Tile;
use crate::simd::{Kernel, Scalar, Simd};

/// A tile's matmul in f32 arithmetic, for inputs that were not rounded. It is far slower.
pub struct Unrounded<'a> {
    pub tile: &'a Tile<'a>,
    pub matmul: Matmul<'a>,
}

impl Kernel for Unrounded<'_> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, simd: S) {
        let Self { tile, mut matmul } = self;
        for panel in 0..tile.rows.div_ceil(N) {
            for token in 0..matmul.out.rows() {
                let input = matmul.inputs.get(token).values::<N>().as_flattened();
                let mut sum = simd.splat(0.0);
                for (stored, &index) in tile.panel(panel).iter().zip(&*tile.indices) {
                    let block = tile.load(simd, stored);
                    for i in 0..BLOCK {
                        let input = input[index as usize * BLOCK + column(tile.order, i)];
                        sum = simd.mul_add(weight(simd, &block, i), simd.splat(input), sum);
                    }
                }
                matmul.write(token, panel * N, &simd.lanes(sum));
            }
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

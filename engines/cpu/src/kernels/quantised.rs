//! Matmuls with quantised weights, as integer dot products on the stored bytes.
//!
//! Each lane takes one row. A block of 32 columns is transposed into registers once and then met
//! by every token, so a prompt and one token run the same sum, with nothing added across lanes.

use super::activations::Block;
use super::formats::{Format, Sink, Unpacked};
use super::operands::Matmul;
use crate::simd::{Kernel, Simd};

/// Tokens that share one unpacking of the weights; their activations stay in the first-level cache.
const TOKENS: usize = 24;

pub struct QuantisedMatmul<'a, F> {
    pub format: F,
    pub matmul: Matmul<'a>,
    pub scratch: &'a mut [f32],
}

impl<F: Format> Kernel for QuantisedMatmul<'_, F> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, simd: S) {
        let Self { format, mut matmul, scratch } = self;
        let weights = &{ matmul.weights };
        let tokens = matmul.inputs.tokens.len();
        let group = tokens.div_ceil(tokens.div_ceil(TOKENS));
        let mut inputs: [&[Block]; TOKENS] = [&[]; TOKENS];
        let mut sums = [simd.splat(0.0); TOKENS];

        for first in (0..tokens).step_by(group) {
            let count = group.min(tokens - first);
            for t in 0..count {
                inputs[t] = matmul.inputs.get(first + t).blocks(F::ORDER);
            }
            for column in (0..matmul.out.cols()).step_by(N) {
                let row = matmul.first_row + column;
                if count == 1 {
                    // Known to be one, the sum stays in a register.
                    let mut sum = [simd.splat(0.0)];
                    let sink = &mut Sums { inputs: &inputs[..1], sums: &mut sum };
                    format.unpack(simd, weights, row, scratch, sink);
                    sums[0] = sum[0];
                } else {
                    sums[..count].fill(simd.splat(0.0));
                    let sink = &mut Sums { inputs: &inputs[..count], sums: &mut sums[..count] };
                    format.unpack(simd, weights, row, scratch, sink);
                }
                for t in 0..count {
                    matmul.write(first + t, column, &simd.lanes(sums[t]));
                }
            }
        }
    }
}

struct Sums<'a, Floats> {
    inputs: &'a [&'a [Block]],
    sums: &'a mut [Floats],
}

impl<const N: usize, S: Simd<N>> Sink<N, S> for Sums<'_, S::Floats> {
    #[inline(always)]
    fn take(&mut self, simd: S, index: usize, mut block: Unpacked<N, S>) {
        if block.bits == 8 && S::BYTE_CENTRE != 0 {
            for level in &mut block.levels {
                *level = simd.xor(*level, simd.word(0x8080_8080));
            }
            block.bias = simd.mul_add(block.scale, simd.splat(S::BYTE_CENTRE.into()), block.bias);
        }
        let Unpacked { bits, levels, scale, bias, second_half } = block;
        for (sum, input) in self.sums.iter_mut().zip(self.inputs) {
            let x = &input[index];
            *sum = match second_half {
                None => add(
                    simd,
                    *sum,
                    simd.dot(bits, &levels, &x.levels),
                    [scale, bias],
                    [x.scale, x.sum],
                ),
                Some(second) => {
                    let dots = simd.dot(bits, &levels[..4], &x.levels[..4]);
                    let sum = add(simd, *sum, dots, [scale, bias], [x.scale, x.half_sum]);
                    let dots = simd.dot(bits, &levels[4..], &x.levels[4..]);
                    add(simd, sum, dots, second, [x.scale, x.sum - x.half_sum])
                }
            };
        }
    }
}

#[inline(always)]
fn add<const N: usize, S: Simd<N>>(
    simd: S,
    sum: S::Floats,
    dots: S::Floats,
    [scale, bias]: [S::Floats; 2],
    [input_scale, input_sum]: [f32; 2],
) -> S::Floats {
    let sum = simd.mul_add(bias, simd.splat(input_sum), sum);
    simd.mul_add(dots, simd.mul(scale, simd.splat(input_scale)), sum)
}

//! Matmuls with quantised weights, as integer dot products on the stored bytes.
//!
//! Each lane takes one row. A block of 32 columns is transposed into registers once and then met
//! by every token, so a prompt and one token run the same sum, with nothing added across lanes.

use titan_checkpoint::Weights;

use super::activations::Block;
use super::formats::{Format, Sink, Unpacked};
use super::operands::Matmul;
use super::prefetch;
use crate::simd::{Kernel, Simd};

/// With more tokens, it pays to unpack the weights into [a tile](super::tiled).
pub const MAX_TOKENS: usize = 11;

pub struct QuantisedMatmul<'a, F> {
    pub format: F,
    pub matmul: Matmul<'a>,
    pub scratch: &'a mut [f32],
}

impl<F: Format> Kernel for QuantisedMatmul<'_, F> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, simd: S) {
        let Self { format, mut matmul, scratch } = self;
        // Rows past this task's are another thread's to fetch.
        let row_bytes = matmul.weights.data.len() / matmul.weights.rows;
        let data = &matmul.weights.data[..(matmul.first_row + matmul.out.cols()) * row_bytes];
        let weights = &Weights { data, ..matmul.weights };
        prefetch::start(simd, &data[matmul.first_row * row_bytes..], N * row_bytes);

        let count = matmul.inputs.tokens.len();
        let mut inputs: [&[Block]; MAX_TOKENS] = [&[]; MAX_TOKENS];
        let mut sums = [simd.splat(0.0); MAX_TOKENS];
        for t in 0..count {
            inputs[t] = matmul.inputs.get(t).blocks(F::ORDER);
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
                matmul.write(t, column, &simd.lanes(sums[t]));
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
    fn take(&mut self, simd: S, index: usize, block: Unpacked<N, S>) {
        let Unpacked { bits, levels, scale, bias, second_half } = block.centred(simd);
        for (sum, input) in self.sums.iter_mut().zip(self.inputs) {
            let x = &input[index];
            *sum = match second_half {
                None => {
                    let dots = simd.dot(bits, &levels, &x.levels);
                    add_dots(simd, *sum, dots, [scale, bias], x.whole())
                }
                Some(second) => {
                    let dots = simd.dot(bits, &levels[..4], &x.levels[..4]);
                    let sum = add_dots(simd, *sum, dots, [scale, bias], x.half(0));
                    let dots = simd.dot(bits, &levels[4..], &x.levels[4..]);
                    add_dots(simd, sum, dots, second, x.half(1))
                }
            };
        }
    }
}

#[inline(always)]
pub fn add_dots<const N: usize, S: Simd<N>>(
    simd: S,
    sum: S::Floats,
    dots: S::Floats,
    [scale, bias]: [S::Floats; 2],
    [input_scale, input_sum]: [f32; 2],
) -> S::Floats {
    let sum = simd.mul_add(bias, simd.splat(input_sum), sum);
    simd.mul_add(dots, simd.mul(scale, simd.splat(input_scale)), sum)
}

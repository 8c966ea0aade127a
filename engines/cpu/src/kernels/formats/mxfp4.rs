//! MXFP4: 32 four-bit floats that share a power of two.

use titan_checkpoint::Weights;

use super::ggml::SmallBlocks;
use super::{Format, Panel, Sink, Unpacked, nibbles};
use crate::kernels::activations::{BLOCK, Order};
use crate::simd::Simd;

/// Twice each code's value, plus 12 to make it unsigned.
const LEVELS: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

/// The low byte of each lane of `exponent` is the block's, biased as an f32's is.
#[inline(always)]
fn unpack<const N: usize, S: Simd<N>>(
    simd: S,
    exponent: S::Bytes,
    codes: [S::Bytes; 4],
) -> Unpacked<N, S> {
    let mut levels = nibbles(simd, codes);
    for level in &mut levels {
        *level = simd.look_up(&LEVELS, *level);
    }
    let power = simd.as_f32(simd.shift_left(simd.field(exponent, 0, 0xFF), 23));
    Unpacked::symmetric(simd, 5, levels, simd.mul(power, simd.splat(0.5)), 12.0)
}

/// GGUF's: the exponent, then the codes.
#[derive(Clone, Copy)]
pub struct BlockMxfp4;

impl SmallBlocks for BlockMxfp4 {
    const BYTES: usize = 17;

    #[inline(always)]
    fn block<const N: usize, S: Simd<N>>(
        simd: S,
        panel: Panel<'_, N>,
        at: usize,
    ) -> Unpacked<N, S> {
        unpack(simd, panel.words(simd, at)[0], panel.words(simd, at + 1))
    }
}

/// With the exponents in a tensor of their own.
#[derive(Clone, Copy)]
pub struct SplitMxfp4;

impl Format for SplitMxfp4 {
    const ORDER: Order = Order::EvenThenOdd;

    #[inline(always)]
    fn unpack<const N: usize, S: Simd<N>>(
        self,
        simd: S,
        weights: &Weights<'_>,
        first: usize,
        scratch: &mut [f32],
        sink: &mut impl Sink<N, S>,
    ) {
        let blocks = weights.cols / BLOCK;
        let (spare, other_spare) = scratch.split_at_mut(scratch.len() / 2);
        let exponents = Panel::<N>::new(weights.scales, blocks, first, 15, spare);
        let codes = Panel::<N>::new(weights.data, 16 * blocks, first, 0, other_spare);
        for start in (0..blocks).step_by(16) {
            exponents.prefetch_scales(simd, start, 16);
            let words = exponents.words(simd, start);
            for index in start..blocks.min(start + 16) {
                codes.prefetch(simd, 16 * index, 16);
                let exponent = simd.shift_right(words[index % 16 / 4], 8 * (index % 4) as u32);
                sink.take(simd, index, unpack(simd, exponent, codes.words(simd, 16 * index)));
            }
        }
    }
}

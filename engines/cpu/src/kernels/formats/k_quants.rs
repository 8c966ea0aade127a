//! GGUF's blocks of 256, in which small integers multiply an f16 scale.

use titan_checkpoint::Weights;

use super::{Format, NIBBLES, Panel, Sink, Unpacked};
use crate::simd::Simd;

/// Q4_K and Q5_K: a scale and a minimum, twelve bytes of their 6-bit multiples, 32 bytes of fifth
/// bits if there are any, and four runs of 32 bytes that hold a block in each nibble.
#[derive(Clone, Copy)]
pub struct KQuant<const BITS: u32>;

impl<const BITS: u32> Format for KQuant<BITS> {
    #[inline(always)]
    fn unpack<const N: usize, S: Simd<N>>(
        self,
        simd: S,
        weights: &Weights<'_>,
        first: usize,
        scratch: &mut [f32],
        sink: &mut impl Sink<N, S>,
    ) {
        let bytes = if BITS == 4 { 144 } else { 176 };
        let panel = Panel::<N>::new(weights.data, weights.cols / 256 * bytes, first, 0, scratch);
        for outer in 0..weights.cols / 256 {
            let at = outer * bytes;
            let [floats, scales, minimums, rest] = panel.words(simd, at);
            let [scale, minimum] = simd.as_f16_pairs(floats);
            let minimum = simd.mul(minimum, simd.splat(-1.0));
            let scales = six_bit_multiples(simd, scales, rest);
            let minimums = six_bit_multiples(simd, minimums, simd.shift_right(rest, 4));
            let fifth_bits = panel.eight_words(simd, at + 16);

            for run in 0..4 {
                panel.prefetch(simd, at + run * bytes / 4, bytes / 4);
                let words = panel.eight_words(simd, at + bytes - 128 + 32 * run);
                for nibble in 0..2 {
                    let (inner, mut levels) = (2 * run + nibble, words);
                    for i in 0..8 {
                        levels[i] = simd.field(words[i], 4 * nibble as u32, NIBBLES);
                        if BITS == 5 {
                            let bit = simd.field(fifth_bits[i], inner as u32, 0x0101_0101);
                            levels[i] = simd.or(levels[i], simd.shift_left(bit, 4));
                        }
                    }
                    let scale = simd.mul(scale, byte(simd, &scales, inner));
                    let bias = simd.mul(minimum, byte(simd, &minimums, inner));
                    let block = Unpacked { bits: BITS, levels, scale, bias, second_half: None };
                    sink.take(simd, 8 * outer + inner, block);
                }
            }
        }
    }
}

/// Eight bytes. The last four have their low bits in `nibbles` and their high bits atop `first`.
#[inline(always)]
fn six_bit_multiples<const N: usize, S: Simd<N>>(
    simd: S,
    first: S::Bytes,
    nibbles: S::Bytes,
) -> [S::Bytes; 2] {
    let last = simd.or(simd.field(nibbles, 0, NIBBLES), simd.field(first, 2, 0x3030_3030));
    [simd.field(first, 0, 0x3F3F_3F3F), last]
}

#[inline(always)]
fn byte<const N: usize, S: Simd<N>>(simd: S, words: &[S::Bytes], index: usize) -> S::Floats {
    simd.to_floats(simd.field(words[index / 4], 8 * (index % 4) as u32, 0xFF))
}

/// Q6_K: 128 bytes of nibbles, 64 of high bits, a signed multiple for each 16, and the scale.
#[derive(Clone, Copy)]
pub struct Q6K;

impl Format for Q6K {
    #[inline(always)]
    fn unpack<const N: usize, S: Simd<N>>(
        self,
        simd: S,
        weights: &Weights<'_>,
        first: usize,
        scratch: &mut [f32],
        sink: &mut impl Sink<N, S>,
    ) {
        const BYTES: usize = 210;
        let panel = Panel::<N>::new(weights.data, weights.cols / 256 * BYTES, first, 0, scratch);
        for outer in 0..weights.cols / 256 {
            let at = outer * BYTES;
            let [_, scale] = simd.as_f16_pairs(panel.words(simd, at + BYTES - 16)[3]);
            let mut multiples = panel.words(simd, at + 192);
            for word in &mut multiples {
                *word = simd.xor(*word, simd.word(0x8080_8080));
            }

            for half in 0..2 {
                let high_bits = panel.eight_words(simd, at + 128 + 32 * half);
                for run in 0..2 {
                    panel.prefetch(simd, at + (2 * half + run) * BYTES / 4, BYTES.div_ceil(4));
                    let words = panel.eight_words(simd, at + 64 * half + 32 * run);
                    for nibble in 0..2 {
                        let (quarter, mut levels) = (run + 2 * nibble, words);
                        for i in 0..8 {
                            let high = simd.field(high_bits[i], 2 * quarter as u32, 0x0303_0303);
                            let low = simd.field(words[i], 4 * nibble as u32, NIBBLES);
                            levels[i] = simd.or(low, simd.shift_left(high, 4));
                        }
                        let (inner, mut scales) = (4 * half + quarter, [scale; 2]);
                        for i in 0..2 {
                            let multiple = byte(simd, &multiples, 2 * inner + i);
                            scales[i] = simd.mul(scale, simd.add(multiple, simd.splat(-128.0)));
                        }
                        let mut block = Unpacked::symmetric(simd, 6, levels, scales[0], 32.0);
                        block.second_half =
                            Some([scales[1], simd.mul(scales[1], simd.splat(-32.0))]);
                        sink.take(simd, 8 * outer + inner, block);
                    }
                }
            }
        }
    }
}

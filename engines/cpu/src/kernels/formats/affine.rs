//! MLX's affine scheme.

use titan_checkpoint::Float;
use titan_checkpoint::Weights;

use super::{Format, Panel, Sink, Unpacked, nibbles, spread};
use crate::kernels::activations::{BLOCK, Order};
use crate::simd::Simd;

#[derive(Clone, Copy)]
pub struct Affine<const BITS: usize> {
    pub group: usize,
    pub float: Float,
}

impl<const BITS: usize> Format for Affine<BITS> {
    const ORDER: Order = if BITS == 4 { Order::EvenThenOdd } else { Order::Natural };

    #[inline(always)]
    fn unpack<const N: usize, S: Simd<N>>(
        self,
        simd: S,
        weights: &Weights<'_>,
        first: usize,
        scratch: &mut [f32],
        sink: &mut impl Sink<N, S>,
    ) {
        let groups = weights.cols >> self.group.trailing_zeros();
        let (scales, rest) = scratch.as_chunks_mut().0.split_at_mut(groups.next_multiple_of(8));
        let (biases, spare) = rest.split_at_mut(scales.len());
        let (spare, stride) = (spare.as_flattened_mut(), groups * self.float.bytes());
        let slack = stride.next_multiple_of(16) - stride;
        self.transpose(simd, Panel::new(weights.scales, stride, first, slack, spare), scales);
        self.transpose(simd, Panel::new(weights.biases, stride, first, slack, spare), biases);

        let (block_bytes, shift) = (4 * BITS, (self.group / BLOCK).trailing_zeros());
        let slack = block_bytes.next_multiple_of(16) - block_bytes;
        let panel = Panel::<N>::new(weights.data, weights.cols * BITS / 8, first, slack, spare);
        for index in 0..weights.cols / BLOCK {
            panel.prefetch(simd, index * block_bytes, block_bytes);
            let levels = Self::levels(simd, panel, index * block_bytes);
            let (scale, bias) =
                (simd.load(&scales[index >> shift]), simd.load(&biases[index >> shift]));
            sink.take(
                simd,
                index,
                Unpacked { bits: BITS as u32, levels, scale, bias, second_half: None },
            );
        }
    }
}

impl<const BITS: usize> Affine<BITS> {
    #[inline(always)]
    fn levels<const N: usize, S: Simd<N>>(
        simd: S,
        panel: Panel<'_, N>,
        at: usize,
    ) -> [S::Bytes; 8] {
        let words = match BITS {
            4 => return nibbles(simd, panel.words(simd, at)),
            8 => return panel.eight_words(simd, at),
            2 | 3 => {
                let [a, b, c, d] = panel.words(simd, at);
                [a, b, c, d, d, d, d, d]
            }
            _ => panel.eight_words(simd, at),
        };
        let mut levels = words;
        for i in 0..8 {
            let (word, bit) = (4 * BITS * i / 32, (4 * BITS * i % 32) as u32);
            let mut fields = simd.shift_right(words[word], bit);
            if bit as usize + 4 * BITS > 32 {
                fields = simd.or(fields, simd.shift_left(words[word + 1], 32 - bit));
            }
            levels[i] = spread(simd, fields, BITS as u32);
        }
        levels
    }

    /// Turns rows of scales or biases into one vector for each group.
    #[inline(always)]
    fn transpose<const N: usize, S: Simd<N>>(
        self,
        simd: S,
        panel: Panel<'_, N>,
        out: &mut [[f32; N]],
    ) {
        for column in 0..panel.stride.div_ceil(16) {
            panel.prefetch_scales(simd, 16 * column, 16);
            let words = panel.words(simd, 16 * column);
            for i in 0..4 {
                let word = 4 * column + i;
                let [even, odd] = match self.float {
                    Float::F16 => simd.as_f16_pairs(words[i]),
                    Float::Bf16 => simd.as_bf16_pairs(words[i]),
                    Float::F32 => {
                        simd.store(simd.as_f32(words[i]), &mut out[word]);
                        continue;
                    }
                };
                simd.store(even, &mut out[2 * word]);
                simd.store(odd, &mut out[2 * word + 1]);
            }
        }
    }
}

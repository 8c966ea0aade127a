//! Rotary position embedding.

use titan_checkpoint::Rope;

use super::pointwise::separate;
use crate::simd::{Isa, Kernel, Simd};

/// Rotates each of one token's `heads` in place. The pairs come out half the rotated part apart
/// however they went in, which no dot product of two heads can tell. `scratch` holds two heads.
pub fn rope(
    isa: Isa,
    rope: &Rope,
    position: usize,
    heads: &mut [f32],
    head_size: usize,
    scratch: &mut [f32],
) {
    let (cos_sin, spare) = scratch.split_at_mut(2 * rope.frequencies.len());
    let (cosines, sines) = cos_sin.split_at_mut(rope.frequencies.len());
    for ((cos, sin), frequency) in cosines.iter_mut().zip(sines).zip(&rope.frequencies) {
        let unscaled = (position as f32 * frequency).sin_cos();
        (*sin, *cos) = (unscaled.0 * rope.scale, unscaled.1 * rope.scale);
    }
    isa.run(Rotate { cos_sin, neighbours: rope.neighbours, heads, head_size, spare });
}

struct Rotate<'a> {
    cos_sin: &'a [f32],
    neighbours: bool,
    heads: &'a mut [f32],
    head_size: usize,
    spare: &'a mut [f32],
}

impl Kernel for Rotate<'_> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, _simd: S) {
        let pairs = self.cos_sin.len() / 2;
        let (cos, sin) = self.cos_sin[..2 * pairs].split_at(pairs);
        for head in self.heads.chunks_mut(self.head_size) {
            if self.neighbours {
                self.spare[..2 * pairs].copy_from_slice(&head[..2 * pairs]);
            }
            let (first, second) = head[..2 * pairs].split_at_mut(pairs);
            if self.neighbours {
                separate(self.spare, first, second);
            }
            for i in 0..pairs {
                let (a, b) = (first[i], second[i]);
                (first[i], second[i]) = (a * cos[i] - b * sin[i], b * cos[i] + a * sin[i]);
            }
        }
    }
}

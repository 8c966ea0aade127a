//! Kernels on one token's vector.

use super::element::padded;
use crate::simd::{Isa, Kernel, Simd};

/// `out = weight * x / rms(x)`
pub fn rms_norm(isa: Isa, x: &[f32], weight: &[f32], epsilon: f32, out: &mut [f32]) {
    isa.run(RmsNorm { x, weight, epsilon, out });
}

struct RmsNorm<'a> {
    x: &'a [f32],
    weight: &'a [f32],
    epsilon: f32,
    out: &'a mut [f32],
}

impl Kernel for RmsNorm<'_> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, simd: S) {
        let (whole, rest) = self.x.as_chunks::<N>();
        let mut squares = simd.splat(0.0);
        for x in whole.iter().chain([&padded(rest)]) {
            squares = simd.mul_add(simd.load(x), simd.load(x), squares);
        }
        let scale = (simd.sum(squares) / self.x.len() as f32 + self.epsilon).sqrt().recip();
        for ((out, x), weight) in self.out.iter_mut().zip(self.x).zip(self.weight) {
            *out = weight * (x * scale);
        }
    }
}

/// `out = weight ⊙ (x − mean) / sqrt(variance + epsilon)`
pub fn layer_norm(x: &[f32], weight: &[f32], epsilon: f32, out: &mut [f32]) {
    let mean = sum_pairs(x, x, |x, _| x) / x.len() as f32;
    let variance = sum_pairs(x, x, |x, _| (x - mean) * (x - mean)) / x.len() as f32;
    let scale = (variance + epsilon).sqrt().recip();
    for ((out, x), weight) in out.iter_mut().zip(x).zip(weight) {
        *out = weight * ((x - mean) * scale);
    }
}

/// The sum of `term` over pairs, in lanes so that it vectorises.
#[inline(always)]
fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [0.0; 16];
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut add = |a: &[f32], b: &[f32]| {
        lanes.iter_mut().zip(a).zip(b).for_each(|((lane, &a), &b)| *lane += term(a, b));
    };
    a.iter().zip(b).for_each(|(a, b)| add(a, b));
    add(a_rest, b_rest);
    lanes.iter().sum()
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum_pairs(a, b, |a, b| a * b)
}

/// `sum += scale * x`
pub fn add_scaled(isa: Isa, sum: &mut [f32], scale: f32, x: &[f32]) {
    isa.run(AddScaled { sum, scale, x });
}

struct AddScaled<'a> {
    sum: &'a mut [f32],
    scale: f32,
    x: &'a [f32],
}

impl Kernel for AddScaled<'_> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, _simd: S) {
        for (sum, x) in self.sum.iter_mut().zip(self.x) {
            *sum += self.scale * x;
        }
    }
}

/// Splits neighbouring pairs into their first and their second values.
#[inline(always)]
pub(super) fn separate(pairs: &[f32], even: &mut [f32], odd: &mut [f32]) {
    for ((even, odd), pair) in even.iter_mut().zip(odd).zip(pairs.as_chunks().0) {
        [*even, *odd] = *pair;
    }
}

/// `e^x` to about 2 parts in 10 million, for x held to the range in which that is a normal float.
#[inline(always)]
pub fn exp<const N: usize, S: Simd<N>>(simd: S, x: S::Floats) -> S::Floats {
    // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    // ln 2 in two parts, the first short enough that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let x = simd.min(simd.splat(87.0), simd.max(simd.splat(-80.0), x));
    let biased = simd.mul_add(x, simd.splat(std::f32::consts::LOG2_E), simd.splat(ROUNDER));
    let doublings = simd.add(biased, simd.splat(-ROUNDER));
    let mut rest = x;
    for part in LN_2 {
        rest = simd.mul_add(doublings, simd.splat(-part), rest);
    }
    let mut power = simd.splat(1.0 / 720.0);
    for coefficient in TAYLOR {
        power = simd.mul_add(power, rest, simd.splat(coefficient));
    }
    simd.mul(power, simd.shift_to_exponent(biased))
}

//! How each quantised encoding unpacks. A lane is a row, so each reads like scalar code on the
//! 32-bit words of one row.

/// A loop that is always unrolled. The compiler leaves large ones rolled, and their shifts are then
/// by a register, which is slower than by a constant.
macro_rules! unrolled {
    (for $name:ident in [$($value:literal),*] $body:block) => {$({
        let $name: usize = $value;
        $body
    })*};
}

mod affine;
pub(super) mod codebooks;
mod ggml;
mod i_quants;
mod iq4;
mod k_quants;
mod mxfp4;

use titan_checkpoint::Weights;

pub use affine::Affine;
pub use ggml::{Q4, Q5, Q8};
pub use i_quants::{Coded, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs};
pub use iq4::{Iq4Nl, Iq4Xs};
pub use k_quants::{KQuant, Q2K, Q3K, Q6K};
pub use mxfp4::{BlockMxfp4, SplitMxfp4};

use super::activations::Order;
use super::prefetch;
use crate::simd::Simd;

pub trait Format: Copy {
    const ORDER: Order = Order::Natural;

    /// Gives `sink` each block of the `N` rows from `first`. Rows past the matrix hold anything.
    fn unpack<const N: usize, S: Simd<N>>(
        self,
        simd: S,
        weights: &Weights<'_>,
        first: usize,
        scratch: &mut [f32],
        sink: &mut impl Sink<N, S>,
    );
}

pub trait Sink<const N: usize, S: Simd<N>> {
    /// `index` counts blocks of 32 columns.
    fn take(&mut self, simd: S, index: usize, block: Unpacked<N, S>);
}

/// 32 columns of `N` rows, in which `weight = scale * level + bias`.
pub struct Unpacked<const N: usize, S: Simd<N>> {
    /// How many bits of each byte the unsigned levels fill.
    pub bits: u32,
    pub levels: [S::Bytes; 8],
    pub scale: S::Floats,
    pub bias: S::Floats,
    /// The scale and bias of the last 16 columns, if they have their own.
    pub second_half: Option<[S::Floats; 2]>,
}

impl<const N: usize, S: Simd<N>> Unpacked<N, S> {
    /// The same weights, with levels as [`Simd::dot`] takes them.
    #[inline(always)]
    pub fn centred(mut self, simd: S) -> Self {
        if self.bits == 8 && S::BYTE_CENTRE != 0 {
            for level in &mut self.levels {
                *level = simd.xor(*level, simd.word(0x8080_8080));
            }
            self.bias = simd.mul_add(self.scale, simd.splat(S::BYTE_CENTRE.into()), self.bias);
        }
        self
    }

    /// `weight = scale * (level - zero)`
    #[inline(always)]
    fn symmetric(simd: S, bits: u32, levels: [S::Bytes; 8], scale: S::Floats, zero: f32) -> Self {
        Self { bits, levels, scale, bias: simd.mul(scale, simd.splat(-zero)), second_half: None }
    }

    /// The same, with a scale for each 16 columns.
    #[inline(always)]
    fn symmetric_halves(
        simd: S,
        bits: u32,
        levels: [S::Bytes; 8],
        [first, second]: [S::Floats; 2],
        zero: f32,
    ) -> Self {
        let second_half = Some([second, simd.mul(second, simd.splat(-zero))]);
        Self { second_half, ..Self::symmetric(simd, bits, levels, first, zero) }
    }
}

/// `N` rows of bytes.
#[derive(Clone, Copy)]
struct Panel<'a, const N: usize> {
    bytes: &'a [u8],
    stride: usize,
    /// Where the rows that are wanted end.
    end: *const u8,
}

impl<'a, const N: usize> Panel<'a, N> {
    /// The rows from `first`, with `slack` bytes after them for a last load to run into. Where
    /// that passes the end of `stored`, they are copied to `spare`.
    #[inline(always)]
    fn new(
        stored: &'a [u8],
        stride: usize,
        first: usize,
        slack: usize,
        spare: &'a mut [f32],
    ) -> Self {
        let (rest, len) = (&stored[first * stride..], N * stride + slack);
        let end = rest.as_ptr_range().end;
        if rest.len() >= len {
            return Self { bytes: &rest[..len], stride, end };
        }
        let spare = &mut bytemuck::cast_slice_mut(spare)[..len];
        spare[..rest.len()].copy_from_slice(rest);
        spare[rest.len()..].fill(0);
        Self { bytes: spare, stride, end }
    }

    /// The four words at this offset of each row.
    #[inline(always)]
    fn words<S: Simd<N>>(self, simd: S, at: usize) -> [S::Bytes; 4] {
        simd.load_columns(&self.bytes[at..], self.stride)
    }

    #[inline(always)]
    fn eight_words<S: Simd<N>>(self, simd: S, at: usize) -> [S::Bytes; 8] {
        let ([a, b, c, d], [e, f, g, h]) = (self.words(simd, at), self.words(simd, at + 16));
        [a, b, c, d, e, f, g, h]
    }

    /// Asks for as much of what follows the panel as `len` bytes at `at` are of it.
    #[inline(always)]
    fn prefetch<S: Simd<N>>(self, simd: S, at: usize, len: usize) {
        prefetch::interleaved(simd, self.next(at), N * len, self.end);
    }

    /// The same for scales, which are too few to make several streams.
    #[inline(always)]
    fn prefetch_scales<S: Simd<N>>(self, simd: S, at: usize, len: usize) {
        prefetch::in_order(simd, self.next(at), N * len);
    }

    #[inline(always)]
    fn next(self, at: usize) -> *const u8 {
        self.bytes.as_ptr().wrapping_add(N * (self.stride + at))
    }
}

const NIBBLES: u32 = 0x0F0F_0F0F;

/// The low four bits of 16 bytes, and then the high four.
#[inline(always)]
fn nibbles<const N: usize, S: Simd<N>>(simd: S, words: [S::Bytes; 4]) -> [S::Bytes; 8] {
    let mut levels = [words[0]; 8];
    for i in 0..8 {
        levels[i] = simd.field(words[i % 4], 4 * (i / 4) as u32, NIBBLES);
    }
    levels
}

/// One of the unsigned fields of `bits` bits that fill `words`, as a float.
#[inline(always)]
fn bit_field<const N: usize, S: Simd<N>>(
    simd: S,
    words: &[S::Bytes],
    bits: usize,
    index: usize,
) -> S::Floats {
    let at = bits * index;
    simd.to_floats(simd.field(words[at / 32], (at % 32) as u32, (1 << bits) - 1))
}

/// Moves the four lowest fields of `bits` bits into a byte each.
#[inline(always)]
fn spread<const N: usize, S: Simd<N>>(simd: S, fields: S::Bytes, bits: u32) -> S::Bytes {
    let (two, one) = ((1 << (2 * bits)) - 1, ((1 << bits) - 1) * 0x0001_0001);
    let pairs =
        simd.or(simd.field(fields, 0, two), simd.shift_left(simd.field(fields, 2 * bits, two), 16));
    simd.or(simd.field(pairs, 0, one), simd.shift_left(simd.field(pairs, bits, one), 8))
}

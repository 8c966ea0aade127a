//! A quantised matmul for many tokens, which meet a [`Tile`] four at a time.
//!
//! Their sums stay in registers, and each load serves several of them. Every row and token gets
//! the very bits that [`super::quantised`] gives it.

use super::activations::Block;
use super::dequantised::Unrounded;
use super::formats::Format;
use super::operands::Matmul;
use super::prefetch::{CACHE_LINE, WINDOW};
use super::quantised::{QuantisedMatmul, add_dots};
use super::tile::{PANELS, Stored, Tile, Unpack, factors};
use crate::simd::{Isa, Kernel, Simd};

const TOKENS: usize = 4;

pub fn matmul<F: Format>(isa: Isa, whole: QuantisedMatmul<'_, F>) {
    let QuantisedMatmul { format, mut matmul, scratch } = whole;
    let (weights, is_rounded) = (&{ matmul.weights }, matmul.inputs.get(0).is_rounded());
    let (memory, scratch) = scratch.split_at_mut(Tile::floats(weights.cols));
    let tile = &mut Tile::new(weights.cols, F::ORDER, is_rounded, memory);
    while matmul.out.cols() > 0 {
        let (first, rows) = (matmul.first_row, matmul.out.cols());
        isa.run(Unpack { format, weights, first, rows, tile, scratch });
        multiply(isa, tile, matmul.take_outputs(tile.rows), is_rounded);
    }
}

#[inline(never)]
fn multiply(isa: Isa, tile: &Tile<'_>, matmul: Matmul<'_>, is_rounded: bool) {
    if !is_rounded {
        return isa.run(Unrounded { tile, matmul });
    }
    // Levels of fewer bits may be taken for levels of more.
    match (tile.bits, tile.has_halves) {
        (..=4, false) => isa.run(Multiply::<4, 1> { tile, matmul }),
        (5, false) => isa.run(Multiply::<5, 1> { tile, matmul }),
        (6, false) => isa.run(Multiply::<6, 1> { tile, matmul }),
        (7, false) => isa.run(Multiply::<7, 1> { tile, matmul }),
        (8.., false) => isa.run(Multiply::<8, 1> { tile, matmul }),
        (..=5, true) => isa.run(Multiply::<5, 2> { tile, matmul }),
        (6, true) => isa.run(Multiply::<6, 2> { tile, matmul }),
        (7, true) => isa.run(Multiply::<7, 2> { tile, matmul }),
        (8.., true) => isa.run(Multiply::<8, 2> { tile, matmul }),
    }
}

/// A block has `PARTS` scales.
struct Multiply<'a, const BITS: u32, const PARTS: usize> {
    tile: &'a Tile<'a>,
    matmul: Matmul<'a>,
}

/// The weights that will be unpacked next, which are fetched a few lines for each block.
#[derive(Clone, Copy)]
struct Ahead {
    next: *const u8,
    lines: usize,
}

impl<const BITS: u32, const PARTS: usize> Kernel for Multiply<'_, BITS, PARTS> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(mut self, simd: S) {
        let Matmul { weights, first_row, inputs, .. } = self.matmul;
        let (tokens, row_bytes) = (inputs.tokens.len(), weights.data.len() / weights.rows);
        let steps = self.tile.indices.len() * tokens.div_ceil(TOKENS);
        // A format has already asked for the panel after its own, and for part of a window more.
        let next = (first_row + (PANELS + 1) * N) * row_bytes + WINDOW;
        let ahead = &mut Ahead {
            next: weights.data.as_ptr().wrapping_add(next),
            lines: (PANELS * N * row_bytes).div_ceil(CACHE_LINE * steps),
        };
        for first in (0..tokens).step_by(TOKENS) {
            match tokens - first {
                ..=2 => self.tokens::<N, S, 2>(simd, first, ahead),
                _ => self.tokens::<N, S, TOKENS>(simd, first, ahead),
            }
        }
    }
}

impl<const BITS: u32, const PARTS: usize> Multiply<'_, BITS, PARTS> {
    /// Computes the `T` tokens from `first`. The last token stands in for any that are lacking.
    #[inline(always)]
    fn tokens<const N: usize, S: Simd<N>, const T: usize>(
        &mut self,
        simd: S,
        first: usize,
        ahead: &mut Ahead,
    ) {
        let Self { tile, matmul } = self;
        let (blocks, count) = (tile.indices.len(), T.min(matmul.out.rows() - first));
        let (mut inputs, mut panels) = ([&[][..]; T], [&[][..]; PANELS]);
        for t in 0..T {
            inputs[t] = &matmul.inputs.get(first + t.min(count - 1)).blocks(tile.order)[..blocks];
        }
        for p in 0..PANELS {
            panels[p] = tile.panel(p);
        }

        let (mut sums, Ahead { mut next, lines }) = ([[simd.splat(0.0); PANELS]; T], *ahead);
        for (at, &index) in tile.indices.iter().enumerate() {
            for _ in 0..lines {
                simd.prefetch_far(next);
                next = next.wrapping_add(CACHE_LINE);
            }
            let (mut weights, mut x) = ([&panels[0][at]; PANELS], [&inputs[0][index as usize]; T]);
            for p in 0..PANELS {
                weights[p] = &panels[p][at];
            }
            for t in 0..T {
                x[t] = &inputs[t][index as usize];
            }
            Self::add_part(simd, 0, weights, x, &mut sums);
            if PARTS == 2 {
                Self::add_part(simd, 1, weights, x, &mut sums);
            }
        }
        ahead.next = next;
        for t in 0..T {
            for p in 0..PANELS {
                if t < count && p * N < tile.rows {
                    matmul.write(first + t, p * N, &simd.lanes(sums[t][p]));
                }
            }
        }
    }

    #[inline(always)]
    fn add_part<const N: usize, S: Simd<N>, const T: usize>(
        simd: S,
        part: usize,
        weights: [&Stored<N>; PANELS],
        x: [&Block; T],
        sums: &mut [[S::Floats; PANELS]; T],
    ) {
        let (start, len) = (part * 4, 8 / PARTS);
        let (mut levels, mut inputs) = ([&[][..]; PANELS], [&[][..]; T]);
        for p in 0..PANELS {
            levels[p] = &weights[p][start..][..len];
        }
        for t in 0..T {
            inputs[t] = &x[t].levels[start..][..len];
        }
        let dots = simd.dots(BITS, levels, inputs);
        for t in 0..T {
            let input = if PARTS == 1 { x[t].whole() } else { x[t].half(part) };
            for p in 0..PANELS {
                let factors = factors(simd, weights[p], part);
                sums[t][p] = add_dots(simd, sums[t][p], dots[t][p], factors, input);
            }
        }
    }
}

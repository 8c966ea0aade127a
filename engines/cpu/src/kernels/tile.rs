//! A few panels of quantised weights, unpacked into memory once for many tokens. What then
//! multiplies them is the same code for every format.

use titan_checkpoint::Weights;

use super::activations::{BLOCK, Order};
use super::formats::{Format, Sink, Unpacked};
use crate::simd::{Kernel, MAX_LANES, Simd};

pub const PANELS: usize = 2;

/// One [`Unpacked`] block: eight vectors of levels, and then each half's scale and bias.
pub type Stored<const N: usize> = [[f32; N]; VECTORS];
const VECTORS: usize = 12;

pub struct Tile<'a> {
    /// [panels, blocks], in the order that the format gives them.
    blocks: &'a mut [f32],
    /// Which 32 columns each block of a panel has.
    pub indices: &'a mut [u32],
    pub rows: usize,
    pub order: Order,
    /// Whether levels of 8 bits are as [`Simd::dot`] takes them.
    is_centred: bool,
    pub bits: u32,
    pub has_halves: bool,
}

impl<'a> Tile<'a> {
    /// The floats of scratch that it takes, in whole vectors.
    pub fn floats(cols: usize) -> usize {
        cols / BLOCK * PANELS * VECTORS * MAX_LANES + (cols / BLOCK).next_multiple_of(MAX_LANES)
    }

    pub fn new(cols: usize, order: Order, is_centred: bool, scratch: &'a mut [f32]) -> Self {
        let (blocks, indices) = scratch.split_at_mut(cols / BLOCK * PANELS * VECTORS * MAX_LANES);
        let indices = &mut bytemuck::cast_slice_mut(indices)[..cols / BLOCK];
        Self { blocks, indices, rows: 0, order, is_centred, bits: 0, has_halves: false }
    }

    /// A panel past the tile's rows holds anything.
    #[inline(always)]
    pub fn panel<const N: usize>(&self, panel: usize) -> &[Stored<N>] {
        let len = self.indices.len();
        &self.blocks.as_chunks().0.as_chunks().0[panel * len..][..len]
    }

    #[inline(always)]
    pub fn load<const N: usize, S: Simd<N>>(&self, simd: S, block: &Stored<N>) -> Unpacked<N, S> {
        let mut levels = [simd.word(0); 8];
        for i in 0..8 {
            levels[i] = simd.as_words(simd.load(&block[i]));
        }
        let ([scale, bias], second) = (factors(simd, block, 0), factors(simd, block, 1));
        let second_half = self.has_halves.then_some(second);
        Unpacked { bits: self.bits, levels, scale, bias, second_half }
    }
}

/// The scale and the bias of one half of a block. The first half's may be those of the whole.
#[inline(always)]
pub fn factors<const N: usize, S: Simd<N>>(
    simd: S,
    block: &Stored<N>,
    half: usize,
) -> [S::Floats; 2] {
    [simd.load(&block[8 + 2 * half]), simd.load(&block[9 + 2 * half])]
}

/// Fills a tile with as many as it holds of the `rows` from `first`.
pub struct Unpack<'a, 't, F> {
    pub format: F,
    pub weights: &'a Weights<'a>,
    pub first: usize,
    pub rows: usize,
    pub tile: &'a mut Tile<'t>,
    pub scratch: &'a mut [f32],
}

impl<F: Format> Kernel for Unpack<'_, '_, F> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, simd: S) {
        let Self { format, weights, first, rows, tile, scratch } = self;
        tile.rows = rows.min(PANELS * N);
        let (all, len) = (tile.blocks.as_chunks_mut().0.as_chunks_mut().0, tile.indices.len());
        for panel in 0..tile.rows.div_ceil(N) {
            let (blocks, indices) = (&mut all[panel * len..][..len], &mut *tile.indices);
            let is_centred = tile.is_centred;
            let sink = &mut Store { blocks, indices, len: 0, is_centred, kind: (0, false) };
            format.unpack(simd, weights, first + panel * N, scratch, sink);
            (tile.bits, tile.has_halves) = sink.kind;
        }
    }
}

struct Store<'a, const N: usize> {
    blocks: &'a mut [Stored<N>],
    indices: &'a mut [u32],
    len: usize,
    is_centred: bool,
    /// The blocks' bits, and whether they have halves.
    kind: (u32, bool),
}

impl<const N: usize, S: Simd<N>> Sink<N, S> for Store<'_, N> {
    #[inline(always)]
    fn take(&mut self, simd: S, index: usize, block: Unpacked<N, S>) {
        let block = if self.is_centred { block.centred(simd) } else { block };
        let stored = &mut self.blocks[self.len];
        for i in 0..8 {
            simd.store(simd.as_f32(block.levels[i]), &mut stored[i]);
        }
        simd.store(block.scale, &mut stored[8]);
        simd.store(block.bias, &mut stored[9]);
        if let Some([scale, bias]) = block.second_half {
            simd.store(scale, &mut stored[10]);
            simd.store(bias, &mut stored[11]);
        }
        self.indices[self.len] = index as u32;
        (self.len, self.kind) = (self.len + 1, (block.bits, block.second_half.is_some()));
    }
}

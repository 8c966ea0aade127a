//! Weights stored as [cols, rows], so that each lane takes a row and nothing is added across lanes.
//!
//! A panel is a few vectors' worth of rows. When each is stored apart, a matmul reads it once, as
//! one stream, while every token's sums stay in registers.

use bytemuck::Pod;
use titan_checkpoint::Weights;

use crate::kernels::activations::Inputs;
use crate::kernels::element::Element;
use crate::kernels::operands::{Layout, Matmul};
use crate::kernels::prefetch;
use crate::simd::{Isa, Kernel, MAX_LANES, Simd};

/// Columns in a block. All tokens pass over one block of a panel while it is in the first-level
/// cache. Each block is summed apart, which also keeps the rounding of long rows small.
const DEPTH: usize = 128;
/// The last panel may be narrower than its loads, whose spare lanes are thrown away.
pub const PANEL_SLACK_BYTES: usize = 256;
/// How many panels of a whole transposed matrix are taken together, so that its short runs fill
/// cache lines.
pub const TRANSPOSED_PANELS: usize = 8;
const MAX_HEIGHT: usize = MAX_LANES * tile_shape(MAX_LANES).0;

/// The vectors and the most tokens of a tile, which fill the registers that go with these lanes.
const fn tile_shape(lanes: usize) -> (usize, usize) {
    match lanes {
        16 => (3, 8),
        8 => (3, 4),
        _ => (4, 6),
    }
}

/// The floats of scratch for this many tokens: their sums, and a copy of one block.
pub fn scratch(tokens: usize, transposed: bool) -> usize {
    (tokens * if transposed { TRANSPOSED_PANELS } else { 1 } + DEPTH) * MAX_HEIGHT
}

/// The rows in each panel but the last.
pub fn panel_height(isa: Isa) -> usize {
    struct Height<'a>(&'a mut usize);
    impl Kernel for Height<'_> {
        fn run<const N: usize, S: Simd<N>>(self, _simd: S) {
            *self.0 = N * tile_shape(N).0;
        }
    }
    let mut height = 0;
    isa.run(Height(&mut height));
    height
}

/// Rearranges one panel from [rows, cols] to [cols, rows]. `scratch` has room for a copy of it.
pub fn pack_panel(panel: &mut [u8], cols: usize, value_bytes: usize, scratch: &mut [f32]) {
    let band = &mut bytemuck::cast_slice_mut(scratch)[..panel.len()];
    band.copy_from_slice(panel);
    if value_bytes == 4 {
        transpose::<4>(band, cols, panel)
    } else {
        transpose::<2>(band, cols, panel)
    }
}

/// Where a row of packed weights starts, and the distance between its values.
pub fn panel_row(isa: Isa, weights: &Weights<'_>, row: usize) -> (usize, usize) {
    let first = row - row % panel_height(isa);
    (first * weights.cols + row - first, panel_height(isa).min(weights.rows - first))
}

fn transpose<const B: usize>(band: &[u8], cols: usize, panel: &mut [u8]) {
    /// Columns at once, so that what is written stays in the cache.
    const RUN: usize = 64;
    let (band, panel) = (band.as_chunks::<B>().0, panel.as_chunks_mut::<B>().0);
    let rows = band.len() / cols;
    for (first, run) in (0..).step_by(RUN).zip(panel.chunks_mut(RUN * rows)) {
        for (row, values) in band.chunks(cols).enumerate() {
            run.chunks_exact_mut(rows).zip(&values[first..]).for_each(|(to, from)| to[row] = *from);
        }
    }
}

pub struct ColumnMajor<'a, E: Element> {
    pub data: &'a [E::Raw],
    pub matmul: Matmul<'a>,
    pub scratch: &'a mut [f32],
}

impl<E: Element> Kernel for ColumnMajor<'_, E> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, simd: S) {
        let Self { data, matmul: Matmul { weights, layout, first_row, inputs, out, .. }, scratch } =
            self;
        let (tokens, height) = (out.rows(), N * const { tile_shape(N).0 });
        let together = if layout == Layout::Panels { 1 } else { TRANSPOSED_PANELS };
        let (sums, spare) = scratch.split_at_mut(together * tokens * height);
        for (start, mut out) in out.column_bands(together * height) {
            sums.fill(0.0);
            let first_rows =
                (first_row + start..).step_by(height).take(out.cols().div_ceil(height));
            for column in (0..weights.cols).step_by(DEPTH) {
                let depth = DEPTH.min(weights.cols - column);
                for (row, sums) in first_rows.clone().zip(sums.chunks_mut(tokens * height)) {
                    let (at, stride) = match layout {
                        Layout::Panels => {
                            let stride = height.min(weights.rows - row);
                            (row * weights.cols + column * stride, stride)
                        }
                        Layout::Stored => (column * weights.rows + row, weights.rows),
                    };
                    let (values, stride) = loadable(&data[at..], stride, [depth, height], spare);
                    Block::<E> { values, stride, column, depth }.add::<N, S>(simd, inputs, sums);
                }
            }
            for token in 0..tokens {
                for (out, sums) in
                    out.row(token).chunks_mut(height).zip(sums.chunks(tokens * height))
                {
                    out.copy_from_slice(&sums[token * height..][..out.len()]);
                }
            }
        }
    }
}

/// A block and its stride. It is copied to `spare` if its loads would pass the end of `values`.
#[inline(always)]
fn loadable<'a, Raw: Pod>(
    values: &'a [Raw],
    stride: usize,
    [depth, height]: [usize; 2],
    spare: &'a mut [f32],
) -> (&'a [Raw], usize) {
    if values.len() >= (depth - 1) * stride + height {
        return (values, stride);
    }
    let spare = &mut bytemuck::cast_slice_mut::<f32, Raw>(spare)[..depth * height];
    for (column, copy) in spare.chunks_mut(height).enumerate() {
        let len = height.min(values.len() - column * stride);
        copy[..len].copy_from_slice(&values[column * stride..][..len]);
    }
    (spare, height)
}

/// Up to [`DEPTH`] columns of one panel.
struct Block<'a, E: Element> {
    values: &'a [E::Raw],
    /// From one column to the next.
    stride: usize,
    column: usize,
    depth: usize,
}

impl<E: Element> Block<'_, E> {
    /// Adds its part to every token's `sums`.
    #[inline(always)]
    fn add<const N: usize, S: Simd<N>>(&self, simd: S, inputs: Inputs<'_>, sums: &mut [f32]) {
        let ((vectors, most), tokens) = (const { tile_shape(N) }, inputs.tokens.len());
        let tiles = tokens.div_ceil(most);
        // Each tile fetches its share of the next block, so memory and arithmetic overlap.
        let pace = (self.stride * size_of::<E::Raw>()).div_ceil(tiles);
        let mut ahead = self.values.as_ptr().wrapping_add(self.depth * self.stride).cast::<u8>();
        let mut first = 0;
        for left in (1..=tiles).rev() {
            let count = (tokens - first).div_ceil(left);
            let sums = &mut sums[first * vectors * N..];
            let tile = Tile { block: self, ahead, pace, inputs, first, sums };
            match count {
                8 if most >= 8 => tile.add::<N, S, 8>(simd),
                7 if most >= 7 => tile.add::<N, S, 7>(simd),
                6 if most >= 6 => tile.add::<N, S, 6>(simd),
                5 if most >= 5 => tile.add::<N, S, 5>(simd),
                4 => tile.add::<N, S, 4>(simd),
                3 => tile.add::<N, S, 3>(simd),
                2 => tile.add::<N, S, 2>(simd),
                _ => tile.add::<N, S, 1>(simd),
            }
            (first, ahead) = (first + count, ahead.wrapping_add(self.depth * pace));
        }
    }
}

/// A block, and a few tokens from `first` on.
struct Tile<'a, E: Element> {
    block: &'a Block<'a, E>,
    /// What to fetch for later: from here on, `pace` more bytes at each column.
    ahead: *const u8,
    pace: usize,
    inputs: Inputs<'a>,
    first: usize,
    sums: &'a mut [f32], // [tokens, vectors * lanes]
}

impl<E: Element> Tile<'_, E> {
    #[inline(always)]
    fn add<const N: usize, S: Simd<N>, const T: usize>(self, simd: S) {
        const MOST_VECTORS: usize = 4;
        let (vectors, &Block { values, stride, column, depth }) =
            (const { tile_shape(N).0 }, self.block);
        let mut inputs: [&[f32]; T] = [&[]; T];
        for t in 0..T {
            let all = self.inputs.get(self.first + t).values::<N>().as_flattened();
            inputs[t] = &all[column..][..depth];
        }
        let mut sums = [[simd.splat(0.0); MOST_VECTORS]; T];
        let mut weights = [simd.splat(0.0); MOST_VECTORS];
        // A whole panel's columns lie end to end, and a lone tile has to fetch them all.
        let bytes = vectors * N * size_of::<E::Raw>();
        let is_one_stream = T == 1 && self.pace == bytes;
        for column in 0..depth {
            let ahead = self.ahead.wrapping_add(column * self.pace);
            if !is_one_stream {
                prefetch::in_order(simd, ahead, bytes);
            } else if column % 2 == 0 {
                prefetch::interleaved(simd, ahead, 2 * bytes, values.as_ptr_range().end.cast());
            }
            let stored = values[column * stride..][..vectors * N].as_chunks().0;
            for v in 0..vectors {
                weights[v] = E::load(simd, &stored[v]);
            }
            for t in 0..T {
                let input = simd.splat(inputs[t][column]);
                for v in 0..vectors {
                    sums[t][v] = simd.mul_add(weights[v], input, sums[t][v]);
                }
            }
        }
        let totals = &mut self.sums.as_chunks_mut::<N>().0[..T * vectors];
        for t in 0..T {
            for v in 0..vectors {
                let total = &mut totals[t * vectors + v];
                simd.store(simd.add(simd.load(total), sums[t][v]), total);
            }
        }
    }
}

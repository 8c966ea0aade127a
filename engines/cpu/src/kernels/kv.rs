//! One KV head's past, in blocks that are added as the sequence grows.

use std::ops::Range;
use std::sync::Arc;

use titan_ops::Attention;

use super::element::padded;
use crate::aligned::Aligned;
use crate::simd::{Isa, Kernel, Simd};

/// Positions in a block.
pub const BLOCK: usize = titan_ops::KV_BLOCK;

/// A block holds keys as [head size, BLOCK], so that one vector scores many positions with no sum
/// across lanes, and then values as [BLOCK, value stride].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KvFormat {
    pub head_size: usize,
    /// Store f16 rather than f32.
    pub half: bool,
    /// How many of the latest positions a query sees; none for all.
    pub window: Option<usize>,
    /// If a value is the start of its key, its size. A block then holds only whole keys, laid out
    /// as values are.
    pub latent: Option<usize>,
}

impl KvFormat {
    pub fn new(layer: &Attention, half: bool) -> Self {
        let latent = layer.latent.map(|latent| latent.rank);
        Self { head_size: layer.head_size, half, window: layer.window, latent }
    }

    /// One head's memory for a sequence of `len` positions that grows by up to `step` at a time.
    pub fn bytes(self, len: usize, step: usize) -> usize {
        // The allocator's headers and alignment, and the list of blocks.
        const BOOKKEEPING: usize = 192;
        let ring = self.window.map_or(usize::MAX, |window| (window - 1 + step).div_ceil(BLOCK) + 1);
        len.div_ceil(BLOCK).min(ring) * (self.block_bytes() + BOOKKEEPING)
    }

    /// The positions that a query at this one sees.
    #[inline(always)]
    pub(super) fn visible(self, position: usize) -> Range<usize> {
        (position + 1).saturating_sub(self.window.unwrap_or(usize::MAX))..position + 1
    }

    pub(super) fn value_stride(self) -> usize {
        self.head_size.next_multiple_of(BLOCK)
    }

    pub(super) fn value_size(self) -> usize {
        self.latent.unwrap_or(self.head_size)
    }

    /// Where a block's values start.
    pub(super) fn key_cells(self) -> usize {
        if self.latent.is_some() { 0 } else { BLOCK * self.head_size }
    }

    fn block_bytes(self) -> usize {
        (self.key_cells() + BLOCK * self.value_stride()) * if self.half { 2 } else { 4 }
    }

    /// The blocks that a sequence of this length needs in order to go on.
    fn live_blocks(self, len: usize) -> Range<usize> {
        self.visible(len).start / BLOCK..len.div_ceil(BLOCK)
    }
}

/// A clone shares each block until one of the two writes to it.
#[derive(Clone)]
pub struct HeadCache {
    pub format: KvFormat,
    /// How many blocks the window has left behind.
    pub(super) first_block: usize,
    pub(super) blocks: Vec<Arc<Aligned>>,
}

impl HeadCache {
    pub fn new(format: KvFormat) -> Self {
        Self { format, first_block: 0, blocks: Vec::new() }
    }

    /// Makes room for the next positions, in blocks that their window has left if there are any.
    pub fn reserve(&mut self, positions: Range<usize>) {
        let first_block = self.format.live_blocks(positions.start).start;
        self.blocks.rotate_left(first_block - self.first_block);
        self.first_block = first_block;
        let needed = positions.end.div_ceil(BLOCK) - first_block;
        // With one spare, a window slides without allocating.
        self.blocks.truncate(needed + 1);
        while self.blocks.len() < needed {
            self.blocks.push(Arc::new(Aligned::new::<u8>(self.format.block_bytes())));
        }
        // Copied here and not on the workers, whose allocators would each keep memory of their own.
        for block in &mut self.blocks[positions.start / BLOCK - first_block..needed] {
            if Arc::strong_count(block) > 1 {
                Arc::make_mut(block);
            }
        }
    }

    /// Stores a key and a value at a reserved position. A latent's whole key goes as its value,
    /// with no key.
    pub fn write(&mut self, isa: Isa, position: usize, key: &[f32], value: &[f32]) {
        let block = Arc::make_mut(&mut self.blocks[position / BLOCK - self.first_block]);
        isa.run(Write { format: self.format, block, at: position % BLOCK, key, value });
    }

    /// Frees the blocks that a window needs only to go on from before this length.
    pub fn forget_before(&mut self, len: usize) {
        let first_block = self.format.live_blocks(len).start;
        self.blocks.drain(..first_block - self.first_block);
        self.first_block = first_block;
    }

    pub fn can_truncate(&self, len: usize) -> bool {
        self.format.live_blocks(len).start >= self.first_block
    }

    /// Frees the blocks that this many positions do not reach.
    pub fn truncate(&mut self, len: usize) {
        self.blocks.truncate(len.div_ceil(BLOCK) - self.first_block);
        self.blocks.shrink_to_fit();
    }

    /// Shares the blocks of these positions. There is no window.
    pub fn slice(&self, positions: Range<usize>) -> Self {
        let blocks = self.blocks[positions.start / BLOCK..positions.end.div_ceil(BLOCK)].to_vec();
        Self { blocks, ..Self::new(self.format) }
    }

    pub fn append(&mut self, slice: &mut Self) {
        self.blocks.append(&mut slice.blocks);
    }

    /// The bytes of the blocks that [`Self::restore`] needs for a sequence of this length.
    pub fn blocks_for(&self, len: usize) -> impl Iterator<Item = &[u8]> {
        self.format.live_blocks(len).map(|block| self.blocks[block - self.first_block].get())
    }

    pub fn saved_bytes(&self, len: usize) -> usize {
        self.format.live_blocks(len).len() * self.format.block_bytes()
    }

    pub fn restore(&mut self, len: usize, saved: &[u8]) {
        let block = |bytes: &[u8]| {
            let mut block = Aligned::new::<u8>(bytes.len());
            block.get_mut().copy_from_slice(bytes);
            Arc::new(block)
        };
        self.first_block = self.format.live_blocks(len).start;
        self.blocks = saved.chunks(self.format.block_bytes()).map(block).collect();
    }
}

struct Write<'a> {
    format: KvFormat,
    block: &'a mut Aligned,
    at: usize,
    key: &'a [f32],
    value: &'a [f32],
}

impl Kernel for Write<'_> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, simd: S) {
        let Self { format, block, at, key, value } = self;
        let value_start = format.key_cells() + at * format.value_stride();

        if format.half {
            let cells = block.get_mut::<[u8; 2]>();
            for (chunk, key) in key.chunks(N).enumerate() {
                let narrow_key = narrow(simd, key);
                for i in 0..key.len() {
                    cells[(chunk * N + i) * BLOCK + at] = narrow_key[i];
                }
            }
            for (chunk, value) in value.chunks(N).enumerate() {
                cells[value_start + chunk * N..][..N].copy_from_slice(&narrow(simd, value));
            }
        } else {
            let cells = block.get_mut::<f32>();
            for (i, &key) in key.iter().enumerate() {
                cells[i * BLOCK + at] = key;
            }
            cells[value_start..][..value.len()].copy_from_slice(value);
        }
    }
}

/// Saturates, since an infinite value would reach even the queries that give it no weight.
#[inline(always)]
fn narrow<const N: usize, S: Simd<N>>(simd: S, values: &[f32]) -> [[u8; 2]; N] {
    const LARGEST: f32 = half::f16::MAX.to_f32_const();
    let wide = match values.first_chunk() {
        Some(whole) => simd.load(whole),
        None => simd.load(&padded(values)),
    };
    let mut narrow = [[0; 2]; N];
    simd.store_f16(
        simd.min(simd.splat(LARGEST), simd.max(simd.splat(-LARGEST), wide)),
        &mut narrow,
    );
    narrow
}

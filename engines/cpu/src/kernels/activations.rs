//! One token's input to a matmul: as floats, and rounded to bytes for quantised weights.

use titan_checkpoint::quantise::round_block;

use crate::aligned::Aligned;
use crate::simd::{Isa, Kernel, MAX_LANES, Simd, Words};

/// Values that share a scale.
pub const BLOCK: usize = 32;

/// Values as multiples, from -127 to 127, of a scale.
#[derive(Clone, Copy, Default)]
pub struct Block {
    pub levels: Words<8>,
    pub scale: f32,
    /// Of the values as rounded, for the weights' bias to multiply.
    pub sum: f32,
    /// Of the first sixteen alone.
    pub half_sum: f32,
}

impl Block {
    /// Its scale and its sum.
    #[inline(always)]
    pub fn whole(&self) -> [f32; 2] {
        [self.scale, self.sum]
    }

    /// The same for its first or its second half.
    #[inline(always)]
    pub fn half(&self, half: usize) -> [f32; 2] {
        [self.scale, if half == 0 { self.half_sum } else { self.sum - self.half_sum }]
    }
}

/// How a block's levels are arranged, to meet the weights as they are unpacked.
#[derive(Clone, Copy)]
pub enum Order {
    Natural,
    EvenThenOdd,
}

#[derive(Clone, Default)]
pub struct Activations {
    values: Aligned,
    /// By [`Order`]; empty if the values are not rounded.
    blocks: [Vec<Block>; 2],
}

impl Activations {
    pub fn bytes(len: usize, rounded: bool) -> usize {
        const BOOKKEEPING: usize = 256;
        let blocks = if rounded { 2 * size_of::<Block>() } else { 0 };
        len.div_ceil(BLOCK) * (4 * BLOCK + blocks) + BOOKKEEPING
    }

    /// Allocates what [`Self::fill`] would.
    pub fn reserve(&mut self, len: usize, rounded: bool) {
        self.values.grow::<f32>(len);
        let count = if rounded { len / BLOCK } else { 0 };
        self.blocks.iter_mut().for_each(|it| it.reserve_exact(count.saturating_sub(it.len())));
    }

    /// Lets `write` set `len` values, then rounds them if asked to.
    pub fn fill(&mut self, isa: Isa, len: usize, rounded: bool, write: impl FnOnce(&mut [f32])) {
        self.values.grow::<f32>(len);
        let values = &mut self.values.get_mut()[..len.next_multiple_of(MAX_LANES)];
        write(&mut values[..len]);
        values[len..].fill(0.0);
        let count = if rounded { len / BLOCK } else { 0 };
        self.blocks.iter_mut().for_each(|blocks| blocks.resize(count, Block::default()));
        isa.run(Round(self));
    }

    pub(super) fn is_rounded(&self) -> bool {
        !self.blocks[0].is_empty()
    }

    /// Padded with zeros to a whole vector.
    #[inline(always)]
    pub(super) fn values<const N: usize>(&self) -> &[[f32; N]] {
        self.values.get().as_chunks().0
    }

    #[inline(always)]
    pub(super) fn blocks(&self, order: Order) -> &[Block] {
        &self.blocks[order as usize]
    }
}

/// Some tokens' activations, gathered by index.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub all: &'a [Activations],
    pub tokens: &'a [usize],
}

impl<'a> Inputs<'a> {
    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> &'a Activations {
        &self.all[self.tokens[index]]
    }
}

struct Round<'a>(&'a mut Activations);

impl Kernel for Round<'_> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(self, _simd: S) {
        let Activations { values, blocks: [natural, even_then_odd], .. } = self.0;
        let values = values.get::<f32>().as_chunks().0;
        for ((values, natural), even_then_odd) in values.iter().zip(natural).zip(even_then_odd) {
            *natural = round(values);
            let pairs: [u16; 16] = bytemuck::cast(natural.levels);
            let mut sorted = [[0; 16]; 2];
            for i in 0..16 {
                sorted[0][i] = pairs[i] as u8;
                sorted[1][i] = (pairs[i] >> 8) as u8;
            }
            *even_then_odd = Block { levels: bytemuck::cast(sorted), ..*natural };
        }
    }
}

#[inline(always)]
fn round(values: &[f32; BLOCK]) -> Block {
    let (wide, largest) = round_block(values);
    let (mut levels, mut sum, mut half_sum) = ([0u8; BLOCK], 0i32, 0i32);
    for i in 0..BLOCK {
        levels[i] = wide[i] as u8;
        sum = sum.wrapping_add(wide[i]);
        half_sum = half_sum.wrapping_add(if i < BLOCK / 2 { wide[i] } else { 0 });
    }
    let scale = largest * (1.0 / 127.0);
    Block {
        levels: bytemuck::cast(levels),
        scale,
        sum: scale * sum as f32,
        half_sum: scale * half_sum as f32,
    }
}

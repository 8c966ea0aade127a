//! Seeded weights of any size, for measuring speed.

use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Float;
use crate::quantise::narrow;

/// Each row is copied from one of this many places in a pool of draws, which makes billions of
/// weights as fast as memory takes them. Being prime, it gives each row its own.
const PLACES: usize = 131_071;
const PLACE_STEP: usize = 81_001;

/// A matrix whose values are drawn evenly from a range. A read is whole rows, or part of one.
#[derive(Clone, Debug)]
pub struct RandomWeights {
    /// The seed.
    pub name: String,
    pub values: Range<f32>,
    pub float: Float,
    pub rows: usize,
    pub cols: usize,
}

impl RandomWeights {
    /// The pool that its rows are copied from.
    pub(super) fn draw(&self) -> Vec<u8> {
        let mix = |seed: u64, byte| seed.wrapping_mul(257).wrapping_add(u64::from(byte));
        let mut generator = ChaCha8Rng::seed_from_u64(self.name.bytes().fold(0, mix));
        let count = PLACES.min((self.rows - 1) * PLACE_STEP) + self.cols;
        let draws = (0..count).map(|_| generator.random_range(self.values.clone()));
        let mut pool = vec![0; count * self.float.bytes()];
        narrow(&draws.collect::<Vec<_>>(), self.float, &mut pool);
        pool
    }

    pub(super) fn copy(&self, pool: &[u8], offset: usize, out: &mut [u8]) {
        let row_bytes = self.cols * self.float.bytes();
        for (row, out) in (offset / row_bytes..).zip(out.chunks_mut(row_bytes)) {
            let place = row * PLACE_STEP % PLACES;
            out.copy_from_slice(
                &pool[place * self.float.bytes() + offset % row_bytes..][..out.len()],
            );
        }
    }
}

//! What each instruction set provides.

/// The most lanes of any instruction set.
pub const MAX_LANES: usize = 16;

/// Four bytes for each lane, at any alignment.
pub type Words<const N: usize> = [[u8; 4]; N];

/// Vectors of `N` 32-bit lanes.
pub trait Simd<const N: usize>: Copy {
    type Floats: Copy;
    type Bytes: Copy;

    /// How many tokens a tile of four vectors each can keep in registers.
    const TOKENS: usize;
    /// What [`Self::dot`] needs taken from 8-bit levels: 128 where it multiplies signed bytes.
    const BYTE_CENTRE: u8;

    fn splat(self, value: f32) -> Self::Floats;
    fn load_f32(self, from: &Words<N>) -> Self::Floats;
    fn load_f16(self, from: &[[u8; 2]; N]) -> Self::Floats;
    fn load_bf16(self, from: &[[u8; 2]; N]) -> Self::Floats;
    fn store(self, value: Self::Floats, to: &mut [f32; N]);
    fn store_f16(self, value: Self::Floats, to: &mut [[u8; 2]; N]);

    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Not a number if `b` is not.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Not a number if `b` is not.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// Moves each lane's low bits into its exponent.
    fn shift_to_exponent(self, value: Self::Floats) -> Self::Floats;
    /// The sum of each vector's lanes, added in the same order for all four.
    fn sums(self, vectors: [Self::Floats; 4]) -> [f32; 4];

    /// Takes 16 bytes from the start of each of `N` rows. Lane i of vector j is row i's j-th word.
    fn load_columns(self, rows: &[u8], stride: usize) -> [Self::Bytes; 4];
    fn as_f32(self, words: Self::Bytes) -> Self::Floats;
    fn as_words(self, floats: Self::Floats) -> Self::Bytes;
    /// The first and the second half of each lane.
    fn as_f16_pairs(self, words: Self::Bytes) -> [Self::Floats; 2];
    fn as_bf16_pairs(self, words: Self::Bytes) -> [Self::Floats; 2];
    /// Each lane as a signed integer.
    fn to_floats(self, words: Self::Bytes) -> Self::Floats;
    /// The same word in every lane.
    fn word(self, word: u32) -> Self::Bytes;
    fn and(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    fn or(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    fn xor(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    /// The low 32 bits of each lane's product.
    fn multiply(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    /// Shifts each lane by less than 32 bits.
    fn shift_left(self, words: Self::Bytes, bits: u32) -> Self::Bytes;
    fn shift_right(self, words: Self::Bytes, bits: u32) -> Self::Bytes;
    /// Replaces each byte, which is under 16, with that entry of the table.
    fn look_up(self, table: &[u8; 16], indices: Self::Bytes) -> Self::Bytes;
    /// Replaces each lane with that entry of the table, whose length is a power of two. The higher
    /// bits of an index are ignored.
    fn gather(self, table: &[u32], indices: Self::Bytes) -> Self::Bytes;
    /// In each lane, the exact dot product of its levels with the same 16 or 32 signed bytes.
    /// Levels have `bits` bits, from 2 to 7; or 8, less [`Self::BYTE_CENTRE`].
    fn dot(self, bits: u32, levels: &[Self::Bytes], inputs: &[[u8; 4]]) -> Self::Floats;

    /// Hints that this address, which need not be valid, will soon be read.
    fn prefetch(self, address: *const u8);
    /// The same for a read that is further off, so that the first-level cache is left alone.
    fn prefetch_far(self, address: *const u8);

    /// [`Self::dot`] of each of `P` runs of levels, stored as floats, with each of `T` inputs.
    #[inline(always)]
    fn dots<const P: usize, const T: usize>(
        self,
        bits: u32,
        levels: [&[[f32; N]]; P],
        inputs: [&[[u8; 4]]; T],
    ) -> [[Self::Floats; P]; T] {
        let mut dots = [[self.splat(0.0); P]; T];
        for p in 0..P {
            let (mut words, len) = ([self.word(0); 8], levels[p].len());
            for i in 0..len {
                words[i] = self.as_words(self.load(&levels[p][i]));
            }
            for t in 0..T {
                dots[t][p] = self.dot(bits, &words[..len], inputs[t]);
            }
        }
        dots
    }

    #[inline(always)]
    fn load(self, from: &[f32; N]) -> Self::Floats {
        self.load_f32(&bytemuck::cast_slice::<f32, [u8; 4]>(from).as_chunks().0[0])
    }

    /// The bits of `mask` in each lane, after a shift to the right.
    #[inline(always)]
    fn field(self, words: Self::Bytes, shift: u32, mask: u32) -> Self::Bytes {
        self.and(self.shift_right(words, shift), self.word(mask))
    }

    #[inline(always)]
    fn lanes(self, value: Self::Floats) -> [f32; N] {
        let mut lanes = [0.0; N];
        self.store(value, &mut lanes);
        lanes
    }

    #[inline(always)]
    fn sum(self, value: Self::Floats) -> f32 {
        self.sums([value; 4])[0]
    }
}

/// The start of `N` rows, having checked that each has 16 bytes.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
pub fn checked_rows<const N: usize>(rows: &[u8], stride: usize) -> *const u8 {
    assert!(stride <= u32::MAX as usize && (N - 1) * stride + 16 <= rows.len());
    rows.as_ptr()
}

/// The bits of an index that keep it within the table.
#[inline(always)]
pub fn index_mask(table: &[u32]) -> u32 {
    assert!(table.len().is_power_of_two() && table.len() <= 1 << 16);
    table.len() as u32 - 1
}

/// Code that is compiled once for each instruction set. Mark `run` and all that it calls
/// `#[inline(always)]`, or they are compiled without the instructions.
pub trait Kernel {
    fn run<const N: usize, S: Simd<N>>(self, simd: S);
}

//! Plain Rust: the definition of each operation, and the fallback on any CPU.

use std::array::from_fn;

use half::{bf16, f16};

use super::vector::{Kernel, Simd, Words, index_mask};

#[derive(Clone, Copy)]
pub struct Scalar;

impl Scalar {
    #[inline(never)]
    pub fn run(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

type Floats = [f32; 4];

fn zip(a: Words<4>, b: Words<4>, f: impl Fn(u32, u32) -> u32) -> Words<4> {
    from_fn(|i| f(u32::from_le_bytes(a[i]), u32::from_le_bytes(b[i])).to_le_bytes())
}

impl Simd<4> for Scalar {
    type Floats = Floats;
    type Bytes = Words<4>;

    const TOKENS: usize = 1;
    const BYTE_CENTRE: u8 = 0;

    fn splat(self, value: f32) -> Floats {
        [value; 4]
    }

    fn load_f32(self, from: &Words<4>) -> Floats {
        from.map(f32::from_le_bytes)
    }

    fn load_f16(self, from: &[[u8; 2]; 4]) -> Floats {
        from.map(|bytes| f16::from_le_bytes(bytes).to_f32())
    }

    fn load_bf16(self, from: &[[u8; 2]; 4]) -> Floats {
        from.map(|bytes| bf16::from_le_bytes(bytes).to_f32())
    }

    fn store(self, value: Floats, to: &mut Floats) {
        *to = value;
    }

    fn store_f16(self, value: Floats, to: &mut [[u8; 2]; 4]) {
        *to = value.map(|lane| f16::from_f32(lane).to_le_bytes());
    }

    fn add(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] + b[i])
    }

    fn mul(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] * b[i])
    }

    fn div(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] / b[i])
    }

    fn max(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] })
    }

    fn min(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| if a[i] < b[i] { a[i] } else { b[i] })
    }

    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        from_fn(|i| a[i] * b[i] + c[i])
    }

    fn shift_to_exponent(self, value: Floats) -> Floats {
        value.map(|lane| f32::from_bits(lane.to_bits() << 23))
    }

    fn sums(self, vectors: [Floats; 4]) -> Floats {
        vectors.map(|[a, b, c, d]| (a + b) + (c + d))
    }

    fn load_columns(self, rows: &[u8], stride: usize) -> [Words<4>; 4] {
        from_fn(|word| from_fn(|row| rows[row * stride..].as_chunks().0[word]))
    }

    fn as_words(self, floats: Floats) -> Words<4> {
        floats.map(f32::to_le_bytes)
    }

    fn as_f32(self, words: Words<4>) -> Floats {
        self.load_f32(&words)
    }

    fn as_f16_pairs(self, words: Words<4>) -> [Floats; 2] {
        [0, 2].map(|at| self.load_f16(&words.map(|word| [word[at], word[at + 1]])))
    }

    fn as_bf16_pairs(self, words: Words<4>) -> [Floats; 2] {
        [0, 2].map(|at| self.load_bf16(&words.map(|word| [word[at], word[at + 1]])))
    }

    fn to_floats(self, words: Words<4>) -> Floats {
        words.map(|word| i32::from_le_bytes(word) as f32)
    }

    fn word(self, word: u32) -> Words<4> {
        [word.to_le_bytes(); 4]
    }

    fn and(self, a: Words<4>, b: Words<4>) -> Words<4> {
        zip(a, b, |a, b| a & b)
    }

    fn or(self, a: Words<4>, b: Words<4>) -> Words<4> {
        zip(a, b, |a, b| a | b)
    }

    fn xor(self, a: Words<4>, b: Words<4>) -> Words<4> {
        zip(a, b, |a, b| a ^ b)
    }

    fn multiply(self, a: Words<4>, b: Words<4>) -> Words<4> {
        zip(a, b, u32::wrapping_mul)
    }

    fn shift_left(self, words: Words<4>, bits: u32) -> Words<4> {
        zip(words, self.word(bits), |word, bits| word << bits)
    }

    fn shift_right(self, words: Words<4>, bits: u32) -> Words<4> {
        zip(words, self.word(bits), |word, bits| word >> bits)
    }

    fn look_up(self, table: &[u8; 16], indices: Words<4>) -> Words<4> {
        indices.map(|word| word.map(|index| table[usize::from(index)]))
    }

    fn gather(self, table: &[u32], indices: Words<4>) -> Words<4> {
        zip(indices, self.word(index_mask(table)), |index, mask| table[(index & mask) as usize])
    }

    fn dot(self, _bits: u32, levels: &[Words<4>], inputs: &[[u8; 4]]) -> Floats {
        from_fn(|lane| {
            let pairs = levels.iter().zip(inputs).flat_map(|(w, x)| w[lane].iter().zip(x));
            pairs.map(|(&w, &x)| i32::from(w) * i32::from(x as i8)).sum::<i32>() as f32
        })
    }

    fn prefetch(self, _address: *const u8) {}

    fn prefetch_far(self, _address: *const u8) {}
}

use std::arch::asm;
use std::arch::x86_64::*;

use super::vector::{Kernel, Simd, Words, checked_rows, index_mask};

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c"))
        .then_some(Self(()))
    }

    pub fn run(self, kernel: impl Kernel) {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn run(simd: Avx2, kernel: impl Kernel) {
            kernel.run(simd);
        }
        // SAFETY: `detect` found these features.
        unsafe { run(self, kernel) }
    }
}

/// A gather made of eight loads. The instruction is no faster on Zen 3, and is known to be slow on
/// older AMD CPUs and on Intel's that are patched against Downfall. Written in Rust, the loads pass
/// each entry through the stack, and take far longer.
///
/// # Safety
/// Each index must be within the table.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn load_entries(table: &[u32], indices: &__m256i) -> __m256i {
    /// Loads the indices of two lanes at once, and then their entries.
    macro_rules! pair {
        ($lane:literal) => {
            concat!(
                concat!("mov {odd}, [{indices} + 4 * ", $lane, "]\n"),
                "mov {even:e}, {odd:e}\n",
                "shr {odd}, 32\n",
                "vpbroadcastd {entry}, dword ptr [{table} + 4 * {even}]\n",
                concat!("vpblendd {entries}, {entries}, {entry}, 1 << ", $lane, "\n"),
                "vpbroadcastd {entry}, dword ptr [{table} + 4 * {odd}]\n",
                concat!("vpblendd {entries}, {entries}, {entry}, 2 << ", $lane),
            )
        };
    }
    let entries;
    // SAFETY: this reads only the indices and the entries that they name.
    unsafe {
        asm!(
            "mov {odd}, [{indices}]",
            "mov {even:e}, {odd:e}",
            "shr {odd}, 32",
            "vpbroadcastd {entries}, dword ptr [{table} + 4 * {even}]",
            "vpbroadcastd {entry}, dword ptr [{table} + 4 * {odd}]",
            "vpblendd {entries}, {entries}, {entry}, 2",
            pair!(2), pair!(4), pair!(6),
            table = in(reg) table.as_ptr(), indices = in(reg) indices,
            even = out(reg) _, odd = out(reg) _,
            entry = out(ymm_reg) _, entries = out(ymm_reg) entries,
            options(pure, readonly, nostack),
        );
    }
    entries
}

/// Adds each pair of products to 16 bits of `pairs`. Written in Rust, the sums of a tile are
/// regrouped until they no longer fit in the registers.
#[inline]
#[target_feature(enable = "avx2")]
fn add_products(mut pairs: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
    // SAFETY: the instructions are enabled, and touch only these registers.
    unsafe {
        asm!(
            "vpmaddubsw {products}, {unsigned}, {signed}",
            "vpaddw {pairs}, {pairs}, {products}",
            unsigned = in(ymm_reg) unsigned, signed = in(ymm_reg) signed,
            pairs = inout(ymm_reg) pairs, products = out(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    pairs
}

impl Simd<8> for Avx2 {
    type Floats = __m256;
    type Bytes = __m256i;

    const TOKENS: usize = 2;
    // Two products of unsigned bytes would overflow the 16 bits that `maddubs` sums them in.
    const BYTE_CENTRE: u8 = 128;

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load_f32(from: &Words<8>) -> __m256 { _mm256_castsi256_ps(_mm256_loadu_si256(from.as_ptr().cast())) }
        fn load_f16(from: &[[u8; 2]; 8]) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().cast())) }
        fn load_bf16(from: &[[u8; 2]; 8]) -> __m256 {
            let wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.as_ptr().cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(wide))
        }
        fn store(value: __m256, to: &mut [f32; 8]) { _mm256_storeu_ps(to.as_mut_ptr(), value) }
        fn store_f16(value: __m256, to: &mut [[u8; 2]; 8]) {
            _mm_storeu_si128(to.as_mut_ptr().cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value))
        }

        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn shift_to_exponent(value: __m256) -> __m256 {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(value)))
        }
        fn sums(vectors: [__m256; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let all = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xEE>(ab, cd));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
        }

        fn load_columns(rows: &[u8], stride: usize) -> [__m256i; 4] {
            let first = checked_rows::<8>(rows, stride);
            let mut v = [_mm256_setzero_si256(); 4];
            for (row, v) in v.iter_mut().enumerate() {
                let low = first.add(row * stride);
                *v = _mm256_loadu2_m128i(low.add(4 * stride).cast(), low.cast());
            }
            let (a, b) = (_mm256_unpacklo_epi32(v[0], v[1]), _mm256_unpacklo_epi32(v[2], v[3]));
            let (c, d) = (_mm256_unpackhi_epi32(v[0], v[1]), _mm256_unpackhi_epi32(v[2], v[3]));
            [
                _mm256_unpacklo_epi64(a, b),
                _mm256_unpackhi_epi64(a, b),
                _mm256_unpacklo_epi64(c, d),
                _mm256_unpackhi_epi64(c, d),
            ]
        }
        fn as_f32(words: __m256i) -> __m256 { _mm256_castsi256_ps(words) }
        fn as_words(floats: __m256) -> __m256i { _mm256_castps_si256(floats) }
        fn as_f16_pairs(words: __m256i) -> [__m256; 2] {
            let first = _mm256_and_si256(words, _mm256_set1_epi32(0xFFFF));
            let packed = _mm256_packus_epi32(first, _mm256_srli_epi32::<16>(words));
            let sorted = _mm256_permute4x64_epi64::<0xD8>(packed);
            [
                _mm256_cvtph_ps(_mm256_castsi256_si128(sorted)),
                _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(sorted)),
            ]
        }
        fn as_bf16_pairs(words: __m256i) -> [__m256; 2] {
            let second = _mm256_and_si256(words, _mm256_set1_epi32(-0x1_0000));
            [_mm256_castsi256_ps(_mm256_slli_epi32::<16>(words)), _mm256_castsi256_ps(second)]
        }
        fn to_floats(words: __m256i) -> __m256 { _mm256_cvtepi32_ps(words) }
        fn word(word: u32) -> __m256i { _mm256_set1_epi32(word as i32) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn multiply(a: __m256i, b: __m256i) -> __m256i { _mm256_mullo_epi32(a, b) }
        fn shift_left(words: __m256i, bits: u32) -> __m256i {
            _mm256_sllv_epi32(words, _mm256_set1_epi32(bits as i32))
        }
        fn shift_right(words: __m256i, bits: u32) -> __m256i {
            _mm256_srlv_epi32(words, _mm256_set1_epi32(bits as i32))
        }
        fn look_up(table: &[u8; 16], indices: __m256i) -> __m256i {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            _mm256_shuffle_epi8(table, indices)
        }
        fn gather(table: &[u32], indices: __m256i) -> __m256i {
            let mask = _mm256_set1_epi32(index_mask(table) as i32);
            load_entries(table, &_mm256_and_si256(indices, mask))
        }
        fn dot(bits: u32, levels: &[__m256i], inputs: &[[u8; 4]]) -> __m256 {
            // How many pairs of products fit in 16 bits.
            let run = (128 >> bits).clamp(1, levels.len());
            let (mut sum, mut pairs) = (_mm256_setzero_si256(), _mm256_setzero_si256());
            for i in 0..levels.len() {
                let mut level = levels[i];
                let mut input = _mm256_set1_epi32(i32::from_le_bytes(inputs[i]));
                if bits == 8 {
                    (level, input) = (_mm256_abs_epi8(level), _mm256_sign_epi8(input, level));
                }
                pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(level, input));
                if (i + 1).is_multiple_of(run) {
                    sum = _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                    pairs = _mm256_setzero_si256();
                }
            }
            _mm256_cvtepi32_ps(sum)
        }

        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_far(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn dots<const P: usize, const T: usize>(
        self,
        bits: u32,
        levels: [&[[f32; 8]]; P],
        inputs: [&[[u8; 4]]; T],
    ) -> [[__m256; P]; T] {
        let (len, zeros) = (levels[0].len(), [[self.word(0); P]; T]);
        let (run, mut sums, mut pairs) = ((128 >> bits).clamp(1, len), zeros, zeros);
        let mut dots = [[self.splat(0.0); P]; T];
        for i in 0..len {
            for t in 0..T {
                for p in 0..P {
                    let mut level = self.as_words(self.load(&levels[p][i]));
                    let mut input = self.word(u32::from_le_bytes(inputs[t][i]));
                    let (sum, pairs) = (&mut sums[t][p], &mut pairs[t][p]);
                    // SAFETY: `self` exists only if the CPU has these instructions.
                    unsafe {
                        if bits == 8 {
                            (level, input) =
                                (_mm256_abs_epi8(level), _mm256_sign_epi8(input, level));
                        }
                        *pairs = match i % run {
                            0 => _mm256_maddubs_epi16(level, input),
                            _ => add_products(*pairs, level, input),
                        };
                        if (i + 1).is_multiple_of(run) {
                            *sum = _mm256_add_epi32(
                                *sum,
                                _mm256_madd_epi16(*pairs, _mm256_set1_epi16(1)),
                            );
                        }
                    }
                    dots[t][p] = self.to_floats(*sum);
                }
            }
        }
        dots
    }
}

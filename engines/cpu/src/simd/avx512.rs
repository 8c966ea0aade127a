use std::arch::x86_64::*;

use super::vector::{Kernel, Simd, Words, checked_rows, index_mask};

#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni"))
        .then_some(Self(()))
    }

    pub fn run(self, kernel: impl Kernel) {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn run(simd: Avx512, kernel: impl Kernel) {
            kernel.run(simd);
        }
        // SAFETY: `detect` found these features.
        unsafe { run(self, kernel) }
    }
}

impl Simd<16> for Avx512 {
    type Floats = __m512;
    type Bytes = __m512i;

    const TOKENS: usize = 4;
    const BYTE_CENTRE: u8 = 0;

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load_f32(from: &Words<16>) -> __m512 { _mm512_castsi512_ps(_mm512_loadu_si512(from.as_ptr().cast())) }
        fn load_f16(from: &[[u8; 2]; 16]) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from.as_ptr().cast())) }
        fn load_bf16(from: &[[u8; 2]; 16]) -> __m512 {
            let wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(wide))
        }
        fn store(value: __m512, to: &mut [f32; 16]) { _mm512_storeu_ps(to.as_mut_ptr(), value) }
        fn store_f16(value: __m512, to: &mut [[u8; 2]; 16]) {
            _mm256_storeu_si256(to.as_mut_ptr().cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value))
        }

        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn shift_to_exponent(value: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(value)))
        }
        fn sums(vectors: [__m512; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let ab = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let cd = _mm512_add_ps(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            let all = _mm512_add_ps(_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xEE>(ab, cd));
            let half = _mm512_castps512_ps256(_mm512_add_ps(all, _mm512_shuffle_f32x4::<0xEE>(all, all)));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(half), _mm256_extractf128_ps::<1>(half)))
        }

        fn load_columns(rows: &[u8], stride: usize) -> [__m512i; 4] {
            let first = checked_rows::<16>(rows, stride);
            let mut v = [_mm512_setzero_si512(); 4];
            for (row, v) in v.iter_mut().enumerate() {
                let row = first.add(row * stride);
                *v = _mm512_castsi128_si512(_mm_loadu_si128(row.cast()));
                *v = _mm512_inserti32x4::<1>(*v, _mm_loadu_si128(row.add(4 * stride).cast()));
                *v = _mm512_inserti32x4::<2>(*v, _mm_loadu_si128(row.add(8 * stride).cast()));
                *v = _mm512_inserti32x4::<3>(*v, _mm_loadu_si128(row.add(12 * stride).cast()));
            }
            let (a, b) = (_mm512_unpacklo_epi32(v[0], v[1]), _mm512_unpacklo_epi32(v[2], v[3]));
            let (c, d) = (_mm512_unpackhi_epi32(v[0], v[1]), _mm512_unpackhi_epi32(v[2], v[3]));
            [
                _mm512_unpacklo_epi64(a, b),
                _mm512_unpackhi_epi64(a, b),
                _mm512_unpacklo_epi64(c, d),
                _mm512_unpackhi_epi64(c, d),
            ]
        }
        fn as_f32(words: __m512i) -> __m512 { _mm512_castsi512_ps(words) }
        fn as_words(floats: __m512) -> __m512i { _mm512_castps_si512(floats) }
        fn as_f16_pairs(words: __m512i) -> [__m512; 2] {
            let second = _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(words));
            [_mm512_cvtph_ps(_mm512_cvtepi32_epi16(words)), _mm512_cvtph_ps(second)]
        }
        fn as_bf16_pairs(words: __m512i) -> [__m512; 2] {
            let second = _mm512_and_si512(words, _mm512_set1_epi32(-0x1_0000));
            [_mm512_castsi512_ps(_mm512_slli_epi32::<16>(words)), _mm512_castsi512_ps(second)]
        }
        fn to_floats(words: __m512i) -> __m512 { _mm512_cvtepi32_ps(words) }
        fn word(word: u32) -> __m512i { _mm512_set1_epi32(word as i32) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn multiply(a: __m512i, b: __m512i) -> __m512i { _mm512_mullo_epi32(a, b) }
        fn shift_left(words: __m512i, bits: u32) -> __m512i {
            _mm512_sllv_epi32(words, _mm512_set1_epi32(bits as i32))
        }
        fn shift_right(words: __m512i, bits: u32) -> __m512i {
            _mm512_srlv_epi32(words, _mm512_set1_epi32(bits as i32))
        }
        fn look_up(table: &[u8; 16], indices: __m512i) -> __m512i {
            let table = _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast()));
            _mm512_shuffle_epi8(table, indices)
        }
        fn gather(table: &[u32], indices: __m512i) -> __m512i {
            let indices = _mm512_and_si512(indices, _mm512_set1_epi32(index_mask(table) as i32));
            _mm512_i32gather_epi32::<4>(indices, table.as_ptr().cast())
        }
        fn dot(_bits: u32, levels: &[__m512i], inputs: &[[u8; 4]]) -> __m512 {
            // Two chains halve the latency.
            let mut sums = [_mm512_setzero_si512(); 2];
            for i in 0..levels.len() {
                let input = _mm512_set1_epi32(i32::from_le_bytes(inputs[i]));
                sums[i % 2] = _mm512_dpbusd_epi32(sums[i % 2], levels[i], input);
            }
            _mm512_cvtepi32_ps(_mm512_add_epi32(sums[0], sums[1]))
        }

        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_far(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    /// All the sums grow together, so that none waits for its own last step.
    #[inline(always)]
    fn dots<const P: usize, const T: usize>(
        self,
        _bits: u32,
        levels: [&[[f32; 16]]; P],
        inputs: [&[[u8; 4]]; T],
    ) -> [[__m512; P]; T] {
        let (mut sums, mut dots) = ([[self.word(0); P]; T], [[self.splat(0.0); P]; T]);
        for i in 0..levels[0].len() {
            for t in 0..T {
                let input = self.word(u32::from_le_bytes(inputs[t][i]));
                for p in 0..P {
                    let level = self.as_words(self.load(&levels[p][i]));
                    // SAFETY: `self` exists only if the CPU has this instruction.
                    sums[t][p] = unsafe { _mm512_dpbusd_epi32(sums[t][p], level, input) };
                }
            }
        }
        for t in 0..T {
            for p in 0..P {
                dots[t][p] = self.to_floats(sums[t][p]);
            }
        }
        dots
    }
}

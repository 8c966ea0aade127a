//! NEON with the dot product extension. What has no stable intrinsic is written as assembly.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::vector::{Kernel, Simd, Words, checked_rows, index_mask};

#[derive(Clone, Copy, Debug)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    pub fn run(self, kernel: impl Kernel) {
        #[target_feature(enable = "dotprod")]
        fn run(simd: Neon, kernel: impl Kernel) {
            kernel.run(simd);
        }
        // SAFETY: `detect` found this feature.
        unsafe { run(self, kernel) }
    }
}

/// The dot products of each lane's 16 bytes, four in each of `weights`, with `inputs`.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot_16(weights: &[uint8x16_t], inputs: uint8x16_t) -> int32x4_t {
    let mut sum = vdupq_n_s32(0);
    // SAFETY: the instruction is enabled, and touches only these registers.
    unsafe {
        asm!(
            "sdot {sum:v}.4s, {0:v}.16b, {inputs:v}.4b[0]",
            "sdot {sum:v}.4s, {1:v}.16b, {inputs:v}.4b[1]",
            "sdot {sum:v}.4s, {2:v}.16b, {inputs:v}.4b[2]",
            "sdot {sum:v}.4s, {3:v}.16b, {inputs:v}.4b[3]",
            in(vreg) weights[0], in(vreg) weights[1], in(vreg) weights[2], in(vreg) weights[3],
            inputs = in(vreg) inputs, sum = inout(vreg) sum,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[inline(always)]
fn widen_f16(narrow: uint16x4_t) -> float32x4_t {
    let wide;
    // SAFETY: every AArch64 CPU has the instruction, and it touches only these registers.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) narrow,
             options(pure, nomem, nostack));
    }
    wide
}

impl Simd<4> for Neon {
    type Floats = float32x4_t;
    type Bytes = uint8x16_t;

    const TOKENS: usize = 4;
    // `sdot` takes signed bytes on both sides.
    const BYTE_CENTRE: u8 = 128;

    intrinsics! {
        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn load_f32(from: &Words<4>) -> float32x4_t { vreinterpretq_f32_u8(vld1q_u8(from.as_ptr().cast())) }
        fn load_f16(from: &[[u8; 2]; 4]) -> float32x4_t {
            widen_f16(vreinterpret_u16_u8(vld1_u8(from.as_ptr().cast())))
        }
        fn load_bf16(from: &[[u8; 2]; 4]) -> float32x4_t {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(from.as_ptr().cast()))))
        }
        fn store(value: float32x4_t, to: &mut [f32; 4]) { vst1q_f32(to.as_mut_ptr(), value) }
        fn store_f16(value: float32x4_t, to: &mut [[u8; 2]; 4]) {
            let narrow: uint8x8_t;
            asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) narrow, in(vreg) value, options(pure, nomem, nostack));
            vst1_u8(to.as_mut_ptr().cast(), narrow)
        }

        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        fn max(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmaxq_f32(a, b) }
        fn min(a: float32x4_t, b: float32x4_t) -> float32x4_t { vminq_f32(a, b) }
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t { vfmaq_f32(c, a, b) }
        fn shift_to_exponent(value: float32x4_t) -> float32x4_t {
            vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(value)))
        }
        fn sums(vectors: [float32x4_t; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let mut sums = [0.0; 4];
            vst1q_f32(sums.as_mut_ptr(), vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)));
            sums
        }

        fn load_columns(rows: &[u8], stride: usize) -> [uint8x16_t; 4] {
            let first = checked_rows::<4>(rows, stride);
            let mut v = [vdupq_n_u32(0); 4];
            for (row, v) in v.iter_mut().enumerate() {
                *v = vreinterpretq_u32_u8(vld1q_u8(first.add(row * stride)));
            }
            let (a, b) = (vzip1q_u32(v[0], v[2]), vzip1q_u32(v[1], v[3]));
            let (c, d) = (vzip2q_u32(v[0], v[2]), vzip2q_u32(v[1], v[3]));
            [
                vreinterpretq_u8_u32(vzip1q_u32(a, b)),
                vreinterpretq_u8_u32(vzip2q_u32(a, b)),
                vreinterpretq_u8_u32(vzip1q_u32(c, d)),
                vreinterpretq_u8_u32(vzip2q_u32(c, d)),
            ]
        }
        fn as_f32(words: uint8x16_t) -> float32x4_t { vreinterpretq_f32_u8(words) }
        fn as_words(floats: float32x4_t) -> uint8x16_t { vreinterpretq_u8_f32(floats) }
        fn as_f16_pairs(words: uint8x16_t) -> [float32x4_t; 2] {
            let words = vreinterpretq_u32_u8(words);
            [widen_f16(vmovn_u32(words)), widen_f16(vshrn_n_u32::<16>(words))]
        }
        fn as_bf16_pairs(words: uint8x16_t) -> [float32x4_t; 2] {
            let words = vreinterpretq_u32_u8(words);
            let second = vandq_u32(words, vdupq_n_u32(0xFFFF_0000));
            [vreinterpretq_f32_u32(vshlq_n_u32::<16>(words)), vreinterpretq_f32_u32(second)]
        }
        fn to_floats(words: uint8x16_t) -> float32x4_t { vcvtq_f32_s32(vreinterpretq_s32_u8(words)) }
        fn word(word: u32) -> uint8x16_t { vreinterpretq_u8_u32(vdupq_n_u32(word)) }
        fn and(a: uint8x16_t, b: uint8x16_t) -> uint8x16_t { vandq_u8(a, b) }
        fn or(a: uint8x16_t, b: uint8x16_t) -> uint8x16_t { vorrq_u8(a, b) }
        fn xor(a: uint8x16_t, b: uint8x16_t) -> uint8x16_t { veorq_u8(a, b) }
        fn multiply(a: uint8x16_t, b: uint8x16_t) -> uint8x16_t {
            vreinterpretq_u8_u32(vmulq_u32(vreinterpretq_u32_u8(a), vreinterpretq_u32_u8(b)))
        }
        fn shift_left(words: uint8x16_t, bits: u32) -> uint8x16_t {
            vreinterpretq_u8_u32(vshlq_u32(vreinterpretq_u32_u8(words), vdupq_n_s32(bits as i32)))
        }
        fn shift_right(words: uint8x16_t, bits: u32) -> uint8x16_t {
            let back = vdupq_n_s32(-(bits as i32));
            vreinterpretq_u8_u32(vshlq_u32(vreinterpretq_u32_u8(words), back))
        }
        fn look_up(table: &[u8; 16], indices: uint8x16_t) -> uint8x16_t {
            vqtbl1q_u8(vld1q_u8(table.as_ptr()), indices)
        }
        fn gather(table: &[u32], indices: uint8x16_t) -> uint8x16_t {
            let mut lanes = [0; 4];
            vst1q_u32(lanes.as_mut_ptr(), vreinterpretq_u32_u8(indices));
            for lane in &mut lanes {
                *lane = table[(*lane & index_mask(table)) as usize];
            }
            vreinterpretq_u8_u32(vld1q_u32(lanes.as_ptr()))
        }
        fn dot(_bits: u32, levels: &[uint8x16_t], inputs: &[[u8; 4]]) -> float32x4_t {
            let mut sum = vdupq_n_s32(0);
            for at in (0..levels.len()).step_by(4) {
                let inputs = vld1q_u8(inputs[at..at + 4].as_ptr().cast());
                sum = vaddq_s32(sum, dot_16(&levels[at..at + 4], inputs));
            }
            vcvtq_f32_s32(sum)
        }

        fn prefetch(address: *const u8) {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
        fn prefetch_far(address: *const u8) {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
    }
}

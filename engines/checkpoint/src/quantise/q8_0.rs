//! GGUF's Q8_0: for each 32 values an f16 scale, and then each value as a signed multiple of it.

use half::f16;

use crate::Ggml;

const VALUES: usize = Ggml::Q8_0.block().0;
const BYTES: usize = Ggml::Q8_0.block().1;

pub fn quantise(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut::<BYTES>().0) {
        let (levels, largest) = round_block(values);
        block[..2].copy_from_slice(&f16::from_f32(largest / 127.0).to_le_bytes());
        block[2..].iter_mut().zip(levels).for_each(|(byte, level)| *byte = level as u8);
    }
}

/// Each value as a level from -127 to 127, and the magnitude that 127 stands for. The CPU kernels
/// quantise activations with this too, so it is inlined to get their instruction set.
#[inline(always)]
pub fn round_block(values: &[f32; VALUES]) -> ([i32; VALUES], f32) {
    // Adding this leaves the nearest integer in a float's low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Magnitudes order as their bits do, and an integer maximum vectorises.
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    let largest = f32::from_bits(largest);
    let inverse = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
    let mut levels = [0; VALUES];
    for (level, value) in levels.iter_mut().zip(values) {
        *level = (value * inverse + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    }
    (levels, largest)
}

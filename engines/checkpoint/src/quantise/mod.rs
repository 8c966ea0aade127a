//! From floats to every encoding that we write: in a pack, or in memory as a model loads.

mod affine;
mod q8_0;

use anyhow::{Result, bail};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::{Encoding, Float, Ggml};
pub use q8_0::round_block;

/// Encodes whole rows of `values` into a matrix's data, scales and biases.
pub fn quantise(values: &[f32], encoding: Encoding, parts: [&mut [u8]; 3]) -> Result<()> {
    let [data, scales, biases] = parts;
    match encoding {
        Encoding::Float(float) => narrow(values, float, data),
        Encoding::Ggml(Ggml::Q8_0) => q8_0::quantise(values, data),
        Encoding::Affine { bits, group, scales: Float::F16 } => {
            let encoded = affine::quantise(values, bits, group)?;
            for (part, encoded) in [data, scales, biases].into_iter().zip(encoded) {
                part.copy_from_slice(&encoded);
            }
        }
        other => bail!("weights cannot be quantised to {other:?}"),
    }
    Ok(())
}

/// Little-endian floats of any width, as f32.
pub fn widen(bytes: &[u8], float: Float) -> Vec<f32> {
    let halves = || bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
    match float {
        Float::F32 => bytes.as_chunks().0.iter().map(|&four| f32::from_le_bytes(four)).collect(),
        Float::F16 => halves().map(f16::from_bits).collect::<Vec<_>>().to_f32_vec(),
        Float::Bf16 => halves().map(|high| f32::from_bits(u32::from(high) << 16)).collect(),
    }
}

/// Rounds each value to the nearest of that type.
pub fn narrow(values: &[f32], float: Float, out: &mut [u8]) {
    fn write<const N: usize>(values: &[f32], out: &mut [u8], encode: impl Fn(f32) -> [u8; N]) {
        out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, &it)| *out = encode(it));
    }
    match float {
        Float::F32 => write(values, out, f32::to_le_bytes),
        Float::F16 => write(values, out, |value| f16::from_f32(value).to_le_bytes()),
        Float::Bf16 => write(values, out, |value| bf16::from_f32(value).to_le_bytes()),
    }
}

#[test]
fn every_float_type_decodes() {
    assert_eq!(widen(&[0x00, 0xbe], Float::F16), [-1.5]);
    assert_eq!(widen(&[0xc0, 0xbf], Float::Bf16), [-1.5]);
    assert_eq!(widen(&[0x00, 0x00, 0xc0, 0xbf], Float::F32), [-1.5]);
}

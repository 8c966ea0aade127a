//! Weights on the device.

use anyhow::Result;
use candle_core::{DType, Tensor, WithDType};
use half::{bf16, f16};
use rayon::prelude::*;
use titan_checkpoint::Float;

use super::driver::Checked;
use crate::Precision;
use crate::ops::{Stored, Usage};

/// Rows are padded to a multiple of this, for the kernels' vector loads and for tensor cores.
const ROW_ALIGNMENT: usize = 8;
const ELEMENTS_PER_READ: usize = 1 << 20;

pub struct Matrix {
    /// [rows, stride], with zeros after `cols`.
    pub padded: Tensor,
    pub cols: usize,
}

impl Matrix {
    pub fn bytes(stored: &Stored<'_>, precision: Precision) -> u64 {
        (stored.rows * stride(stored) * dtype(stored, precision).size_in_bytes()) as u64
    }

    pub fn upload(gpu: &Checked, stored: &Stored<'_>, precision: Precision) -> Result<Self> {
        let (shape, device) = ((stored.rows, stride(stored)), gpu.0.device());
        let padded = match dtype(stored, precision) {
            DType::F16 => Tensor::from_vec(convert(stored, f16::from_f32)?, shape, device),
            DType::BF16 => Tensor::from_vec(convert(stored, bf16::from_f32)?, shape, device),
            _ => Tensor::from_vec(convert(stored, |value| value)?, shape, device),
        };
        let padded = gpu.allocated(padded, Self::bytes(stored, precision))?;
        Ok(Self { padded, cols: stored.cols })
    }
}

fn stride(stored: &Stored<'_>) -> usize {
    stored.cols.next_multiple_of(ROW_ALIGNMENT)
}

fn dtype(stored: &Stored<'_>, precision: Precision) -> DType {
    match stored.float {
        Float::F32 if precision == Precision::Full || stored.usage == Usage::Routing => DType::F32,
        Float::F32 | Float::Bf16 => DType::BF16,
        Float::F16 => DType::F16,
    }
}

fn convert<T: WithDType>(stored: &Stored<'_>, narrow: impl Fn(f32) -> T + Sync) -> Result<Vec<T>> {
    let (stride, width) = (stride(stored), stored.float.bytes());
    let widen = |bytes: &[u8]| match stored.float {
        Float::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        Float::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        Float::Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
    };
    let rows_per_read = ELEMENTS_PER_READ.div_ceil(stride);
    let mut padded = vec![narrow(0.0); stored.rows * stride];
    padded.par_chunks_mut(rows_per_read * stride).enumerate().try_for_each(|(index, rows)| {
        let mut bytes = vec![0; rows.len() / stride * stored.cols * width];
        (stored.read)(index * rows_per_read, &mut bytes)?;
        for (row, bytes) in rows.chunks_mut(stride).zip(bytes.chunks(stored.cols * width)) {
            for (element, bytes) in row.iter_mut().zip(bytes.chunks_exact(width)) {
                *element = narrow(widen(bytes));
            }
        }
        anyhow::Ok(())
    })?;
    Ok(padded)
}

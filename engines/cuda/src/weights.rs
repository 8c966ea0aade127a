//! The dense weights on the device.

use anyhow::Result;
use bytemuck::Pod;
use candle_core::{Tensor, WithDType};
use half::{bf16, f16};
use rayon::prelude::*;
use titan_checkpoint::{Encoding, Float, Progress, WeightReader};
use titan_ops::{DenseMatrix, Manifest, MatrixId, Norm, Precision, Usage, VectorId};

use crate::driver::Checked;

/// Rows are padded to a multiple of this, for the kernels' vector loads and for tensor cores.
const ROW_ALIGNMENT: usize = 8;
const ELEMENTS_PER_READ: usize = 1 << 20;

#[derive(Default)]
pub struct Weights {
    matrices: Vec<Matrix>,
    vectors: Vec<Tensor>,
}

pub struct Matrix {
    /// [rows, stride], with zeros after `cols`.
    pub padded: Tensor,
    pub cols: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct NormArguments {
    weight: u64,
    bias: u64,
    epsilon: f32,
}

impl Weights {
    pub fn load(
        gpu: &Checked,
        manifest: &Manifest,
        precision: Precision,
        reader: &WeightReader,
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        let mut weights = Self::default();
        for matrix in &manifest.matrices {
            let padded = match float(matrix, precision) {
                Float::F32 => upload::<f32>(gpu, reader, matrix, Float::F32),
                Float::F16 => upload::<f16>(gpu, reader, matrix, Float::F16),
                Float::Bf16 => upload::<bf16>(gpu, reader, matrix, Float::Bf16),
            }?;
            weights.matrices.push(Matrix { padded, cols: matrix.cols() });
            progress.advance(matrix_bytes(matrix, precision))?;
        }
        for vector in &manifest.vectors {
            weights.vectors.push(gpu.upload(&vector.read(reader)?, &[vector.len])?);
        }
        Ok(weights)
    }

    pub fn matrix(&self, MatrixId(id): MatrixId) -> &Matrix {
        &self.matrices[id]
    }

    pub fn vector(&self, VectorId(id): VectorId) -> &Tensor {
        &self.vectors[id]
    }

    pub fn norm(&self, gpu: &Checked, norm: Norm, width: usize) -> Result<NormArguments> {
        Ok(NormArguments {
            weight: gpu.floats(self.vector(norm.weight), width)?,
            bias: gpu.optional(norm.bias.map(|id| self.vector(id)), width)?,
            epsilon: norm.epsilon,
        })
    }
}

pub fn matrix_bytes(matrix: &DenseMatrix, precision: Precision) -> u64 {
    (matrix.rows() * stride(matrix) * float(matrix, precision).bytes()) as u64
}

pub fn stride(matrix: &DenseMatrix) -> usize {
    matrix.cols().next_multiple_of(ROW_ALIGNMENT)
}

/// A matrix has one type on the device. If its parts differ, that is f32, which holds them all.
fn float(matrix: &DenseMatrix, precision: Precision) -> Float {
    let is_exact =
        precision == Precision::Full || matches!(matrix.usage, Usage::Boundaries | Usage::Router);
    let floats = matrix.parts.iter().filter_map(|part| part.encoding.float());
    let floats = floats.map(|it| if it == Float::F32 && !is_exact { Float::Bf16 } else { it });
    floats.reduce(|a, b| if a == b { a } else { Float::F32 }).unwrap_or(Float::F32)
}

/// `T` is the type that `float` names.
fn upload<T: WithDType + Pod>(
    gpu: &Checked,
    reader: &WeightReader,
    matrix: &DenseMatrix,
    float: Float,
) -> Result<Tensor> {
    let (cols, stride) = (matrix.cols(), stride(matrix));
    let band_rows = ELEMENTS_PER_READ.div_ceil(stride);
    let mut padded = vec![T::zeroed(); matrix.rows() * stride];
    // The bridge hands out bands in order, which suits a reader that prepares one tensor at a time.
    let bands = padded.chunks_mut(band_rows * stride).enumerate().par_bridge();
    bands.try_for_each(|(index, band)| {
        let mut dense = vec![T::zeroed(); band.len() / stride * cols];
        let out = bytemuck::cast_slice_mut(&mut dense);
        reader.read_rows(&matrix.parts, index * band_rows, Encoding::Float(float), out)?;
        for (row, values) in band.chunks_mut(stride).zip(dense.chunks(cols)) {
            row[..cols].copy_from_slice(values);
        }
        anyhow::Ok(())
    })?;
    gpu.upload(&padded, &[matrix.rows(), stride])
}

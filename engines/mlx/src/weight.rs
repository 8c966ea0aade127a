//! Weight matrices as MLX arrays, alone or stacked in a table of slots.

use anyhow::{Result, bail};
use mlx_rs::{Array, Dtype, ops};
use titan_checkpoint::{Encoding, Float, Matrix, Projection};
use titan_ops::Manifest;

use crate::raw::{self, Quantised, Scheme};

/// The type of the matmuls and the KV cache. The residual and the norms are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    /// That of each matrix, or of its scales, so that on Metal no weight is ever converted.
    Stored,
}

impl Precision {
    /// MLX's CPU build sums 16-bit matmuls in 16 bits, which is both slow and far off.
    pub fn best_for(manifest: &Manifest) -> Self {
        if raw::is_gpu() && Self::suits_16_bits(manifest) { Self::Stored } else { Self::F32 }
    }

    /// A pack's scales are f16, whatever type the model was trained in.
    pub fn suits_16_bits(manifest: &Manifest) -> bool {
        let has_f16 = manifest.tensors().any(|it| stored_float(it.encoding) == Some(Float::F16));
        manifest.is_quantised() && !(has_f16 && manifest.exceeds_f16)
    }

    pub(crate) fn of(self, matrix: &Matrix) -> Float {
        match (self, matrix.encoding) {
            (Self::F32, _) => Float::F32,
            // The CPU build's `gather_mm` takes nothing else.
            (Self::Stored, encoding) if !encoding.is_quantised() && !raw::is_gpu() => Float::F32,
            (Self::Stored, encoding) => stored_float(encoding).unwrap_or(Float::Bf16),
        }
    }
}

/// The type of the weights or their scales, if that is a float.
pub fn stored_float(encoding: Encoding) -> Option<Float> {
    match encoding {
        Encoding::Float(float) | Encoding::Transposed(float) => Some(float),
        Encoding::Affine { scales, .. } => Some(scales),
        Encoding::Mxfp4 | Encoding::Ggml(_) => None,
    }
}

pub fn dtype(float: Float) -> Dtype {
    match float {
        Float::F32 => Dtype::Float32,
        Float::F16 => Dtype::Float16,
        Float::Bf16 => Dtype::Bfloat16,
    }
}

pub fn indices(values: impl IntoIterator<Item = usize>) -> Array {
    let values: Vec<_> = values.into_iter().map(|value| value as u32).collect();
    Array::from_slice(&values, &[values.len() as i32])
}

#[derive(Clone)]
enum Storage {
    /// [.., rows, cols], even if the memory is the other way round.
    Float(Array),
    Quantised(Quantised),
}

#[derive(Clone)]
pub struct Weight {
    storage: Storage,
    /// What its inputs are converted to.
    dtype: Dtype,
}

impl Weight {
    /// `part` gives one of the matrix's ranges, by its index, as an array of a type with this many
    /// rows.
    pub fn new(
        matrix: &Matrix,
        precision: Precision,
        mut part: impl FnMut(usize, Dtype, usize) -> Result<Array>,
    ) -> Result<Self> {
        let (Matrix { rows, cols, .. }, [data, scales, biases]) = (*matrix, [0, 1, 2]);
        let storage = match matrix.encoding {
            Encoding::Float(float) => Storage::Float(part(data, dtype(float), rows)?),
            Encoding::Transposed(float) => {
                Storage::Float(part(data, dtype(float), cols)?.swap_axes(-1, -2)?)
            }
            Encoding::Affine { bits, group, scales: float } => Storage::Quantised(Quantised {
                scheme: Scheme { mode: c"affine", group, bits },
                data: part(data, Dtype::Uint32, rows)?,
                scales: part(scales, dtype(float), rows)?,
                biases: Some(part(biases, dtype(float), rows)?),
            }),
            Encoding::Mxfp4 => Storage::Quantised(Quantised {
                scheme: Scheme { mode: c"mxfp4", group: 32, bits: 4 },
                data: part(data, Dtype::Uint32, rows)?,
                scales: part(scales, Dtype::Uint8, rows)?,
                biases: None,
            }),
            Encoding::Ggml(kind) => bail!("MLX cannot compute on GGUF's {kind:?}"),
        };
        Ok(Self { storage, dtype: dtype(precision.of(matrix)) })
    }

    /// Some rows of an embedding, or some slots' biases, as f32.
    pub fn floats(&self, rows: &Array) -> Result<Array> {
        let take = |array: &Array| array.take_axis(rows, 0);
        match &self.storage {
            Storage::Float(data) => Ok(take(data)?.as_dtype(Dtype::Float32)?),
            Storage::Quantised(Quantised { scheme, data, scales, biases }) => {
                let (data, scales) = (take(data)?, take(scales)?);
                let biases = biases.as_ref().map(take).transpose()?;
                Quantised { scheme: *scheme, data, scales, biases }.dequantise()
            }
        }
    }

    /// From [count * rows, cols] to [count, rows, cols].
    pub fn unstack(&self, count: i32) -> Result<Self> {
        let split = |array: &Array| array.reshape(&[count, -1, array.dim(-1)]);
        let storage = match &self.storage {
            Storage::Float(data) => Storage::Float(split(data)?),
            Storage::Quantised(it) => Storage::Quantised(Quantised {
                scheme: it.scheme,
                data: split(&it.data)?,
                scales: split(&it.scales)?,
                biases: it.biases.as_ref().map(split).transpose()?,
            }),
        };
        Ok(Self { storage, dtype: self.dtype })
    }

    /// `x · weightᵀ`. With `slots`, `x` is [pairs, 1, cols] and each row has its own weights.
    pub fn multiply(&self, x: &Array, slots: Option<&Array>) -> Result<Array> {
        let x = x.as_dtype(self.dtype)?;
        Ok(match (&self.storage, slots) {
            (Storage::Quantised(weight), None) => weight.multiply(&x)?,
            (Storage::Quantised(table), Some(slots)) => table.gather(&x, slots)?,
            (Storage::Float(weight), None) => x.matmul(weight.swap_axes(-1, -2)?)?,
            (Storage::Float(table), Some(slots)) => self.gather_floats(&x, table, slots)?,
        })
    }

    fn gather_floats(&self, x: &Array, table: &Array, slots: &Array) -> Result<Array> {
        if table.dtype() == self.dtype {
            return Ok(ops::gather_mm(x, table.swap_axes(-1, -2)?, None, slots, false)?);
        }
        // MLX would convert the whole table, so take the slots first where that is less.
        let (table, slots) = match slots.size() < table.dim(0) as usize {
            true => (table.take_axis(slots, 0)?, indices(0..slots.size())),
            false => (table.clone(), slots.clone()),
        };
        // Either way the copy is in one order, so that the sums are too.
        let table = table.as_dtype(self.dtype)?.contiguous()?;
        Ok(ops::gather_mm(x, table.swap_axes(-1, -2)?, None, &slots, false)?)
    }
}

/// `weight · x + bias` for a table's projection, with `slots` as for [`Weight::multiply`].
pub fn apply(linear: &Projection<Weight>, x: &Array, slots: &Array) -> Result<Array> {
    let product = linear.weight.multiply(x, Some(slots))?;
    Ok(match &linear.bias {
        Some(bias) => product.add(bias.floats(slots)?)?,
        None => product,
    })
}

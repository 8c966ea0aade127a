use safetensors::Dtype;

use crate::{ByteRange, Float};

/// A tensor whose range fits its shape and its file.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub range: ByteRange,
    /// In elements, for a view in a torch file that is not row-major. `range` then runs from its
    /// first element to its last, and [`Source::View`](crate::Source) puts them in order.
    pub strides: Option<Vec<usize>>,
}

impl Tensor {
    pub fn float(&self) -> Option<Float> {
        match self.dtype {
            Dtype::F32 => Some(Float::F32),
            Dtype::F16 => Some(Float::F16),
            Dtype::BF16 => Some(Float::Bf16),
            _ => None,
        }
    }
}

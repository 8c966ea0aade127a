//! What a [`Tensor`] holds on MLX, and arithmetic on each of its values.

use std::cell::OnceCell;

use anyhow::Result;
use mlx_rs::{Array, ops};
use titan_ops::{Storage, Tensor};

pub struct Values {
    /// [rows, width]. A matmul's output stays in the matmul's type.
    array: Array,
    /// The same as contiguous f32, once the host has waited for that.
    pub on_host: OnceCell<Array>,
}

impl Storage for Values {}

pub fn tensor(array: Array) -> Tensor {
    let (rows, width) = (array.dim(0) as usize, array.dim(1) as usize);
    Tensor::new(rows, width, Box::new(Values { array, on_host: OnceCell::new() }))
}

pub fn array(tensor: &Tensor) -> &Array {
    &tensor.storage::<Values>().array
}

pub fn vector(values: &[f32]) -> Array {
    Array::from_slice(values, &[values.len() as i32])
}

pub fn clamp(x: &Array, limit: f32) -> Result<Array> {
    Ok(ops::maximum(ops::minimum(x, Array::from_f32(limit))?, Array::from_f32(-limit))?)
}

/// Most factors are 1, which need cost no kernel.
pub fn scale(x: &Array, factor: f32) -> Result<Array> {
    Ok(if factor == 1.0 { x.clone() } else { x.multiply(Array::from_f32(factor))? })
}

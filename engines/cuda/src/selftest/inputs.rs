//! Seeded inputs on either device, and the outputs collected from it.

use anyhow::Result;
use candle_core::{Shape, Tensor};
use half::{bf16, f16};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use titan_checkpoint::Float;

use crate::ops::{Norm, Ops, Plan, Stored, Usage};

pub struct Bench<'a, O> {
    pub ops: &'a mut O,
    pub rng: ChaCha8Rng,
    pub outputs: Vec<f32>,
}

impl<'a, O: Ops> Bench<'a, O> {
    pub fn new(ops: &'a mut O) -> Self {
        Self { ops, rng: ChaCha8Rng::seed_from_u64(0), outputs: Vec::new() }
    }

    /// Uniform within `size` of 0.
    pub fn random(&mut self, shape: impl Into<Shape>, size: f32) -> Result<Tensor> {
        self.between(shape, -size, size)
    }

    pub fn between(&mut self, shape: impl Into<Shape>, low: f32, high: f32) -> Result<Tensor> {
        let shape = shape.into();
        let values = (0..shape.elem_count()).map(|_| self.rng.random_range(low..high)).collect();
        Ok(Tensor::from_vec::<_, f32>(values, shape, self.ops.device())?)
    }

    pub fn norm(&mut self, width: usize, has_bias: bool) -> Result<Norm> {
        let bias = has_bias.then(|| self.random(width, 1.0)).transpose()?;
        Ok(Norm { weight: self.between(width, 0.5, 1.5)?, bias, epsilon: 0.01 })
    }

    pub fn matrix(
        &mut self,
        [rows, cols]: [usize; 2],
        float: Float,
        usage: Usage,
    ) -> Result<O::Matrix> {
        let mut bytes = Vec::new();
        for _ in 0..rows * cols {
            let value = self.rng.random_range(-2.0..2.0) / (cols as f32).sqrt();
            match float {
                Float::F32 => bytes.extend(value.to_le_bytes()),
                Float::F16 => bytes.extend(f16::from_f32(value).to_le_bytes()),
                Float::Bf16 => bytes.extend(bf16::from_f32(value).to_le_bytes()),
            }
        }
        let read = |first: usize, into: &mut [u8]| {
            into.copy_from_slice(&bytes[first * cols * float.bytes()..][..into.len()]);
            Ok(())
        };
        self.ops.matrix(&Stored { rows, cols, float, usage, read: &read })
    }

    pub fn picks(&mut self, count: usize, rows: u32) -> Vec<u32> {
        (0..count).map(|_| self.rng.random_range(0..rows)).collect()
    }

    pub fn keep(&mut self, tensor: &Tensor) -> Result<()> {
        self.outputs.extend(tensor.flatten_all()?.to_vec1::<f32>()?);
        Ok(())
    }
}

/// A ragged prefill out of order, one step of all rows, and then a pass that starts a row afresh
/// beside one that goes on. `long` is the longest prompt, and `rows` is at least 3.
pub fn passes(rows: usize, long: usize) -> [Plan; 3] {
    let prompt = |row| if row == 0 { long } else { 1 + row % 2 };
    let mut plans = [(); 3].map(|()| Plan::default());
    for row in 0..rows {
        plans[0].push(rows - 1 - row, 0, prompt(rows - 1 - row));
        plans[1].push(row, prompt(row), 1);
    }
    plans[2].push(2, 0, 2);
    plans[2].push(0, long + 1, 9);
    plans
}

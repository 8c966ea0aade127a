//! The floats that a recurrent layer remembers of one sequence.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use titan_ops::{LayerState, State};

use crate::driver::Checked;

pub struct RecurrentState {
    gpu: Checked,
    /// Kernels change it in place, so no other state shares it.
    floats: Tensor,
}

impl RecurrentState {
    pub fn zeros(gpu: &Checked, len: usize) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), floats: gpu.zeros(len, DType::F32)? })
    }

    pub fn floats(&self) -> &Tensor {
        &self.floats
    }
}

impl LayerState for RecurrentState {
    fn copy(&self) -> Result<State> {
        Ok(State::new(Self { gpu: self.gpu.clone(), floats: self.gpu.concat(&[&self.floats])? }))
    }

    fn save(&self, _len: usize) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self.floats.to_vec1::<f32>()?).to_vec())
    }

    fn restore(&mut self, _len: usize, saved: &[u8]) -> Result<()> {
        let len = self.floats.elem_count();
        ensure!(saved.len() == len * size_of::<f32>(), "the saved state is of another layer");
        self.floats = self.gpu.upload::<f32>(&bytemuck::pod_collect_to_vec(saved), &[len])?;
        Ok(())
    }
}

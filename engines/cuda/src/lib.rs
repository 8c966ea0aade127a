//! The operations on an NVIDIA GPU: each is one launch of a kernel in `kernels/`.
//!
//! Only `device` needs the `cuda` feature. The rest is written over a [`Driver`], so that the tests
//! run the same launches on an emulation.

mod attention;
#[cfg_attr(not(feature = "cuda"), path = "no_device.rs")]
mod device;
mod driver;
mod linear;
mod matrix;
mod recurrent;
mod rows;
mod selftest;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};

use crate::Precision;
use crate::ops::{Attention, Input, Linear, Mamba, Mlstm, Norm, Ops, Plan, Stored};
pub use device::{check_present, open};
use driver::{Checked, MAX_SPANS};
pub use driver::{Driver, Gemm, Launch};
use matrix::Matrix;
pub use selftest::check_kernels;

/// Whether this build has the `cuda` feature.
pub const IS_COMPILED: bool = cfg!(feature = "cuda");

/// Enough positions to keep tensor cores busy.
const BLOCK: usize = 2048;

pub(crate) struct Cuda {
    gpu: Checked,
    precision: Precision,
    /// The Mamba2 kernel's counters, one for each span of a launch.
    finished: Tensor,
}

impl Cuda {
    pub fn new(driver: Box<dyn Driver>, precision: Precision) -> Result<Self> {
        ensure!(precision != Precision::Q8, "8-bit weights need the CPU engine");
        let finished = Tensor::zeros(MAX_SPANS, DType::U32, driver.device())?;
        Ok(Self { gpu: Checked(driver), precision, finished })
    }
}

impl Ops for Cuda {
    type Matrix = Matrix;
    type Cache = attention::Cache;

    fn device(&self) -> &Device {
        self.gpu.0.device()
    }

    fn name(&self) -> String {
        format!("cuda ({})", self.gpu.0.name())
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        self.gpu.0.free_memory().map(Some)
    }

    fn block(&self) -> usize {
        BLOCK
    }

    fn matrix_bytes(&self, stored: &Stored<'_>) -> u64 {
        Matrix::bytes(stored, self.precision)
    }

    fn matrix(&mut self, stored: &Stored<'_>) -> Result<Matrix> {
        Matrix::upload(&self.gpu, stored, self.precision)
    }

    fn cache(&self, layer: &Attention, rows: usize) -> Result<Self::Cache> {
        attention::Cache::new(&self.gpu, layer, rows, self.precision)
    }

    fn cache_bytes(&self, layer: &Attention, lengths: &[usize]) -> u64 {
        attention::Cache::bytes(layer, lengths, self.precision)
    }

    fn embed(&mut self, lookups: &[(&Matrix, &[u32])]) -> Result<Tensor> {
        rows::embed(&self.gpu, lookups)
    }

    fn gather(
        &mut self,
        x: &Tensor,
        picks: &[u32],
        width: usize,
        padding: Option<&Tensor>,
    ) -> Result<Tensor> {
        rows::gather(&self.gpu, x, picks, width, padding)
    }

    fn linear(
        &mut self,
        x: &Tensor,
        input: Input<'_>,
        linear: &Linear<Matrix>,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        linear::linear(&self.gpu, x, input, linear, residual)
    }

    fn norm(&mut self, x: &Tensor, norm: &Norm, residual: Option<&Tensor>) -> Result<Tensor> {
        linear::normalise(&self.gpu, x, norm, residual)
    }

    fn mamba(
        &mut self,
        projected: &Tensor,
        layer: &Mamba,
        window: &Tensor,
        state: &Tensor,
        plan: &Plan,
    ) -> Result<Tensor> {
        recurrent::mamba(&self.gpu, projected, layer, [window, state, &self.finished], plan)
    }

    fn mlstm(
        &mut self,
        projected: &Tensor,
        layer: &Mlstm,
        state: &Tensor,
        plan: &Plan,
    ) -> Result<Tensor> {
        recurrent::mlstm(&self.gpu, projected, layer, state, plan)
    }

    fn attention(
        &mut self,
        projected: &Tensor,
        layer: &Attention,
        cache: &mut Self::Cache,
        plan: &Plan,
    ) -> Result<Tensor> {
        attention::attend(&self.gpu, projected, layer, cache, plan)
    }

    fn cosines(&mut self, projected: &Tensor, previous: &Tensor, plan: &Plan) -> Result<Vec<f32>> {
        rows::cosines(&self.gpu, projected, previous, plan)
    }

    fn spread(
        &mut self,
        chunks: Option<&Tensor>,
        weights: &[Option<f32>],
        held: &Tensor,
        plan: &Plan,
    ) -> Result<Tensor> {
        rows::spread(&self.gpu, chunks, weights, held, plan)
    }
}

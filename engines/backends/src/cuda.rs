//! The CUDA engine, in a build that has it.

use std::sync::Arc;

use anyhow::Result;
use titan_cuda::CudaBackend;
use titan_ops::{Backend, Manifest, Precision};

pub use titan_cuda::check_present as check_available;

pub fn open(manifest: Arc<Manifest>, precision: Precision) -> Result<Box<dyn Backend>> {
    Ok(Box::new(CudaBackend::new(titan_cuda::open()?, manifest, precision)?))
}

pub fn check_kernels(threads: usize) -> Result<Vec<(String, Result<String>)>> {
    titan_cuda::check_kernels(&titan_cuda::open, threads)
}

pub fn gpu_name() -> Result<String> {
    Ok(titan_cuda::open()?.name())
}

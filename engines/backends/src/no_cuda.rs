//! What `cuda.rs` answers in a build without CUDA.

use std::sync::Arc;

use anyhow::{Result, bail};
use titan_ops::{Backend, Manifest, Precision};

const NOT_BUILT: &str =
    "the cuda engine is not in this build; use --engine cpu, or build with --features cuda";

pub fn check_available() -> Result<()> {
    bail!(NOT_BUILT)
}

pub fn open(_manifest: Arc<Manifest>, _precision: Precision) -> Result<Box<dyn Backend>> {
    bail!(NOT_BUILT)
}

pub fn check_kernels(_threads: usize) -> Result<Vec<(String, Result<String>)>> {
    bail!(NOT_BUILT)
}

pub fn gpu_name() -> Result<String> {
    bail!(NOT_BUILT)
}

//! What `mlx.rs` answers in a build without MLX.

use std::sync::Arc;

use anyhow::{Result, bail};
use titan_ops::{Backend, Manifest};

pub const IS_BUILT: bool = false;
const NOT_BUILT: &str = "the mlx engine is not in this build; use --engine cpu";

pub fn check_available() -> Result<()> {
    bail!(NOT_BUILT)
}

pub fn device_name() -> &'static str {
    "none"
}

pub fn open(_manifest: Arc<Manifest>) -> Result<Box<dyn Backend>> {
    bail!(NOT_BUILT)
}

pub fn check_install(_manifest: &Manifest) -> Result<String> {
    bail!(NOT_BUILT)
}

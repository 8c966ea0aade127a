//! Stands in for `device.rs` in a build without the `cuda` feature.

use anyhow::{Result, bail};

use crate::driver::Driver;

const NOT_BUILT: &str =
    "the cuda engine is not in this build; use --engine cpu, or build with --features cuda";

pub fn check_present() -> Result<()> {
    bail!(NOT_BUILT)
}

pub fn open() -> Result<Box<dyn Driver>> {
    bail!(NOT_BUILT)
}

//! The MLX engine, in a build that has it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use titan_mlx::{Install, MlxBackend, Precision};
use titan_ops::{Backend, Manifest};

pub use titan_mlx::device_name;

pub const IS_BUILT: bool = true;
/// Enough that a copy of even the scales would dwarf a matmul's own buffers.
const TABLE_SLOTS: usize = 2048;

pub fn check_available() -> Result<()> {
    Ok(())
}

pub fn open(manifest: Arc<Manifest>) -> Result<Box<dyn Backend>> {
    let precision = match std::env::var("TITAN_MLX_PRECISION").unwrap_or_default().as_str() {
        "" => Precision::best_for(&manifest),
        "f32" => Precision::F32,
        "stored" => Precision::Stored,
        other => bail!("TITAN_MLX_PRECISION is {other:?}; it must be `f32` or `stored`"),
    };
    Ok(Box::new(MlxBackend::new(manifest, precision)?))
}

pub fn check_install(manifest: &Manifest) -> Result<String> {
    let Install { table_bytes, smallest_view_bytes, extra_bytes, seen } =
        titan_mlx::measure_install(manifest, TABLE_SLOTS)?;
    let measured = format!("{extra_bytes} bytes allocated beside a table of {table_bytes}");
    ensure!(seen, "MLX did not see what was written to a slot");
    ensure!(extra_bytes < smallest_view_bytes, "part of the table was copied: {measured}");
    Ok(format!("every view lies in the table; {measured}"))
}

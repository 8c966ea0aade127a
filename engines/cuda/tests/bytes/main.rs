mod batches;
mod chunkers;
#[cfg(target_os = "linux")]
mod cuda;
mod files;
mod fixtures;
mod limits;
mod reuse;
mod support;

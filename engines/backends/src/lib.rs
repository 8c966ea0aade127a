//! The back ends in this build, and their self-test. No other crate asks whether MLX or CUDA is
//! compiled in.

#[cfg_attr(not(feature = "cuda"), path = "no_cuda.rs")]
mod cuda;
mod kind;
#[cfg_attr(
    any(feature = "mlx", all(feature = "metal", target_os = "macos", target_arch = "aarch64")),
    path = "mlx.rs"
)]
#[cfg_attr(
    not(any(
        feature = "mlx",
        all(feature = "metal", target_os = "macos", target_arch = "aarch64")
    )),
    path = "no_mlx.rs"
)]
mod mlx;
pub mod selftest;

pub use kind::BackendKind;
pub use titan_cpu::{CpuSettings, instruction_set};

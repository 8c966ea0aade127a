//! The back end for an NVIDIA GPU, whose operations launch the kernels in `kernels/`.
//!
//! Only `device` needs the `cuda` feature. The rest is written over a [`Driver`], so that the tests
//! run the same launches on an emulation.

mod attention;
mod backend;
#[cfg_attr(not(feature = "cuda"), path = "no_device.rs")]
mod device;
mod driver;
mod kv_cache;
mod linear;
mod recurrent;
mod recurrent_state;
mod rows;
mod selftest;
mod spans;
mod weights;
mod working_memory;

pub use backend::CudaBackend;
pub use device::{check_present, open};
pub use driver::{Driver, Gemm, Launch};
pub use selftest::check_kernels;

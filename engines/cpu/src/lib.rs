//! The CPU back end: SIMD kernels on quantised bytes and on floats.
//!
//! Every output is one fixed sequence of operations on its own inputs. Tiles and threads only
//! decide which outputs are computed together, so results are bit-identical however work is split.

// Indexed loops over small constants unroll into registers, and unlike closures they are always
// compiled with the caller's instruction set.
#![allow(clippy::needless_range_loop)]

mod aligned;
mod backend;
mod buffers;
#[allow(unsafe_code)]
mod grid;
mod kernels;
mod ops;
#[allow(unsafe_code)]
mod pool;
mod settings;
#[allow(unsafe_code)]
mod simd;
mod state;
mod threads;
mod weights;
mod working_memory;

pub use backend::CpuBackend;
pub use settings::CpuSettings;

/// The name of the instructions that the kernels use on this machine.
pub fn instruction_set() -> &'static str {
    simd::Isa::best().name()
}

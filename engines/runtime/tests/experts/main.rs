//! The runtime on the CPU back end, with native hooks in place of plugins: models with experts, and
//! what must hold for every family.

mod batches;
mod converted;
#[allow(unsafe_code)]
mod counting;
mod families;
mod fp8;
mod gguf;
mod long_steps;
mod memory;
mod mixed_layers;
mod reads;
mod routing;
mod serving;
mod store;
mod support;
mod traffic;
mod turns;
mod variants;
mod windows;

//! H-Net, Bolmo and GPT-NeoX on the CPU.

mod batches;
mod chunkers;
mod files;
mod fixtures;
mod limits;
mod reuse;
mod support;
mod upstream;

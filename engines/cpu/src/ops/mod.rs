//! The operations, each of which spreads its kernels over the threads.

pub mod attention;
pub mod chunking;
mod context;
pub mod convolution;
pub mod delta_rule;
pub mod experts;
pub mod indexer;
pub mod latent;
pub mod linear;
pub mod mamba;
pub mod mlstm;
mod streams;

pub use context::{BEST_STEP, Context};

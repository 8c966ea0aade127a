//! The parts that several families are made of.

mod attention;
mod boundaries;
mod causal_lm;
mod mlp;

pub use attention::SelfAttention;
pub use boundaries::boundary_cosines;
pub use causal_lm::{CausalLm, DecoderLayer, pre_norms};
pub use mlp::{Mlp, SparseMoe};

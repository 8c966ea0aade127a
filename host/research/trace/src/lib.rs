//! Routing traces: which experts a model picked for each token, and what a plugin could have seen.
//!
//! A trace is a safetensors file, which `docs/traces.md` describes. A *row* is one token fed to
//! the model, and rows are numbered through the whole trace. A plain cache's trace is a list of keys.

mod bytes;
mod header;
mod keys;
mod sequence;
mod tensor;
mod trace;
mod writer;

pub use keys::read_keys;
pub use sequence::{Sequence, Split, check_family};
pub use trace::{Holds, Trace};
pub use writer::{Recording, Writer};

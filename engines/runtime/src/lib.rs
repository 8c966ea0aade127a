//! Steps a model of any family over many sequences, within a memory budget.
//!
//! A [`Runtime`] holds a model on a back end, and its sequences. A step is a ragged batch of some
//! tokens from each of some of them; `step.rs` has the loop. The runtime does for the model all
//! that involves the disk, plugins or the caller: `experts/` routes and streams experts, and
//! `chunking.rs` asks chunkers. [`serving`] makes the steps out of many requests.

mod batch;
mod budget;
mod chunking;
mod entry;
mod experts;
mod load;
mod long_step;
mod options;
mod ranks;
mod rewind;
mod router;
mod routes;
mod runtime;
mod sequences;
mod services;
pub mod serving;
mod stats;
mod step;

pub use budget::{ContextFull, MemoryBudget};
pub use chunking::StageChunker;
pub use entry::SequenceId;
pub use experts::Observer;
pub use long_step::{Interrupted, StepProgress, Watcher};
pub use options::{Memory, Options};
pub use ranks::Link;
pub use rewind::header_len;
pub use runtime::Runtime;
pub use sequences::Snapshot;
pub use services::{Activity, LogitsSink};
pub use stats::{DeviceWork, Stats, Times, Traffic};
pub use step::Input;
pub use titan_models::Feed;
pub use titan_offload::Reads;
pub use titan_ops::{Demand, KV_BLOCK, OutOfMemory};

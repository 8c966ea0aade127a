//! The engine's own cache, replayed over traces with a model of the disk.
//!
//! Counts come from `titan_cache`, as a live run's do. Only the clock is a model.

mod disk;
mod network;
mod rank;
mod replay;
mod timing;
mod workload;

pub use disk::PluginClock;
pub use network::Network;
pub use replay::{Cell, Outcome, Timeline, Totals, simulate};
pub use timing::Timing;
pub use workload::Workload;

//! A simulated LLM server with a prefix cache, driven by request traces.
//!
//! A [`Trace`] is sampled into a [`Workload`], which a [`Server`] serves with the step times of a
//! [`Profile`] and the evictions of a policy. A [`Summary`] turns each [`Outcome`] into a cell.

mod cost;
mod prompts;
mod search;
mod server;
mod summary;
mod table;
mod topology;
mod trace;
mod workload;

pub use cost::{Batch, Extrapolation, Measurements, Profile, StepTimes, Transformer};
pub use prompts::Prompts;
pub use search::{Bracket, highest_load};
pub use server::{MAX_REPLICAS, Outcome, Routing, Served, Server, Step};
pub use summary::{Summary, statistics};
pub use topology::Topology;
pub use trace::{Generator, LoggedRequest, LoggedServer, MAX_TOKENS, Trace};
pub use workload::{Arrival, Workload};

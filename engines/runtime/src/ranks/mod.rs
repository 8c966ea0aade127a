//! What the ranks of one model say to each other.
//!
//! Rank 0 leads: it holds the dense weights and the KV cache. The others follow, and hold only
//! routers and their own experts. A step is
//!
//! ```text
//! leader                                follower
//!              Order::Step         ->
//! attention    residuals           ->   routing, policy, predictor      in each
//! own experts                           own experts                     layer
//! the sum      <-  an output for each pick
//!              <-  Report
//! ```
//!
//! Every rank routes the same residuals with the same arithmetic, so they agree on the picks
//! without sending them, and plugins have all their signals on every rank.

mod followers;
mod protocol;

pub(crate) use followers::Followers;
pub use protocol::Link;
pub(crate) use protocol::{Order, Report, ReportedFault, message_bytes};

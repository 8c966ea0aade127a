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

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use titan_cache::{ExpertShard, Phase};
use titan_checkpoint::Architecture;
use titan_hooks::{Fault, Role};

use crate::Stats;
pub(crate) use followers::Followers;

/// Carries whole messages between ranks, in order.
pub trait Link {
    fn shard(&self) -> ExpertShard;

    /// May wait until the other rank receives.
    fn send(&mut self, to: usize, message: &[u8]) -> Result<()>;

    /// Waits for that rank's next message, and replaces `message` with it.
    fn receive(&mut self, from: usize, message: &mut Vec<u8>) -> Result<()>;
}

impl dyn Link + '_ {
    /// Returns the bytes sent.
    pub fn send_json(&mut self, to: usize, value: &impl Serialize) -> Result<usize> {
        let message = serde_json::to_vec(value)?;
        self.send(to, &message).map(|()| message.len())
    }

    /// Leaves the message in `buffer`.
    pub fn receive_json<T: DeserializeOwned>(
        &mut self,
        from: usize,
        buffer: &mut Vec<u8>,
    ) -> Result<T> {
        self.receive(from, buffer)?;
        serde_json::from_slice(buffer)
            .with_context(|| format!("rank {from} sent what this rank cannot read"))
    }
}

/// A back end's activations, as rows of `hidden_size` floats in native byte order.
pub trait Rows {
    /// Starts a layer at its router, in place of `embed` and `attend`.
    fn set_residuals(&mut self, rows: &[u8]);

    fn residual(&self, token: usize) -> &[u8];

    /// One of the layer's expert outputs, counted as in [`crate::Share`].
    fn output(&self, index: usize) -> &[u8];

    /// Appends expert outputs that were computed elsewhere.
    fn append_outputs(&mut self, rows: &[u8]);
}

/// The most that one message can be: an output for every pick of a step.
pub(crate) fn message_bytes(model: &Architecture, chunk: usize) -> usize {
    chunk * model.top_k * model.hidden_size * size_of::<f32>()
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    BeginSequence,
    Step { tokens: Vec<u32>, position: usize, phase: Phase },
    Stop,
}

/// What a follower says when it is ready for an order.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub stats: Stats,
    pub slots: usize,
    /// Those since its last report.
    pub faults: Vec<ReportedFault>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReportedFault {
    plugin: String,
    is_policy: bool,
    cause: String,
}

impl ReportedFault {
    pub fn of(Fault { plugin, role, cause }: &Fault) -> Self {
        Self { plugin: plugin.clone(), is_policy: *role == Role::Policy, cause: cause.clone() }
    }

    fn on(self, rank: usize) -> Fault {
        let role = if self.is_policy { Role::Policy } else { Role::Predictor };
        Fault { plugin: self.plugin, role, cause: format!("on rank {rank}: {}", self.cause) }
    }
}

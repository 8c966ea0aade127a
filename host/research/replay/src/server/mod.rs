//! The simulated server: the scheduler and the block pool of `serve`, with a model of time.

mod balancer;
mod next_uses;
mod outcome;
mod simulation;

use anyhow::{Result, ensure};

use crate::Topology;
use crate::workload::{Request, Workload};

pub use balancer::{MAX_REPLICAS, Routing};
pub use outcome::{Outcome, Served, Step};

/// The most slots that a run may fill. Each takes about 100 bytes, and more in the policy.
const MAX_SLOTS: usize = 1 << 25;

#[derive(Clone, Copy, Debug)]
pub struct Server {
    pub topology: Topology,
    /// Slots in the pool.
    pub blocks: usize,
    /// The most tokens in a step.
    pub token_budget: usize,
    /// Whether a request ends with its first token.
    pub prefill_only: bool,
}

impl Server {
    /// The slots that the workload can fill: a larger pool would behave the same.
    /// Refuses a request that is longer than the pool, unless it is from a log of `serve`, which
    /// lets one run alone.
    pub fn slots(&self, workload: &Workload) -> Result<usize> {
        ensure!(self.token_budget > 0, "the token budget must be at least 1");
        ensure!(self.topology.max_running > 0, "at least 1 request must be allowed to run");
        // The last output is never fed back, so it takes no room.
        let tokens = |request: &Request| request.prompt + self.outputs(request) - 1;
        let blocks = |request: &Request| tokens(request).div_ceil(workload.block_tokens);
        if let Some(largest) = workload.requests.iter().rev().max_by_key(|request| blocks(request))
        {
            ensure!(
                blocks(largest) <= self.blocks || workload.logged.is_some(),
                "the request on line {} can never fit: its {} tokens need {} blocks of {}, \
                 and the pool has {}",
                largest.line,
                tokens(largest),
                blocks(largest),
                workload.block_tokens,
                self.blocks
            );
        }
        let slots = workload.requests.iter().map(blocks).sum::<usize>().min(self.blocks).max(1);
        ensure!(slots <= MAX_SLOTS, "the run would fill {slots} blocks; the limit is {MAX_SLOTS}");
        Ok(slots)
    }

    pub(crate) fn outputs(&self, request: &Request) -> usize {
        if self.prefill_only { 1 } else { request.outputs }
    }
}

//! The server: vLLM's scheduler, first come first served with chunked prefill, over a block pool.

mod directory;
mod next_uses;
mod outcome;
mod pool;
mod scheduler;

use anyhow::{Result, ensure};
use titan_cache::Slot;

use crate::Topology;
use crate::workload::{Request, Workload};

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

/// A request on its way through the server.
struct Sequence {
    request: usize,
    /// The prompt, and the outputs so far. The next output comes when all are computed.
    tokens: usize,
    computed: usize,
    /// Tokens in the step that is running.
    scheduled: usize,
    slots: Vec<Slot>,
    queued_at_ms: f64,
}

/// The last token must be computed, so a prompt that is all cached redoes a whole block.
fn reusable_blocks(tokens: usize, block_tokens: usize) -> usize {
    (tokens - 1) / block_tokens
}

impl Server {
    /// The slots that the workload can fill: a larger pool would behave the same.
    /// Refuses a workload with a request that could never finish.
    pub fn slots(&self, workload: &Workload) -> Result<usize> {
        ensure!(self.token_budget > 0, "the token budget must be at least 1");
        ensure!(self.topology.max_running > 0, "at least 1 request must be allowed to run");
        // The last output is never fed back, so it takes no room.
        let tokens = |request: &Request| request.prompt + self.outputs(request) - 1;
        let blocks = |request: &Request| tokens(request).div_ceil(workload.block_tokens);
        if let Some(largest) = workload.requests.iter().rev().max_by_key(|request| blocks(request))
        {
            ensure!(
                blocks(largest) <= self.blocks,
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

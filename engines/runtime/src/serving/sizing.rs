//! How the memory is shared between the prefix cache and the experts' slots.

use titan_ops::{KV_BLOCK, StateId};

use crate::Runtime;

/// The most that the cache takes unless it is told to.
const MAX_BYTES: u64 = 8 << 30;
/// On MLX a block is two buffers in each layer, and Metal allows half a million.
const MAX_BLOCKS: u64 = 4096;
/// What the pool and its policy keep of one block.
const BOOKKEEPING: u64 = 2 << 10;
const MAX_PARALLEL: u64 = 8;
/// Each request that runs by default has room for at least this many tokens.
const USUAL_TOKENS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The most requests that run at once.
    pub parallel: usize,
    /// The most tokens in a step.
    pub token_budget: usize,
    /// Slots in the pool, which running requests and cached blocks share.
    pub blocks: usize,
    pub block_bytes: u64,
    /// The memory for checkpoints. None if nothing outlasts its request.
    pub checkpoint_bytes: Option<u64>,
}

impl Sizes {
    /// The defaults, for a runtime with no sequence. The cache gets half of the memory that is left
    /// beside all the slots, or a quarter of what is left beside the fewest, whichever is more.
    pub fn of(runtime: &Runtime, token_budget: usize) -> Self {
        let [spare, above_least] = runtime.budget.spare(runtime.backend(), runtime.slots());
        let bytes = (spare / 2).max(above_least / 4).min(MAX_BYTES);
        // A back end may round a state up to several blocks.
        let sixteen = |id| runtime.backend.state_bytes(StateId(id), 16 * KV_BLOCK, 1);
        let block_bytes = runtime.paged_states().map(sixteen).sum::<u64>() / 16 + BOOKKEEPING;
        let checkpoint_bytes = match (runtime.has_blocks(), runtime.needs_checkpoints()) {
            (false, _) => bytes / 8 * 7,
            (true, true) => bytes / 2,
            (true, false) => bytes / 8,
        };
        // From disk, a batch gains only if its tokens pick many of the same experts.
        let shares_reads = runtime.model.expert_shape().is_none_or(|it| 4 * it.top_k >= it.experts);
        let gains = shares_reads || runtime.slots() == runtime.budget.all_slots;
        let blocks = ((bytes - checkpoint_bytes) / block_bytes).clamp(1, MAX_BLOCKS);
        let requests = spare / runtime.sequence_bytes(|_| USUAL_TOKENS).max(1);
        let requests = requests.min(blocks / (USUAL_TOKENS / KV_BLOCK) as u64);
        Self {
            parallel: if gains { requests.clamp(1, MAX_PARALLEL) as usize } else { 1 },
            token_budget: token_budget.min(runtime.max_step()),
            blocks: blocks as usize,
            block_bytes,
            checkpoint_bytes: Some(checkpoint_bytes),
        }
    }

    /// With this many requests at once. One that always runs alone holds up no other's answer, so
    /// it may take long steps.
    pub fn with_parallel(self, runtime: &Runtime, parallel: usize) -> Self {
        let is_long = parallel == 1 && runtime.takes_long_steps();
        let token_budget = if is_long { runtime.max_long_step() } else { self.token_budget };
        Self { parallel, token_budget, ..self }
    }
}

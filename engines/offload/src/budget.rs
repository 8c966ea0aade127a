//! How many slots the memory allows, as the KV cache grows.

use std::fmt;

use anyhow::{Result, ensure};
use titan_cache::{ExpertCache, ExpertShard};
use titan_checkpoint::{Architecture, MoeModel};
use titan_hooks::ModelShape;

use crate::disk::slot_bytes;
use crate::ranks;
use crate::routes::Routes;
use crate::{Backend, Device, MAX_LOGIT_ROWS, Options};

/// The sequence cannot grow. The decoder is unchanged and can be rewound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Full {
    Context { needed: usize, context: usize },
    Memory { needed: usize, budget: u64, minimum: u64 },
}

impl fmt::Display for Full {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Context { needed, context } => {
                write!(f, "{needed} tokens do not fit in the context of {context}")
            }
            Self::Memory { needed, budget, minimum } => write!(
                f,
                "{needed} tokens need at least {} MiB of memory, and the budget is {}",
                minimum.div_ceil(MIB),
                size(budget)
            ),
        }
    }
}

impl std::error::Error for Full {}

/// The model cannot start at all. `minimum` would hold it and a sequence of `tokens`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooSmall {
    pub budget: u64,
    pub minimum: u64,
    pub tokens: usize,
}

impl fmt::Display for TooSmall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budget = size(self.budget);
        write!(f, "a memory budget of {budget} is too small: the minimum for this model")?;
        if self.tokens > 1 {
            write!(f, " and {} tokens", self.tokens)?;
        }
        write!(f, " is {} MiB", self.minimum.div_ceil(MIB))
    }
}

impl std::error::Error for TooSmall {}

/// Whether the model can start. If not, prices a sequence of `tokens`, up to the context.
pub fn check_memory(
    model: &MoeModel,
    backend: &dyn Backend,
    options: &Options,
    tokens: usize,
) -> Result<(), TooSmall> {
    let budget = Budget::new(model, backend, options);
    if budget.slots(backend, 1) >= budget.least_slots {
        return Ok(());
    }
    let tokens = tokens.min(budget.context).max(1);
    let minimum = budget.total(backend, tokens, budget.least_slots);
    Err(TooSmall { budget: budget.limit, minimum, tokens })
}

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// Rounded down, in the largest unit that leaves something.
fn size(bytes: u64) -> String {
    match bytes {
        ..KIB => format!("{bytes} B"),
        KIB..MIB => format!("{} KiB", bytes / KIB),
        MIB.. => format!("{} MiB", bytes / MIB),
    }
}

pub(crate) struct Budget {
    limit: u64,
    /// All but the slots and the KV cache.
    fixed: u64,
    pub slot_bytes: u64,
    least_slots: usize,
    pub all_slots: usize,
    pub context: usize,
    pub chunk: usize,
    /// The longest message to or from another rank.
    pub message_bytes: usize,
}

impl Budget {
    pub fn new(model: &MoeModel, backend: &dyn Backend, options: &Options) -> Self {
        let architecture = &model.architecture;
        let context = options.context.unwrap_or(architecture.max_positions);
        let chunk = options.prefill_chunk.min(context).max(1);
        let logits = MAX_LOGIT_ROWS * architecture.vocabulary * size_of::<f32>();
        let layout = backend.device().map(Device::layout);
        let Options { shard, pooling, .. } = *options;
        let message_bytes =
            if shard == ExpertShard::WHOLE { 0 } else { ranks::message_bytes(architecture, chunk) };
        Self {
            limit: options.memory.map_or(u64::MAX, |memory| memory.budget),
            fixed: options.memory.map_or(0, |memory| memory.overhead)
                + backend.fixed_bytes(chunk)
                + (Routes::bytes(architecture, chunk) + logits + message_bytes) as u64,
            slot_bytes: layout.map_or_else(|| slot_bytes(model), |it| it.slot_bytes) as u64,
            least_slots: ExpertCache::least_slots_for(shard, shape(architecture), pooling),
            all_slots: architecture.layers * shard.count(architecture.experts),
            context,
            chunk,
            message_bytes,
        }
    }

    /// The slots to start with.
    pub fn first_slots(&self, backend: &dyn Backend, wanted: Option<usize>) -> Result<usize> {
        let affordable = self.slots(backend, 1);
        let needed = wanted.map_or(self.least_slots, |wanted| wanted.min(self.all_slots));
        ensure!(
            affordable >= needed,
            "a memory budget of {} is too small: the minimum for this {} is {} MiB",
            size(self.limit),
            if wanted.is_some() { "capacity" } else { "model" },
            self.total(backend, 1, needed).div_ceil(MIB)
        );
        Ok(if wanted.is_some() { needed } else { affordable })
    }

    /// The most slots that leave room for a sequence of this length.
    pub fn slots(&self, backend: &dyn Backend, positions: usize) -> usize {
        let spare = self.limit.saturating_sub(self.total(backend, positions, 0));
        (spare / self.slot_bytes).min(self.all_slots as u64) as usize
    }

    pub fn check(&self, backend: &dyn Backend, needed: usize) -> Result<(), Full> {
        if needed > self.context {
            return Err(Full::Context { needed, context: self.context });
        }
        let minimum = self.total(backend, needed, self.least_slots);
        if minimum > self.limit {
            return Err(Full::Memory { needed, budget: self.limit, minimum });
        }
        Ok(())
    }

    fn total(&self, backend: &dyn Backend, positions: usize, slots: usize) -> u64 {
        self.fixed + backend.kv_bytes(positions, self.chunk) + slots as u64 * self.slot_bytes
    }
}

pub(crate) fn shape(architecture: &Architecture) -> ModelShape {
    ModelShape {
        layers: architecture.layers as u32,
        experts: architecture.experts as u32,
        top_k: architecture.top_k as u32,
        hidden_size: architecture.hidden_size as u32,
        vocabulary: architecture.vocabulary as u32,
    }
}

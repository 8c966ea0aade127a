use std::path::PathBuf;

use anyhow::{Result, ensure};
use titan_cache::{ExpertCache, ExpertShard, Pooling};
use titan_hooks::ModelShape;
use titan_offload::ReaderOptions;

/// A limit on the whole process, or on a GPU with memory of its own, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub budget: u64,
    /// The part of the budget that the caller uses itself.
    pub overhead: u64,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub memory: Option<Memory>,
    /// The longest sequence; by default the model's own limit, if it has one.
    pub context: Option<usize>,
    /// Fail on a plugin's fault instead of falling back.
    pub strict: bool,
    /// The folder of Bolmo's subword tokenizer, instead of the one that its config names.
    pub subwords: Option<PathBuf>,

    // The rest is for models with experts.
    /// Slots per layer; by default as many as `memory` allows.
    pub capacity: Option<usize>,
    pub pooling: Pooling,
    /// Bypass the page cache. This happens anyway when the experts do not all fit in `memory`.
    pub direct_io: bool,
    pub reader: ReaderOptions,
    /// By default the model's top-k.
    pub guesses_per_layer: Option<usize>,
    /// The most tokens in one step. Its memory is set aside before the slots take the rest.
    pub prefill_chunk: usize,
    /// The most tokens in a step of one prompt alone, while some experts have no slot. Only the CPU
    /// takes such long steps, and only without ranks.
    pub long_step: usize,
    /// Unless it is the whole, the runtime must then lead or follow.
    pub shard: ExpertShard,
}

impl Options {
    /// Refuses a `capacity` that leaves some pool without room for one token's picks in a layer.
    pub fn check_capacity(&self, model: ModelShape) -> Result<()> {
        let slots = ExpertCache::least_slots_for(self.shard, model, self.pooling);
        let (least, top_k) = (slots.div_ceil(model.layers as usize), model.top_k);
        let capacity = self.capacity.unwrap_or(least);
        ensure!(
            capacity >= least,
            "a capacity of {capacity} is below the minimum of {least}: \
             this model's top-k picks {top_k} experts in each layer"
        );
        Ok(())
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memory: None,
            context: None,
            strict: false,
            subwords: None,
            capacity: None,
            pooling: Pooling::default(),
            direct_io: false,
            reader: ReaderOptions::default(),
            guesses_per_layer: None,
            prefill_chunk: 256,
            long_step: 0,
            shard: ExpertShard::WHOLE,
        }
    }
}

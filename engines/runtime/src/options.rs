use std::path::PathBuf;

use titan_cache::{ExpertShard, Pooling};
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
    /// Unless it is the whole, the runtime must then lead or follow.
    pub shard: ExpertShard,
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
            shard: ExpertShard::WHOLE,
        }
    }
}

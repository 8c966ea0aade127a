use titan_cache::{ExpertShard, Pooling};

/// A limit on the whole process, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub budget: u64,
    /// The part of the budget that the caller uses itself.
    pub overhead: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Slots per layer; by default as many as `memory` allows.
    pub capacity: Option<usize>,
    pub memory: Option<Memory>,
    pub pooling: Pooling,
    /// Bypass the page cache. This happens anyway when the experts do not all fit in `memory`.
    pub direct_io: bool,
    /// Threads that read experts.
    pub readers: usize,
    /// By default the model's top-k.
    pub guesses_per_layer: Option<usize>,
    /// Read every guess at once, rather than likely ones when the disk is idle.
    pub eager_guesses: bool,
    /// The longest sequence; by default the model's own limit.
    pub context: Option<usize>,
    /// The most tokens in one step of a prompt.
    pub prefill_chunk: usize,
    /// Fail on a plugin's fault instead of falling back.
    pub strict: bool,
    /// Unless it is the whole, the decoder must then lead or follow.
    pub shard: ExpertShard,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            capacity: None,
            memory: None,
            pooling: Pooling::default(),
            direct_io: false,
            readers: 4,
            guesses_per_layer: None,
            eager_guesses: false,
            context: None,
            prefill_chunk: 256,
            strict: false,
            shard: ExpertShard::WHOLE,
        }
    }
}

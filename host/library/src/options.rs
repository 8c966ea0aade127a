//! How to load a model.

use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};

/// The model that the command line runs when it is given none.
pub const DEFAULT_MODEL: &str = "ibm-granite/granite-3.1-1b-a400m-instruct";

/// The upper limit of counts that size a buffer before the model can be asked about them.
pub const MAX_COUNT: u64 = 1 << 24;
/// The upper limit of counts of threads.
pub const MAX_THREADS: u64 = 512;

/// How to load a model. Start from [`Options::default`], which suits any model, and set fields.
///
/// Most fields are the command line's flags of the same name. Sizes are in bytes. A model without
/// experts refuses the options that are about experts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The back end that computes (`--engine`). By default it is MLX on Apple silicon, and the CPU
    /// elsewhere, for GGUF files and for byte models.
    pub backend: Option<Backend>,
    /// How to quantise a model that is not yet quantised. By default a model with experts gets
    /// [`Quant::Q4`], and any other [`Quant::None`], or [`Quant::Half`] on CUDA.
    pub quant: Option<Quant>,
    /// The number of threads that compute. By default there is one for each core.
    pub threads: Option<usize>,
    /// The memory budget of the whole process. By default it is the memory that is available.
    pub memory: Option<u64>,
    /// The part of `memory` to leave free for what the caller allocates after loading.
    pub reserved_memory: u64,
    /// The most tokens in a sequence. By default it is the model's own limit.
    pub context: Option<usize>,
    /// How many tokens of a prompt go through the model in one step. By default that is 256, or
    /// up to 8,192 for a prompt that runs alone while experts are read from disk.
    pub prefill_chunk: Option<usize>,

    /// How many experts of each layer to keep in memory. By default, as many as fit.
    pub capacity: Option<usize>,
    /// Whether the layers share their slots. By default they do under the default policy, unless
    /// every expert fits.
    pub pool: Option<Pool>,
    /// Whether to read experts past the page cache, even when the model would fit in it.
    pub nocache: bool,
    /// Whether to fill every slot while loading.
    pub preload: bool,
    /// The number of threads that read experts.
    pub prefetch_workers: usize,
    /// How many experts the predictor may prefetch for each layer (`--m`). By default it is the
    /// number that the model routes a token to.
    pub prefetch_per_layer: Option<usize>,
    /// Whether to read every predicted expert at once, rather than the likely ones when the disk
    /// is idle.
    pub issue_all: bool,

    /// The plugins (`--plugin`). Each is a `.wasm` file or a bundled name, optionally followed by
    /// `:key=value,...`. A role that none of them fills gets its default plugin, and `none` turns
    /// prediction off. A byte model takes one chunker for all its stages, or one for each.
    pub plugins: Vec<String>,
    /// Whether to let a rerouter change which experts run, and so the output, in order to read
    /// less. It is the default rerouter unless `plugins` names one, and there is then no default
    /// predictor. Answers depend on what the slots hold, and so on all that the engine ran before.
    pub lossy: bool,
    /// Whether a plugin's fault is an error. Otherwise the engine goes on without that plugin.
    pub strict: bool,
    /// Whether to swap in a plugin's new build when its file changes.
    pub watch: bool,
    /// The fuel for each call of a plugin, roughly in instructions. By default it is 500 million,
    /// plus 1 million for each item passed in.
    pub plugin_fuel: Option<u64>,
    /// The memory for each plugin. By default it is what the plugin starts with plus 1/32 of
    /// `memory`, and at most 256 MiB.
    pub plugin_memory: Option<u64>,

    /// Whether to leave out the chat template, so that messages are continued as plain text.
    pub raw: bool,
    /// Whether to leave out the tokenizer. Prompts must then be token ids, and answers have no text
    /// and no stop tokens.
    pub skip_tokenizer: bool,
    /// Whether the engine will only score. The whole text is then known in advance, so a chunker
    /// may look at the next byte on any model.
    pub score_only: bool,
    /// The folder of Bolmo's subword tokenizer. By default it is the one that its config names.
    pub subwords: Option<PathBuf>,
    /// The folder for quantised models and compiled plugins. By default it is `$TITAN_CACHE`, or
    /// else `titan` in the user's cache folder. Downloads go to Hugging Face's own cache.
    pub cache: Option<PathBuf>,

    pub(crate) internal: InternalOptions,
}

/// Has another process put a component in the cache of compiled plugins.
pub type Compiler = fn(&Path, &[u8]) -> anyhow::Result<()>;

/// The options that only this project's own commands set.
#[derive(Clone, Debug, Default)]
pub struct InternalOptions {
    /// What compiles users' plugins. Without one, they are compiled in this process.
    pub compiler: Option<Compiler>,
    /// A plugin that is used as the policy alone, whatever else it exports.
    pub policy: Option<String>,
    /// A plugin that is used as the predictor alone, whatever else it exports.
    pub predictor: Option<String>,
    /// The rerouter, whatever other plugins export.
    pub rerouter: Option<String>,
    /// Whether the experts' gate and up matmuls have one dispatch each, instead of sharing one.
    pub separate_projections: bool,
    /// Whether to refuse a model without experts.
    pub needs_experts: bool,
    /// Whether no prompt will go on from another. A prompt then takes the plain steps that a
    /// simulation assumes, and is not split where a chat would keep a copy of the state.
    pub single_turns: bool,
}

/// What computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The processor, with the widest vector instructions that it has.
    Cpu,
    /// Apple's MLX. Except on Apple silicon it needs the feature `mlx`.
    Mlx,
    /// An NVIDIA GPU, for models without experts. It needs the feature `cuda`.
    Cuda,
}

/// How many bits a weight takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quant {
    /// Four bits, for models with experts.
    Q4,
    /// Eight bits.
    Q8,
    /// 16-bit floats (`--quant 16`), for models without experts.
    Half,
    /// The weights as they are stored, with all arithmetic in f32.
    None,
}

/// Which experts compete for the same slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pool {
    /// Each layer has slots of its own.
    Layer,
    /// All layers share the slots.
    Global,
}

impl Default for Options {
    fn default() -> Self {
        let runtime = titan_runtime::Options::default();
        Self {
            backend: None,
            quant: None,
            threads: None,
            memory: None,
            reserved_memory: 0,
            context: None,
            prefill_chunk: None,
            capacity: None,
            pool: None,
            nocache: false,
            preload: false,
            prefetch_workers: runtime.reader.threads,
            prefetch_per_layer: None,
            issue_all: false,
            plugins: Vec::new(),
            lossy: false,
            strict: false,
            watch: false,
            plugin_fuel: None,
            plugin_memory: None,
            raw: false,
            skip_tokenizer: false,
            score_only: false,
            subwords: None,
            cache: None,
            internal: InternalOptions::default(),
        }
    }
}

impl Options {
    /// The tokens in a step of the usual size.
    pub(crate) fn usual_chunk(&self) -> usize {
        self.prefill_chunk.unwrap_or(titan_runtime::Options::default().prefill_chunk)
    }

    /// Refuses numbers that no model could take.
    pub(crate) fn check_ranges(&self) -> Result<()> {
        const MAX_BYTES: u64 = 1 << 60;
        let wide = |count: Option<usize>| count.map(|count| count as u64);
        let ranges = [
            ("--threads", wide(self.threads), 1..=MAX_THREADS),
            ("--prefetch-workers", wide(Some(self.prefetch_workers)), 1..=MAX_THREADS),
            ("--m", wide(self.prefetch_per_layer), 1..=MAX_COUNT),
            ("--context", wide(self.context), 1..=MAX_COUNT),
            ("--prefill-chunk", wide(self.prefill_chunk), 1..=MAX_COUNT),
            ("--memory", self.memory, 1..=MAX_BYTES),
            ("reserved_memory", Some(self.reserved_memory), 0..=MAX_BYTES),
            ("--plugin-memory", self.plugin_memory, 1..=MAX_BYTES),
            ("--plugin-fuel", self.plugin_fuel, 1..=u64::MAX),
        ];
        for (name, value, range) in ranges {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let (least, most) = range.into_inner();
                let message = format!("{name} must be from {least} to {most}, and is {value}");
                return Err(Error::new(ErrorKind::InvalidOptions, message));
            }
        }
        Ok(())
    }

    /// How to pack a model with experts; none to run its stored weights.
    pub(crate) fn packing(&self) -> Option<titan_checkpoint::Quant> {
        match self.quant {
            None | Some(Quant::Q4) => Some(titan_checkpoint::Quant::Q4),
            Some(Quant::Q8) => Some(titan_checkpoint::Quant::Q8),
            Some(Quant::Half | Quant::None) => None,
        }
    }
}

impl Pool {
    /// Its name in records.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Layer => "layer",
            Self::Global => "global",
        }
    }
}

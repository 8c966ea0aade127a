//! Flags that several commands share, and the library's options that they stand for.
//!
//! `bench` names a cell by a hash of these structs, so their serialised form must not change.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Arg, Args, ValueEnum};
use serde::{Deserialize, Serialize};
use titan::internal::{MAX_COUNT, MAX_THREADS, OptionsExt};
use titan::{DEFAULT_MODEL, GenerationOptions, Options};
use titan_cache::Pooling;
use titan_sandbox::Limits;

use super::size;

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Model")]
pub struct SourceFlags {
    /// A Hugging Face model id or URL, a folder, a GGUF or .pt file, or random:NAME
    #[arg(short, long, value_name = "ID|PATH", default_value = DEFAULT_MODEL)]
    pub model: String,
    /// How to quantise a model that is not yet quantised; 16 is for models without experts
    /// [default: q4 for expert models, else none, or 16 with cuda]
    #[arg(long, ignore_case = true)]
    pub quant: Option<Quantisation>,
}

impl SourceFlags {
    /// The library's options, with only the quantisation set.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.quant = self.quant.map(|quant| match quant {
            Quantisation::Q4 => titan::Quant::Q4,
            Quantisation::Q8 => titan::Quant::Q8,
            Quantisation::Half => titan::Quant::Half,
            Quantisation::None => titan::Quant::None,
        });
        options
    }
}

/// As [`SourceFlags`], for a command whose subject is the model.
#[derive(Args)]
pub struct ModelArgument {
    /// A Hugging Face model id or URL, a folder, or a GGUF or .pt file
    pub model: String,
    /// As for `run` [default: q4 for expert models, else none]
    #[arg(long, ignore_case = true)]
    quant: Option<Quantisation>,
}

impl ModelArgument {
    /// The flags with which `run` would open it.
    pub fn flags(&self) -> ModelFlags {
        let source = SourceFlags { model: self.model.clone(), quant: self.quant };
        ModelFlags { source, ..ModelFlags::default() }
    }
}

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Engine")]
pub struct ModelFlags {
    /// The back end that computes; auto is mlx in a build with Metal, and cpu in others, for GGUF
    /// and for byte models
    #[arg(long, ignore_case = true, default_value = "auto")]
    pub engine: Backend,
    /// Threads that compute [default: one for each core]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_THREADS))]
    pub threads: Option<usize>,
    /// Memory for the whole process, such as 480M or 1.5G [default: what is available]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    pub memory: Option<u64>,
    /// Experts of each layer to keep in memory [default: as many as fit]
    #[arg(long, value_name = "N", conflicts_with = "memory")]
    pub capacity: Option<usize>,
    /// Whether each layer has its own slots, or all share them
    /// [default: global for the default policy unless every expert fits, else layer]
    #[arg(long, ignore_case = true)]
    pub pool: Option<Pool>,
    /// Read past the page cache, even when the model would fit in it
    #[arg(long)]
    pub nocache: bool,
    /// Fill every slot before the first token
    #[arg(long)]
    pub preload: bool,
    /// Threads that read experts
    #[arg(long, value_name = "N", value_parser = up_to(MAX_THREADS))]
    #[arg(default_value_t = Options::default().prefetch_workers)]
    pub prefetch_workers: usize,
    /// Experts that the predictor may guess for each layer [default: the model's top-k]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_COUNT))]
    pub m: Option<usize>,
    /// Read every guess at once, rather than likely ones when the disk is idle
    #[arg(long)]
    pub issue_all: bool,
    /// Whether the experts' gate and up products share one dispatch, or have one each
    #[arg(long, ignore_case = true, default_value = "fused")]
    pub projections: Projections,
    /// The most tokens in a sequence [default: the model's limit]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_COUNT))]
    pub context: Option<usize>,
    /// Tokens of a prompt that go through the model together [default: 256, or up to 8192 while
    /// experts are read from disk]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_COUNT))]
    pub prefill_chunk: Option<usize>,
    /// Bolmo's subword tokenizer [default: the one that its config names]
    #[arg(long, value_name = "FOLDER")]
    pub subwords: Option<PathBuf>,
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten)]
    pub plugins: PluginFlags,
}

impl ModelFlags {
    pub fn options(&self) -> Options {
        let mut options = self.source.options();
        options.backend = match self.engine {
            Backend::Auto => None,
            Backend::Cpu => Some(titan::Backend::Cpu),
            Backend::Mlx => Some(titan::Backend::Mlx),
            Backend::Cuda => Some(titan::Backend::Cuda),
        };
        options.threads = self.threads;
        options.memory = self.memory;
        options.context = self.context;
        options.prefill_chunk = self.prefill_chunk;
        options.capacity = self.capacity;
        options.pool = self.pool.map(|pool| match pool {
            Pool::Layer => titan::Pool::Layer,
            Pool::Global => titan::Pool::Global,
        });
        options.nocache = self.nocache;
        options.preload = self.preload;
        options.prefetch_workers = self.prefetch_workers;
        options.prefetch_per_layer = self.m;
        options.issue_all = self.issue_all;
        options.subwords = self.subwords.clone();
        options.plugins = self.plugins.specs.clone();
        options.lossy = self.plugins.lossy;
        options.strict = self.plugins.strict;
        options.plugin_fuel = self.plugins.limits.plugin_fuel;
        options.plugin_memory = self.plugins.limits.plugin_memory;
        let internal = options.internal();
        internal.policy = self.plugins.policy.clone();
        internal.predictor = self.plugins.predictor.clone();
        internal.rerouter = self.plugins.rerouter.clone();
        internal.separate_projections = self.projections == Projections::Separate;
        options
    }

    /// For the help of a command that takes no expert model.
    pub fn hide_expert_flags(flag: Arg) -> Arg {
        let ids = [
            "capacity",
            "pool",
            "nocache",
            "preload",
            "prefetch_workers",
            "m",
            "issue_all",
            "lossy",
            "projections",
        ];
        let is_for_experts = ids.contains(&flag.get_id().as_str());
        flag.hide(is_for_experts)
    }

    /// For the help of a command that takes only expert models.
    pub fn hide_byte_flags(flag: Arg) -> Arg {
        match flag.get_id().as_str() {
            "subwords" => flag.hide(true),
            "model" => flag.help("A Hugging Face model id, a folder or a GGUF file"),
            "engine" => narrowed(
                "The back end that computes: auto, cpu or mlx; auto is mlx on Apple silicon, and \
                 cpu elsewhere and for GGUF",
            )(flag),
            "quant" => narrowed(
                "How to quantise a model that is not yet quantised: q4, q8 or none [default: q4]",
            )(flag),
            "specs" => flag.help(
                "A .wasm file or a bundled name, then optionally :key=value,...; repeat it for \
                 each role. `none` turns prediction off [default: learned, or lfu-decay above \
                 128 experts, and lookahead unless every expert fits]",
            ),
            _ => flag,
        }
    }
}

/// For the help of a command that takes only some of a flag's values.
pub fn narrowed(help: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |flag| flag.help(help).hide_possible_values(true)
}

impl Default for ModelFlags {
    fn default() -> Self {
        super::parse_flags::<Self>([""; 0]).expect("no flag is required")
    }
}

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Plugins")]
#[command(mut_arg("plugin_memory", |flag| flag.help(
    "Memory for each plugin [default: what it starts with plus 1/32 of --memory; at most 256M]"
)))]
pub struct PluginFlags {
    /// A .wasm file or a bundled name, then optionally :key=value,...; repeat it for each role or
    /// stage. `none` turns prediction off [default: learned, or lfu-decay above 128 experts, and
    /// lookahead unless every expert fits; for a byte model, its own chunks]
    #[arg(long = "plugin", value_name = "SPEC")]
    pub specs: Vec<String>,
    /// Specs that a sweep gives one role each, whatever else they export.
    #[arg(skip)]
    pub policy: Option<String>,
    #[arg(skip)]
    pub predictor: Option<String>,
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerouter: Option<String>,
    /// Let a rerouter change which experts run, and so the output, to read less; alone, it takes
    /// thrift, or cache-prior for a sigmoid router
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lossy: bool,
    /// Fail when a plugin does, instead of going on without it
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub limits: PluginLimits,
}

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct PluginLimits {
    /// Fuel for each call of a plugin, roughly in instructions [default: 500 million, plus 1 million
    /// for each item passed in]
    #[arg(long, help_heading = "Plugins", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub plugin_fuel: Option<u64>,
    /// Memory for each plugin [default: 256M]
    #[arg(long, help_heading = "Plugins", value_name = "SIZE", value_parser = size::parse)]
    pub plugin_memory: Option<u64>,
}

impl PluginLimits {
    /// `budget` is the memory of the whole process, if that is limited.
    pub fn resolve(&self, budget: Option<u64>) -> Limits {
        titan::internal::plugins::limits(self.plugin_fuel, self.plugin_memory, budget)
    }
}

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Generation")]
pub struct GenerationFlags {
    /// The most tokens in an answer
    #[arg(long, value_name = "N", default_value_t = GenerationOptions::default().max_tokens)]
    pub max_tokens: usize,
    /// Go on past the model's stop tokens
    #[arg(long)]
    pub ignore_eos: bool,
    /// Sample at this temperature; 0 takes the likeliest token
    #[arg(long, value_name = "T", default_value = "0", value_parser = temperature)]
    pub temperature: f32,
    /// Sample from the K likeliest tokens; 0 for all
    #[arg(long, value_name = "K", default_value_t = 0)]
    pub top_k: usize,
    /// Sample from the likeliest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", default_value = "1", value_parser = probability)]
    pub top_p: f32,
    /// Seeds the sampling
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl GenerationFlags {
    pub fn options(&self) -> GenerationOptions {
        let mut options = GenerationOptions::default();
        options.max_tokens = self.max_tokens;
        options.ignore_eos = self.ignore_eos;
        options.temperature = self.temperature;
        options.top_k = self.top_k;
        options.top_p = self.top_p;
        options.seed = Some(self.seed);
        options
    }
}

#[derive(Args)]
pub struct BaselineFlag {
    /// The plugin that the others of its role are compared with, as the tables label it; repeat it
    /// for each role [default: lru, none, exact and own, or else the first by name]
    #[arg(long, value_name = "LABEL")]
    baseline: Vec<String>,
}

impl BaselineFlag {
    pub fn options(&self) -> titan_report::Options {
        titan_report::Options { baselines: self.baseline.clone(), ..Default::default() }
    }
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum Quantisation {
    Q4,
    Q8,
    #[value(name = "16", alias = "bf16")]
    Half,
    None,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum Backend {
    Auto,
    Cpu,
    Mlx,
    Cuda,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pool {
    Layer,
    Global,
}

impl From<Pool> for Pooling {
    fn from(pool: Pool) -> Self {
        match pool {
            Pool::Layer => Self::Layer,
            Pool::Global => Self::Global,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Projections {
    Fused,
    Separate,
}

pub fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

pub(super) fn temperature(text: &str) -> Result<f32, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..f32::INFINITY).contains(number));
    number.ok_or("expected a number, 0 or more")
}

pub(super) fn probability(text: &str) -> Result<f32, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or("expected a number from 0 to 1")
}

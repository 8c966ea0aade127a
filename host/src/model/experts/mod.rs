//! From flags to a running mixture-of-experts model.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use titan_backends::{CpuSettings, Engine};
use titan_cache::{ExpertShard, Pooling};
use titan_checkpoint::{Encoding, MoeModel};
use titan_offload::{Decoder, Options, TooSmall};
use titan_ranks::Introduction;
use titan_text::Tokenizer;

use super::Request;
use crate::allowance::Allowance;
use crate::cli::{self, ModelFlags, Pool, Projections, Quantisation};
use crate::codec::Codec;
use crate::plugins::{Compiled, Plugins};
use crate::system;
use crate::terminal::{self, Progress, interrupt};
use crate::watch::Reloader;

mod ranks;
mod sequence;

/// See [`super::Source`].
pub struct ExpertSource {
    flags: ModelFlags,
    dir: PathBuf,
    checkpoint: MoeModel,
    plugins: Plugins,
    reloader: Option<Reloader>,
}

pub struct ExpertModel {
    pub decoder: Decoder,
    pub engine: Engine,
    pub flags: ModelFlags,
    pub checkpoint: MoeModel,
    pub plugins: Plugins,
    /// `q4`, `q8` or `none`, as the experts really are.
    pub quant: String,
    pub threads: usize,
    pub memory_budget: Option<u64>,
    /// Every rank, if this is the first of several.
    pub ranks: Vec<Introduction>,
    allowance: Option<Allowance>,
    all_fit: bool,
    reloader: Option<Reloader>,
    reloads: u64,
}

impl ExpertSource {
    /// Downloads the model if need be, after the checks that need no model.
    pub fn fetch(flags: &ModelFlags) -> Result<Self> {
        let (request, location) = Request::fetch(flags)?;
        Self::open(request, location.of_experts(&flags.source.model)?)
    }

    pub(super) fn open(Request { flags, plugins, watcher }: Request, dir: PathBuf) -> Result<Self> {
        named_engine(&flags)?;
        ensure!(flags.subwords.is_none(), "--subwords is for Bolmo, and this model has experts");
        ensure!(
            !matches!(flags.source.quant, Some(Quantisation::Half)),
            "a mixture-of-experts model takes --quant q4, q8 or none, and not 16"
        );
        let start = |watcher| Reloader::start(watcher, plugins.recipe(), Compiled::for_experts);
        let reloader = watcher.map(start).transpose()?;
        let plugins = plugins.for_experts()?;
        let checkpoint = MoeModel::open(&dir)?;
        let trained = checkpoint.architecture.max_positions;
        if flags.context.is_some_and(|context| context > trained) {
            tracing::warn!(
                "--context is past the {trained} tokens that the model was trained on; \
                 expect worse output beyond them"
            );
        }
        Ok(Self { flags, dir, checkpoint, plugins, reloader })
    }

    /// The folder, or the GGUF file, with the model's tokenizer and chat template.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn codec(&self) -> Result<Codec> {
        Ok(Codec::Subwords(Box::new(Tokenizer::load(&self.dir)?)))
    }

    /// Quantises the model if need be, and loads nothing.
    pub fn pack(self) -> Result<MoeModel> {
        quantised(self.checkpoint, &self.dir, &self.flags)
    }

    /// Quantises the model if need be, shares out the memory and reads the dense weights.
    pub fn load(self) -> Result<ExpertModel> {
        self.load_for(1)
    }

    /// As [`Self::load`], but the minimum that an error names has room for this many tokens.
    pub fn load_for(self, tokens: usize) -> Result<ExpertModel> {
        let Self { mut flags, dir, checkpoint, mut plugins, reloader } = self;
        let checkpoint = quantised(checkpoint, &dir, &flags)?;
        interrupt::check()?;

        let start = Instant::now();
        let threads = flags.threads.unwrap_or_else(system::default_threads);
        let fused = flags.projections == Projections::Fused;
        let in_f32 = flags.source.packing().is_none();
        let link = crate::ranks::take_link();
        let shard = link.as_ref().map_or(ExpertShard::WHOLE, |link| link.shard());
        let engine = match named_engine(&flags)? {
            Some(engine) => engine,
            None if link.is_some() => Engine::Cpu,
            None => automatic_engine(&checkpoint),
        };
        let follows = shard.rank > 0;
        let backend =
            engine.backend(&checkpoint, CpuSettings { threads, fused, in_f32, follows })?;
        let allowance = Allowance::measure(&flags, &plugins);
        let mut options = Options {
            capacity: flags.capacity,
            memory: allowance.map(|allowance| allowance.memory),
            pooling: Pooling::Layer,
            direct_io: flags.nocache,
            readers: flags.prefetch_workers,
            guesses_per_layer: flags.m,
            eager_guesses: flags.issue_all,
            context: flags.context,
            prefill_chunk: flags.prefill_chunk,
            strict: flags.plugins.strict,
            shard,
        };
        let all_fit = Decoder::all_fit(&checkpoint, &*backend, &options);
        // One pool suits the default policy, but hurts `lru` and its like. With nothing to evict,
        // slots by layer let MLX route on the device.
        let shares_slots = plugins.has_default_policy() && !all_fit;
        let pool = flags.pool.get_or_insert(if shares_slots { Pool::Global } else { Pool::Layer });
        options.pooling = (*pool).into();
        if let Some(allowance) = allowance
            && let Err(error) =
                titan_offload::check_memory(&checkpoint, &*backend, &options, tokens)
        {
            bail!(TooSmall { minimum: allowance.sufficient(error.minimum, &plugins), ..error });
        }
        if all_fit {
            plugins.drop_default_predictor();
            // Only with every expert resident can MLX run a token without waiting in each layer.
            flags.preload |= engine == Engine::Mlx && flags.capacity.is_none();
        }
        let mut decoder = Decoder::new(&checkpoint, backend, plugins.hooks()?, options)?;
        if flags.preload {
            decoder.preload()?;
        }
        tracing::info!(threads, slots = decoder.slots(), "loaded in {:.0?}", start.elapsed());
        let mut model = ExpertModel {
            decoder,
            engine,
            flags,
            plugins,
            threads,
            memory_budget: options.memory.map(|memory| memory.budget),
            ranks: Vec::new(),
            allowance,
            all_fit,
            reloader,
            reloads: 0,
            quant: quant_name(&checkpoint),
            checkpoint,
        };
        if let Some(link) = link {
            model.meet_ranks(link)?;
        }
        Ok(model)
    }
}

/// None for `auto`.
fn named_engine(flags: &ModelFlags) -> Result<Option<Engine>> {
    match flags.engine {
        cli::Engine::Auto => {
            let on_cpu =
                std::env::var("TITAN_ENGINE").is_ok_and(|it| it.eq_ignore_ascii_case("cpu"));
            Ok(on_cpu.then_some(Engine::Cpu))
        }
        cli::Engine::Cpu => Ok(Some(Engine::Cpu)),
        cli::Engine::Mlx => Ok(Some(Engine::Mlx)),
        cli::Engine::Cuda => {
            bail!("the cuda engine runs only byte models and Pythia; use --engine cpu")
        }
    }
}

fn automatic_engine(checkpoint: &MoeModel) -> Engine {
    let engine = Engine::best_for(checkpoint);
    if engine != Engine::DEFAULT {
        terminal::note("this model is GGUF, so it runs on the cpu engine");
    }
    engine
}

/// The checkpoint to run: a cached pack, or the original in place.
fn quantised(checkpoint: MoeModel, dir: &Path, flags: &ModelFlags) -> Result<MoeModel> {
    let wanted = flags.source.packing();
    if titan_checkpoint::is_gguf(dir) {
        if flags.source.quant.is_some() && wanted.is_some() {
            tracing::warn!("{} is a GGUF file, and runs as it is", dir.display());
        }
        return Ok(checkpoint);
    }
    if checkpoint.is_quantised() {
        let stored = quant_name(&checkpoint);
        if flags.source.quant.is_some() && wanted.is_some_and(|quant| quant.to_string() != stored) {
            tracing::warn!("{} is already quantised to {stored}, and runs as it is", dir.display());
        }
        return Ok(checkpoint);
    }
    let Some(quant) = wanted else { return Ok(checkpoint) };
    MoeModel::open(&titan_checkpoint::packed(
        dir,
        quant,
        &system::packs_dir()?,
        &mut Progress::default(),
    )?)
}

fn quant_name(checkpoint: &MoeModel) -> String {
    match checkpoint.layers[0].experts[0].gate.weight.encoding {
        Encoding::Affine { bits, .. } => format!("q{bits}"),
        Encoding::Mxfp4 => "mxfp4".to_owned(),
        Encoding::Ggml(kind) => format!("{kind:?}").to_lowercase().replace('k', "_k"),
        Encoding::Float(_) | Encoding::Transposed(_) => "none".to_owned(),
    }
}

impl ExpertModel {
    /// On all ranks together.
    pub fn slots(&self) -> usize {
        self.decoder.ranks().map(|(slots, _)| slots).sum()
    }

    pub fn guesses_per_layer(&self) -> usize {
        self.flags.m.unwrap_or(self.checkpoint.architecture.top_k)
    }
}

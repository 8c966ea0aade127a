//! From options to a running mixture-of-experts model.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use titan_backends::{CpuSettings, Engine};
use titan_cache::{ExpertShard, Pooling};
use titan_checkpoint::{Encoding, MoeModel};
use titan_offload::{Decoder, TooSmall};
use titan_ranks::Introduction;
use titan_text::Tokenizer;

use super::request::{Membership, Request};
use crate::codec::Codec;
use crate::error::{ErrorKind, OrKind};
use crate::options::{Backend, Options, Pool, Quant};
use crate::plugins::{Compiled, Plugins};
use crate::process_memory::ProcessMemory;
use crate::progress::{NOTICE, Reporter};
use crate::system::{self, Cache};
use crate::watch::Reloader;

mod ranks;
mod sequence;

/// See [`super::Source`].
pub struct ExpertSource {
    name: String,
    options: Options,
    dir: PathBuf,
    checkpoint: MoeModel,
    plugins: Plugins,
    reloader: Option<Reloader>,
}

pub struct ExpertModel {
    name: String,
    pub decoder: Decoder,
    pub engine: Engine,
    pub options: Options,
    pub checkpoint: MoeModel,
    pub plugins: Plugins,
    /// `q4`, `q8` or `none`, as the experts really are.
    pub quant: String,
    pub threads: usize,
    pub memory_budget: Option<u64>,
    /// Every rank, if this is the first of several.
    pub ranks: Vec<Introduction>,
    process: Option<ProcessMemory>,
    all_fit: bool,
    reloader: Option<Reloader>,
}

impl ExpertSource {
    pub(super) fn open(
        Request { name, options, plugins, watcher }: Request,
        dir: PathBuf,
    ) -> Result<Self> {
        named_engine(&options)?;
        ensure!(options.subwords.is_none(), "--subwords is for Bolmo, and this model has experts");
        ensure!(
            !matches!(options.quant, Some(Quant::Half)),
            "a mixture-of-experts model takes --quant q4, q8 or none, and not 16"
        );
        let start = |watcher| Reloader::start(watcher, plugins.recipe(), Compiled::for_experts);
        let reloader = watcher.map(start).transpose()?;
        let plugins = plugins.for_experts().or_kind(ErrorKind::Plugin)?;
        let checkpoint = MoeModel::open(&dir).or_kind(ErrorKind::Model)?;
        let trained = checkpoint.architecture.max_positions;
        if options.context.is_some_and(|context| context > trained) {
            tracing::warn!(
                "--context is past the {trained} tokens that the model was trained on; \
                 expect worse output beyond them"
            );
        }
        Ok(Self { name, options, dir, checkpoint, plugins, reloader })
    }

    /// The folder, or the GGUF file, with the model's tokenizer and chat template.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn codec(&self) -> Result<Codec> {
        Ok(Codec::Subwords(Arc::new(Tokenizer::load(&self.dir)?)))
    }

    /// Quantises the model if need be, and loads nothing.
    pub fn pack(&mut self, progress: &mut Reporter) -> Result<()> {
        if let Some(packed) = packed(&self.checkpoint, &self.dir, &self.options, progress)? {
            self.checkpoint = packed;
        }
        Ok(())
    }

    /// Shares out the memory and reads the dense weights.
    pub fn load(
        self,
        tokens: usize,
        rank: Option<Membership>,
        progress: &mut Reporter,
    ) -> Result<ExpertModel> {
        let Self { name, mut options, checkpoint, mut plugins, reloader, .. } = self;
        let start = Instant::now();
        let threads = options.threads.unwrap_or_else(system::default_threads);
        let fused = !options.internal.separate_projections;
        let in_f32 = options.packing().is_none();
        let shard = rank.as_ref().map_or(ExpertShard::WHOLE, |rank| rank.link.shard());
        let engine = match named_engine(&options)? {
            Some(engine) => engine,
            None if rank.is_some() => Engine::Cpu,
            None => automatic_engine(&checkpoint),
        };
        let follows = shard.rank > 0;
        let backend =
            engine.backend(&checkpoint, CpuSettings { threads, fused, in_f32, follows })?;
        let process = ProcessMemory::measure(&options, &plugins);
        let mut settings = titan_offload::Options {
            capacity: options.capacity,
            memory: process.map(|process| process.memory),
            pooling: Pooling::Layer,
            direct_io: options.nocache,
            readers: options.prefetch_workers,
            guesses_per_layer: options.prefetch_per_layer,
            eager_guesses: options.issue_all,
            context: options.context,
            prefill_chunk: options.prefill_chunk,
            strict: options.strict,
            shard,
        };
        let all_fit = Decoder::all_fit(&checkpoint, &*backend, &settings);
        // One pool suits the default policy, but hurts `lru` and its like. With nothing to evict,
        // slots by layer let MLX route on the device.
        let shares_slots = plugins.has_default_policy() && !all_fit;
        let pool =
            options.pool.get_or_insert(if shares_slots { Pool::Global } else { Pool::Layer });
        settings.pooling = if *pool == Pool::Global { Pooling::Global } else { Pooling::Layer };
        if let Some(process) = process
            && let Err(error) =
                titan_offload::check_memory(&checkpoint, &*backend, &settings, tokens)
        {
            bail!(TooSmall { minimum: process.sufficient(error.minimum, &plugins), ..error });
        }
        if all_fit {
            plugins.drop_default_predictor();
            // Only with every expert resident can MLX run a token without waiting in each layer.
            options.preload |= engine == Engine::Mlx && options.capacity.is_none();
        }
        let mut decoder = Decoder::new(&checkpoint, backend, plugins.hooks()?, settings)?;
        if options.preload {
            decoder.preload()?;
        }
        tracing::info!(threads, slots = decoder.slots(), "loaded in {:.0?}", start.elapsed());
        let mut model = ExpertModel {
            name,
            decoder,
            engine,
            options,
            plugins,
            threads,
            memory_budget: settings.memory.map(|memory| memory.budget),
            ranks: Vec::new(),
            process,
            all_fit,
            reloader,
            quant: quant_name(&checkpoint),
            checkpoint,
        };
        if let Some(rank) = rank {
            model.meet_ranks(rank, progress)?;
        }
        Ok(model)
    }
}

/// None for `auto`.
fn named_engine(options: &Options) -> Result<Option<Engine>> {
    match options.backend {
        None => {
            let on_cpu =
                std::env::var("TITAN_ENGINE").is_ok_and(|it| it.eq_ignore_ascii_case("cpu"));
            Ok(on_cpu.then_some(Engine::Cpu))
        }
        Some(Backend::Cpu) => Ok(Some(Engine::Cpu)),
        Some(Backend::Mlx) => Ok(Some(Engine::Mlx)),
        Some(Backend::Cuda) => {
            bail!("the cuda engine runs only byte models and Pythia; use --engine cpu")
        }
    }
}

fn automatic_engine(checkpoint: &MoeModel) -> Engine {
    let engine = Engine::best_for(checkpoint);
    if engine != Engine::DEFAULT {
        tracing::info!(target: NOTICE, "this model is GGUF, so it runs on the cpu engine");
    }
    engine
}

/// The cached pack to run, or none to run the original in place.
fn packed(
    checkpoint: &MoeModel,
    dir: &Path,
    options: &Options,
    progress: &mut Reporter,
) -> Result<Option<MoeModel>> {
    let wanted = options.packing();
    if titan_checkpoint::is_gguf(dir) {
        if options.quant.is_some() && wanted.is_some() {
            tracing::warn!("{} is a GGUF file, and runs as it is", dir.display());
        }
        return Ok(None);
    }
    if checkpoint.is_quantised() {
        let stored = quant_name(checkpoint);
        if options.quant.is_some() && wanted.is_some_and(|quant| quant.to_string() != stored) {
            tracing::warn!("{} is already quantised to {stored}, and runs as it is", dir.display());
        }
        return Ok(None);
    }
    let Some(quant) = wanted else { return Ok(None) };
    let packs = Cache::Packs.folder_in(options.cache.as_deref())?;
    MoeModel::open(&titan_checkpoint::packed(dir, quant, &packs, progress)?).map(Some)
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
        self.options.prefetch_per_layer.unwrap_or(self.checkpoint.architecture.top_k)
    }
}

//! What a model is and what it needs, known without its weights.
#![allow(missing_docs)]

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use titan_backends::BackendKind;
use titan_checkpoint::{Download, Matrix, Source as Stored};
use titan_hooks::ModelShape;
use titan_models::{Located, Model};
use titan_ops::{Backend, StateId, StepSize};
use titan_runtime::{Memory, MemoryBudget};

use super::load::LEFT_BY_PACKING;
use super::packing::{PlannedPack, encoding_name, quantisation};
use super::settings;
use super::source::{SHORT_CHAT_TOKENS, Source, check_disk};
use super::speed::{Speed, Weights};
use crate::options::Options;
use crate::process_memory::ProcessMemory;
use crate::progress::Reporter;
use crate::system::Cache;

pub struct Inspection {
    /// As `model_type` names it.
    pub family: &'static str,
    /// `safetensors`, `gguf`, `torch` or `random`.
    pub format: &'static str,
    /// Each type of tensor in its files with the parameters that have it, the commonest first.
    pub types: Vec<(String, u64)>,
    pub parameters: u64,
    pub experts: Option<ModelShape>,
    pub context: usize,
    /// The size of its files of weights.
    pub file_bytes: u64,
    /// How it is quantised when it runs, such as `q4` or `none`.
    pub quant: String,
    pub engine: &'static str,
    /// What is still to be written before it can run.
    pub download_bytes: u64,
    pub pack_bytes: u64,
    /// Why that does not fit on the disk, if it does not.
    pub disk_shortage: Option<String>,
    /// A `--memory` that is enough for a sequence of `least_memory_tokens`.
    pub least_memory: u64,
    pub least_memory_tokens: usize,
    /// How it runs in the options' memory. It is none without one, or if the model cannot start in it.
    pub fit: Option<Fit>,
}

pub struct Fit {
    /// The slots at the start of a sequence. It is 0 without experts.
    pub slots: usize,
    /// It is none except on the CPU engine, and for byte models and Pythia.
    pub speed: Option<Speed>,
}

/// Of a model on the hub, it fetches the configs and the headers, and the tokenizer once those are
/// in order, since that takes memory too. Nothing of it is kept.
pub fn inspect(name: &str, options: &Options, progress: &mut Reporter) -> Result<Inspection> {
    let mut download = None;
    let find = || match Model::locate(name, progress)? {
        Located::Local(model) => Ok(model),
        Located::Hub(stand_in, pending) => {
            download = Some(pending);
            stand_in.with_context(|| {
                format!("{name} is a .pt file, which has no header to read; pull it first")
            })
        }
    };
    let source = Source::new(name, options, false, find)?;
    let Some(download) = download else { return source.inspect(None, progress) };
    let fetched = download.fetch_tokenizer(progress);
    fetched
        .and_then(|()| source.inspect(Some(&download), progress))
        .map_err(|it| download.explain(it))
}

impl Source {
    fn inspect(&self, download: Option<&Download>, progress: &mut Reporter) -> Result<Inspection> {
        let Self { checkpoint: stored, options, .. } = self;
        let pack = PlannedPack::of(stored, options)?;
        let model = pack.as_ref().map_or(stored, |pack| &pack.model);
        // It is held while the memory is measured. Without one, a model can still score ids.
        let _tokenizer = self.tokenizer().inspect_err(|error| tracing::warn!("{error:#}"));
        let (kind, settings) =
            (settings::backend(model, options, false), settings::for_backend(model, options));
        let backend = kind.open(model, settings)?;
        let process = ProcessMemory::quietly(options, &self.plugins);
        let process = process.context("the system does not tell its memory; give --memory")?;

        let tokens = SHORT_CHAT_TOKENS.min(model.shape.default_context);
        let (mut settings_of_runtime, overhead) =
            (settings::for_runtime(model, options), process.memory.overhead);
        // With no memory at all, its refusal says how much it needs.
        settings_of_runtime.memory = Some(Memory { budget: 0, overhead });
        settings_of_runtime.pooling = self.pooling(false);
        let budget = MemoryBudget::new(model, &*backend, &settings_of_runtime)?;
        let needed = |tokens| {
            let start = budget.check_start(&*backend, tokens);
            let step = tokens.min(settings_of_runtime.prefill_chunk);
            start.err().map_or(overhead, |shortage| shortage.needed)
                + self.chat_bytes(model, &*backend, tokens, step)
        };
        let spare = options.memory.and(process.memory.budget.checked_sub(needed(1)));
        let least_memory = process.sufficient(needed(tokens) + LEFT_BY_PACKING, &self.plugins);
        let mut fit = spare.map(|spare| Fit { slots: budget.slots_with(spare), speed: None });
        if let Some(fit) =
            fit.as_mut().filter(|_| kind == BackendKind::Cpu && !model.family.is_baseline())
        {
            let packs = Cache::Packs.folder_in(options.cache.as_deref())?;
            let weights = match (download, &pack) {
                (None, None) => Weights::OnDisk,
                (Some(download), None) => Weights::BoundFor(download.disk_needed().0),
                (_, Some(_)) => Weights::BoundFor(&packs),
            };
            fit.speed =
                Some(Speed::estimate(model, fit.slots, weights, settings.threads, progress)?);
        }

        let files: BTreeSet<_> = stored.manifest.files().into_iter().collect();
        Ok(Inspection {
            family: stored.family.name,
            format: match files.first() {
                None => "random",
                Some(_) if stored.is_gguf() => "gguf",
                Some(file) if file.extension().is_some_and(|it| it == "safetensors") => {
                    "safetensors"
                }
                Some(_) => "torch",
            },
            types: types(stored),
            parameters: stored.manifest.parameters(),
            experts: stored.expert_shape(),
            context: stored.shape.default_context,
            file_bytes: files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum(),
            quant: quantisation(model, settings.precision),
            engine: kind.name(),
            download_bytes: download.map_or(0, |download| download.disk_needed().1),
            pack_bytes: pack.as_ref().map_or(0, PlannedPack::missing_bytes),
            disk_shortage: check_disk(download, pack.as_ref()).err().map(|it| it.to_string()),
            least_memory,
            least_memory_tokens: tokens,
            fit,
        })
    }

    /// What a chat of `tokens` takes beyond the memory that the runtime needs to start.
    fn chat_bytes(&self, model: &Model, backend: &dyn Backend, tokens: usize, step: usize) -> u64 {
        let state = |id| backend.state_bytes(StateId(id), tokens, step);
        let states = 0..model.manifest.states.len();
        // A chat keeps a copy of the states that cannot be cut back.
        let copied = states.clone().filter(|&id| !model.manifest.states[id].keeps_every_position());
        let checkpoint: u64 = copied.map(state).sum();
        if self.has_experts() {
            return checkpoint;
        }
        // Without experts, the runtime sets nothing aside for a sequence until there is one.
        let working = backend.working_bytes(StepSize { tokens: step, logits: 1, context: tokens });
        checkpoint + working + states.map(state).sum::<u64>()
    }
}

fn types(model: &Model) -> Vec<(String, u64)> {
    let name = |matrix: &Matrix| match model.sources().get(matrix.data.file) {
        Some(Stored::Fp8(_)) => "fp8".into(),
        _ => encoding_name(matrix.encoding),
    };
    let mut counts = BTreeMap::new();
    for matrix in model.manifest.tensors() {
        *counts.entry(name(matrix)).or_default() += matrix.rows as u64 * matrix.cols as u64;
    }
    let mut types = Vec::from_iter(counts);
    types.sort_by_key(|&(_, parameters)| std::cmp::Reverse(parameters));
    types
}

//! From options to a running H-Net, Bolmo or GPT-NeoX.

mod options;
mod sequence;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use titan_bytes::{Alphabet, Engine, Family, OutOfMemory, Runner};
use titan_offload::Full;
use titan_text::Tokenizer;

use super::request::Request;
use crate::codec::Codec;
use crate::error::{Error, ErrorKind, OrKind};
use crate::options::Options;
use crate::plugins::{Compiled, Plugins};
use crate::process_memory::ProcessMemory;
use crate::progress::{NOTICE, Reporter};
use crate::stats::Fault;
use crate::watch::Reloader;

/// See [`super::Source`].
pub struct ByteSource {
    name: String,
    pub found: titan_bytes::Source,
    options: Options,
    settings: titan_bytes::Options,
    plugins: Plugins,
    reloader: Option<Reloader>,
}

pub struct ByteModel {
    name: String,
    alphabet: Option<Alphabet>,
    pub runner: Runner,
    pub options: Options,
    pub settings: titan_bytes::Options,
    plugins: Plugins,
    process: Option<ProcessMemory>,
    reloader: Option<Reloader>,
    /// Those of plugins that have since been replaced.
    old_faults: Vec<Fault>,
    /// The prompt's latest token. The engine takes the last one apart from the others.
    held: Option<u32>,
    logits: Vec<f32>,
    used_lookahead: bool,
}

impl ByteSource {
    pub(super) fn open(
        Request { name, options, plugins, watcher }: Request,
        found: titan_bytes::Source,
    ) -> Result<Self> {
        let settings = options::convert(&options, found.family())?;
        let (stages, signals) = (found.stages(), found.signals(!options.score_only));
        let start = move |plugins: Compiled| plugins.for_stages(stages, signals);
        let reloader =
            watcher.map(|it| Reloader::start(it, plugins.recipe(), start)).transpose()?;
        Ok(Self {
            name,
            plugins: start(plugins).or_kind(ErrorKind::Plugin)?,
            found,
            options,
            settings,
            reloader,
        })
    }

    pub fn codec(&self) -> Result<Codec> {
        Ok(match (self.found.alphabet(), self.found.folder()) {
            (None, Some(folder)) => Codec::Subwords(Arc::new(Tokenizer::load(folder)?)),
            (alphabet, _) => Codec::Bytes(alphabet),
        })
    }

    /// Reads the weights, and starts the chunkers. The batch has one row.
    pub fn load(self, progress: &mut Reporter) -> Result<ByteModel> {
        let Self { name, found, options, mut settings, plugins, reloader } = self;
        // A GPU's memory is not the process's.
        let on_cpu = settings.engine == Engine::Cpu;
        let process = on_cpu.then(|| ProcessMemory::measure(&options, &plugins)).flatten();
        let share = |ProcessMemory { memory, .. }| memory.budget.saturating_sub(memory.overhead);
        settings.memory = process.map(share).or(options.memory);

        let start = Instant::now();
        let runner = Runner::load(&found, &settings, progress);
        let mut runner = runner.map_err(|error| match shortfall(&error, process, &plugins) {
            Some((_, minimum)) => error.context(Error::needs_memory(minimum)),
            None => error,
        })?;
        runner.set_chunkers(plugins.chunkers()?, options.strict).or_kind(ErrorKind::Plugin)?;
        tracing::info!(threads = settings.threads, "loaded in {:.0?}", start.elapsed());
        if found.is_random() {
            tracing::info!(target: NOTICE, "this model has random weights, so its output means nothing");
        }
        let trained = runner.info().max_positions;
        if let Some(most) = trained.filter(|&most| options.context.is_some_and(|it| it > most)) {
            tracing::warn!("--context is lowered to the {most} tokens that the model can take");
        }
        Ok(ByteModel {
            name,
            alphabet: found.alphabet(),
            runner,
            options,
            settings,
            plugins,
            process,
            reloader,
            old_faults: Vec::new(),
            held: None,
            logits: Vec::new(),
            used_lookahead: false,
        })
    }
}

impl ByteModel {
    pub fn family(&self) -> Family {
        self.runner.info().family
    }

    /// One for each stage.
    pub fn chunker_labels(&self) -> Vec<String> {
        self.plugins.chunker_labels(self.runner.info().stages)
    }

    /// `--memory`, or else what was available.
    pub fn memory_budget(&self) -> Option<u64> {
        self.process.map(|process| process.memory.budget).or(self.options.memory)
    }

    /// Gives running out of memory on the way to `tokens` as it is given for every family.
    fn explain(&self, error: anyhow::Error, tokens: usize) -> anyhow::Error {
        match shortfall(&error, self.process, &self.plugins) {
            Some((budget, minimum)) => Full::Memory { needed: tokens, budget, minimum }.into(),
            None => error,
        }
    }
}

/// If `error` is a lack of memory: the budget, and one that would have done.
fn shortfall(
    error: &anyhow::Error,
    process: Option<ProcessMemory>,
    plugins: &Plugins,
) -> Option<(u64, u64)> {
    let &OutOfMemory { needed, available, .. } = error.downcast_ref()?;
    Some(match process {
        Some(it) => (it.memory.budget, it.sufficient(it.memory.overhead + needed, plugins)),
        None => (available, needed.next_multiple_of(1 << 20)),
    })
}

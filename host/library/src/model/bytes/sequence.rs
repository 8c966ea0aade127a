//! The runner's first row as an [`Adapter`].

use anyhow::Result;
use titan_bytes::{Engine, Family, Precision, Runner};
use titan_offload::Full;
use titan_text::{Sampler, Sampling};

use super::ByteModel;
use crate::chunks::{Chunks, Stage};
use crate::model::adapter::{Adapter, LogitsSink};
use crate::plugins::Plugins;
use crate::stats::{Fault, Stats};
use crate::status::{DenseDetails, Details, Status};
use crate::watch::{self, Reloader};

const ROW: usize = 0;

/// Neither byte family has a limit of its own, but time and quality fall with the length.
const HNET_CONTEXT: usize = 8192;
const BOLMO_CONTEXT: usize = 24_576;

impl ByteModel {
    /// Gives the runner `more` tokens through `call`.
    fn extend<T>(&mut self, more: usize, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let length = self.runner.len(ROW) + more;
        call(self).map_err(|error| self.explain(error, length))
    }

    fn replace_plugins(&mut self, plugins: Plugins) -> Result<()> {
        let faults = self.faults();
        self.runner.set_chunkers(plugins.chunkers()?, self.options.strict)?;
        (self.plugins, self.old_faults) = (plugins, faults);
        Ok(())
    }
}

impl Adapter for ByteModel {
    fn vocabulary(&self) -> usize {
        self.runner.info().vocabulary
    }

    fn input_ids(&self) -> usize {
        self.vocabulary() / if self.family() == Family::Bolmo { 2 } else { 1 }
    }

    fn reads_bytes(&self) -> bool {
        self.family() != Family::GptNeoX
    }

    fn context(&self) -> usize {
        let usual = if self.family() == Family::Bolmo { BOLMO_CONTEXT } else { HNET_CONTEXT };
        match self.runner.info().max_positions {
            Some(most) => self.options.context.map_or(most, |context| context.min(most)),
            None => self.options.context.unwrap_or(usual),
        }
    }

    /// The memory depends on where chunks start, so it runs out only on the way.
    fn check_length(&self, tokens: usize) -> Result<(), Full> {
        let context = self.context();
        if tokens > context { Err(Full::Context { needed: tokens, context }) } else { Ok(()) }
    }

    fn resume(&mut self, prompt: &[u32], sampling: Sampling) -> Result<usize> {
        self.runner.set_temperature(sampling.temperature, sampling.seed);
        (self.held, self.used_lookahead) = (None, false);
        self.runner.rewind(ROW, prompt)
    }

    fn forget(&mut self) -> Result<()> {
        self.runner.clear(ROW)
    }

    fn prefill_chunk(&self) -> usize {
        self.options.prefill_chunk
    }

    fn prefill(&mut self, tokens: &[u32]) -> Result<()> {
        let mut tokens: Vec<_> = self.held.iter().chain(tokens).copied().collect();
        self.held = tokens.pop();
        self.extend(tokens.len(), |this| this.runner.feed(ROW, &tokens))
    }

    fn choose(&mut self, sampler: &mut Sampler) -> Result<u32> {
        if let Some(last) = self.held.take() {
            let logits = self.extend(1, |Self { runner, .. }| {
                runner.mark(ROW)?;
                runner.prefill(&[(ROW, &[last])])
            });
            self.logits = logits?.swap_remove(0);
        }
        sampler.sample(&self.logits)
    }

    fn decode(&mut self, token: u32) -> Result<()> {
        self.logits = self.extend(1, |this| this.runner.step(&[(ROW, token)]))?.swap_remove(0);
        Ok(())
    }

    fn score(&mut self, tokens: &[u32], stepwise: bool, take: &mut LogitsSink) -> Result<()> {
        let block = if stepwise { 1 } else { self.options.prefill_chunk };
        let score = self.runner.score_in_blocks(tokens, block, take);
        self.used_lookahead = score.map_err(|it| self.explain(it, tokens.len()))?.used_lookahead;
        Ok(())
    }

    fn chunks(&self) -> Option<Chunks> {
        let stage =
            |(stage, chunker)| Stage { chunker, starts: self.runner.chunk_starts(ROW, stage) };
        self.reads_bytes().then(|| Chunks {
            bytes: self.runner.len(ROW).saturating_sub(1),
            stages: self.chunker_labels().into_iter().enumerate().map(stage).collect(),
            used_lookahead: self.used_lookahead,
        })
    }

    /// A new chunker has not heard the text so far, so the next prompt starts afresh.
    fn swap_plugins(&mut self) {
        let Some(loaded) = self.reloader.as_ref().and_then(Reloader::poll) else { return };
        let outcome = loaded.and_then(|plugins| self.replace_plugins(plugins));
        watch::announce(outcome, &self.plugins);
    }

    fn is_watching(&self) -> bool {
        self.reloader.is_some()
    }

    fn byte(&self, token: u32) -> Option<u8> {
        self.alphabet?.byte(token)
    }

    fn faults(&self) -> Vec<Fault> {
        self.old_faults.iter().cloned().chain(self.runner.faults().iter().map(Fault::of)).collect()
    }

    fn stats(&self) -> Stats {
        Stats { plugins: self.plugins.stats(), ..Stats::default() }
    }

    fn status(&self) -> Status {
        let info = self.runner.info();
        let quant = match info.precision {
            Precision::Full => "none",
            Precision::Half => "16",
            Precision::Q8 => "q8",
        };
        Status {
            model: self.name.clone(),
            options: self.options.clone(),
            backend: if self.settings.engine == Engine::Cpu { "cpu" } else { "cuda" },
            quant: quant.to_owned(),
            threads: self.settings.threads,
            memory_budget: self.memory_budget(),
            context: self.context(),
            prefill_chunk: self.prefill_chunk(),
            reads_bytes: self.reads_bytes(),
            faults: self.faults(),
            details: Details::Dense(DenseDetails {
                family: info.family.to_string(),
                device: info.device.clone(),
                random_weights: info.random,
                parameters: info.parameters,
                weight_bytes: info.weight_bytes,
                chunkers: self.chunker_labels(),
                peak_memory: self.runner.peak_memory(),
            }),
        }
    }

    fn runner(&mut self) -> Option<&mut Runner> {
        Some(&mut self.runner)
    }
}

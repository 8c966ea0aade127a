//! The decoder as an [`Adapter`].

use anyhow::Result;
use titan_checkpoint::MoeModel;
use titan_hooks::Role;
use titan_offload::{Decoder, Full, MAX_LOGIT_ROWS};
use titan_ranks::Introduction;
use titan_text::{Sampler, Sampling};

use super::ExpertModel;
use crate::model::adapter::{Adapter, LogitsSink};
use crate::options::Pool;
use crate::plugins::Plugins;
use crate::stats::{Fault, Stats};
use crate::status::{Details, ExpertDetails, RankDetails, Status};
use crate::watch::{self, Reloader};

impl ExpertModel {
    fn replace_plugins(&mut self, mut plugins: Plugins) -> Result<()> {
        if self.all_fit {
            plugins.drop_default_predictor();
        }
        self.decoder.replace_plugins(plugins.hooks()?)?;
        self.plugins = plugins;
        Ok(())
    }
}

impl Adapter for ExpertModel {
    fn vocabulary(&self) -> usize {
        self.checkpoint.architecture.vocabulary
    }

    fn context(&self) -> usize {
        self.decoder.context()
    }

    fn check_length(&self, tokens: usize) -> Result<(), Full> {
        let mut outcome = self.decoder.check_length(tokens);
        if let (Err(Full::Memory { minimum, .. }), Some(process)) = (&mut outcome, self.process) {
            *minimum = process.sufficient(*minimum, &self.plugins);
        }
        outcome
    }

    fn resume(&mut self, prompt: &[u32], _: Sampling) -> Result<usize> {
        let pairs = self.decoder.tokens().iter().zip(&prompt[..prompt.len() - 1]);
        let kept = pairs.take_while(|(fed, wanted)| fed == wanted).count();
        match kept {
            0 => self.decoder.begin_sequence()?,
            _ => self.decoder.rewind(kept),
        }
        Ok(kept)
    }

    fn forget(&mut self) -> Result<()> {
        self.decoder.rewind(0);
        Ok(())
    }

    fn prefill_chunk(&self) -> usize {
        self.decoder.prefill_chunk()
    }

    fn prefill(&mut self, tokens: &[u32]) -> Result<()> {
        self.decoder.prefill(tokens)
    }

    fn choose(&mut self, sampler: &mut Sampler) -> Result<u32> {
        sampler.sample(self.decoder.last_logits()?)
    }

    fn decode(&mut self, token: u32) -> Result<()> {
        // These plugins change no output, so they can be swapped within an answer.
        self.swap_plugins();
        self.decoder.decode(token)
    }

    fn score(&mut self, tokens: &[u32], stepwise: bool, take: &mut LogitsSink) -> Result<()> {
        let decoder = &mut self.decoder;
        decoder.begin_sequence()?;
        for step in tokens.chunks(if stepwise { 1 } else { decoder.prefill_chunk() }) {
            match stepwise {
                true => decoder.decode(step[0])?,
                false => decoder.prefill(step)?,
            }
            for first in (0..step.len()).step_by(MAX_LOGIT_ROWS) {
                take(decoder.logits(first..step.len().min(first + MAX_LOGIT_ROWS))?)?;
            }
        }
        Ok(())
    }

    fn swap_plugins(&mut self) {
        let Some(loaded) = self.reloader.as_ref().and_then(Reloader::poll) else { return };
        let outcome = loaded.and_then(|plugins| self.replace_plugins(plugins));
        watch::announce(outcome, &self.plugins);
    }

    fn is_watching(&self) -> bool {
        self.reloader.is_some()
    }

    fn faults(&self) -> Vec<Fault> {
        self.decoder.faults().iter().map(Fault::of).collect()
    }

    fn stats(&self) -> Stats {
        Stats {
            counters: self.decoder.stats(),
            ranks: self.decoder.ranks().map(|(_, stats)| stats).collect(),
            plugins: self.plugins.stats(),
        }
    }

    fn status(&self) -> Status {
        let Self { options, decoder, plugins, .. } = self;
        let rank = |(rank, (slots, _)): (&Introduction, _)| RankDetails {
            host: rank.host.clone(),
            slots,
            settings: rank.setup.clone(),
        };
        Status {
            model: self.name.clone(),
            options: options.clone(),
            backend: self.engine.name(),
            quant: self.quant.clone(),
            threads: self.threads,
            memory_budget: self.memory_budget,
            context: decoder.context(),
            prefill_chunk: decoder.prefill_chunk(),
            reads_bytes: false,
            faults: self.faults(),
            details: Details::Experts(ExpertDetails {
                shape: decoder.shape(),
                expert_bytes: decoder.expert_bytes(),
                capacity: decoder.slots() / self.checkpoint.architecture.layers,
                slots: self.slots(),
                pool: options.pool.unwrap_or(Pool::Layer).name(),
                policy: plugins.label(Role::Policy).to_owned(),
                predictor: plugins.label(Role::Predictor).to_owned(),
                prefetch_per_layer: self.guesses_per_layer(),
                separate_projections: options.internal.separate_projections,
                direct_io: decoder.direct_io(),
                preloaded: options.preload,
                files: self.checkpoint.files.clone(),
                ranks: self.ranks.iter().zip(decoder.ranks()).map(rank).collect(),
            }),
        }
    }

    fn decoder(&mut self) -> Option<(&mut Decoder, &MoeModel)> {
        Some((&mut self.decoder, &self.checkpoint))
    }
}

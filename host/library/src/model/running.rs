//! A loaded model with its plugins, and the steps that sessions take through it.

use anyhow::Result;
use titan_backends::CpuSettings;
use titan_ranks::Introduction;
use titan_runtime::{ContextFull, Runtime, SequenceId};
use titan_text::Sampling;

use crate::options::Options;
use crate::plugins::Plugins;
use crate::process_memory::{self, ProcessMemory};
use crate::stats::Fault;
use crate::watch::{self, Reloader};

/// Takes some rows of logits, end to end.
type LogitsSink<'a> = dyn FnMut(&[f32]) -> Result<()> + 'a;

/// The runtime, with the plugins that it calls and the options that it was loaded with.
///
/// An error about memory names the `--memory` that would have been enough.
pub struct Model {
    /// The research commands drive this directly.
    pub runtime: Runtime,
    pub(super) name: String,
    /// The caller's options, with the pool and the preloading that were chosen.
    pub(super) options: Options,
    pub(super) backend_settings: CpuSettings,
    pub(super) memory_budget: Option<u64>,
    pub(super) process: Option<ProcessMemory>,
    /// Whether so many experts have a slot that there is no default predictor.
    pub(super) most_fit: bool,
    pub(super) plugins: Plugins,
    pub(super) reloader: Option<Reloader>,
    /// The faults of chunkers that have since been replaced.
    pub(super) old_faults: Vec<Fault>,
    /// Every MPI rank, if this is the first of several.
    pub(super) ranks: Vec<Introduction>,
    /// The sequences that are in the middle of an answer.
    pub(super) answering: Vec<SequenceId>,
    /// Whether a batch has requests that run.
    pub(crate) is_batching: bool,
    /// How often the chunkers have been replaced, which outdates all that was computed.
    pub(crate) chunker_swaps: u64,
}

impl Model {
    /// The number of logits.
    pub fn vocabulary(&self) -> usize {
        self.runtime.model().shape.vocabulary
    }

    /// The number of token ids that it takes. Bolmo has two logits for each, this far apart.
    pub(crate) fn input_ids(&self) -> usize {
        self.runtime.model().shape.input_ids
    }

    /// Whether its tokens are bytes, after one that starts the text.
    pub(crate) fn reads_bytes(&self) -> bool {
        self.runtime.model().family.alphabet.is_some()
    }

    /// The byte that a byte model's token stands for.
    pub(crate) fn byte(&self, token: u32) -> Option<u8> {
        self.runtime.model().family.alphabet?.byte(token)
    }

    pub(crate) fn context(&self) -> usize {
        self.runtime.context()
    }

    /// The most tokens of a prompt in a step of the usual size.
    pub(crate) fn prefill_chunk(&self) -> usize {
        if self.has_experts() { self.runtime.max_step() } else { self.options.usual_chunk() }
    }

    /// How many of the `left` tokens of a prompt its next step takes.
    pub(crate) fn step_len(&self, sequence: SequenceId, left: usize) -> usize {
        let usual = left.min(self.prefill_chunk());
        if self.has_experts() { self.runtime.step_len(sequence, left) } else { usual }
    }

    pub(super) fn has_experts(&self) -> bool {
        !self.runtime.model().experts().is_empty()
    }

    pub(crate) fn open(&mut self) -> Result<SequenceId> {
        self.runtime.open().map_err(|error| self.explain(error))
    }

    pub(crate) fn close(&mut self, sequence: SequenceId) {
        self.end_answer(sequence);
        self.runtime.close(sequence);
    }

    /// Has the sequence's next prompt start afresh.
    pub(crate) fn clear(&mut self, sequence: SequenceId) -> Result<()> {
        self.runtime.clear(sequence)
    }

    /// Whether a sequence could have this length, beside the others as they are. A byte model's
    /// memory depends on where chunks start, so there and in Pythia only the context is checked.
    pub(crate) fn check_length(&self, sequence: SequenceId, tokens: usize) -> Result<()> {
        match self.runtime.model().family.is_baseline() {
            true => self.check_context(tokens),
            false => self.runtime.check_length(sequence, tokens).map_err(|it| self.explain(it)),
        }
    }

    /// As [`Self::check_length`], for a sequence that is not open yet.
    pub fn check_new_length(&mut self, tokens: usize) -> Result<()> {
        if self.runtime.model().family.is_baseline() {
            return self.check_context(tokens);
        }
        let sequence = self.open()?;
        let outcome = self.check_length(sequence, tokens);
        self.close(sequence);
        outcome
    }

    fn check_context(&self, needed: usize) -> Result<()> {
        let context = self.context();
        if needed > context { Err(ContextFull { needed, context }.into()) } else { Ok(()) }
    }

    /// Keeps what it can of the sequence's common prefix with `prompt`, and says how much that is.
    /// The prompt's last token is never kept, since its logits are needed.
    pub(crate) fn begin_answer(
        &mut self,
        sequence: SequenceId,
        prompt: &[u32],
        sampling: Sampling,
    ) -> Result<usize> {
        self.end_answer(sequence);
        self.runtime.set_temperature(sequence, sampling.temperature, sampling.seed)?;
        let kept = self.runtime.rewind(sequence, prompt)?;
        self.answering.push(sequence);
        Ok(kept)
    }

    pub(crate) fn end_answer(&mut self, sequence: SequenceId) {
        self.answering.retain(|&other| other != sequence);
    }

    /// Feeds a chunk of a prompt that has more to follow.
    pub(crate) fn prefill(&mut self, sequence: SequenceId, tokens: &[u32]) -> Result<()> {
        self.runtime.prefill_part(sequence, tokens).map_err(|error| self.explain(error))
    }

    /// As [`Self::prefill`], and hands over the logits of each token.
    pub(crate) fn prefill_scored(
        &mut self,
        sequence: SequenceId,
        tokens: &[u32],
        take: &mut LogitsSink,
    ) -> Result<()> {
        let step = self.prefill_chunk();
        let outcome = self.runtime.score(&[(sequence, tokens)], step, &mut |_, rows| take(rows));
        outcome.map_err(|error| self.explain(error))
    }

    /// How many of a prompt's last tokens the next prompt may replace.
    pub(crate) fn replaceable_tail(&self, prompt: &[u32], end_tokens: &[u32]) -> usize {
        match self.options.internal.single_turns {
            true => 1,
            false => self.runtime.replaceable_tail(prompt, end_tokens),
        }
    }

    /// Feeds a prompt's last chunk. The next prompt can then replace the last `tail` tokens, and keep
    /// all that came before them.
    pub(crate) fn finish_prompt(
        &mut self,
        sequence: SequenceId,
        tokens: &[u32],
        tail: usize,
    ) -> Result<()> {
        let outcome = match self.options.internal.single_turns {
            true => self.runtime.prefill(&[(sequence, tokens)]),
            false => self.runtime.finish_prompt(sequence, tokens, tail),
        };
        outcome.map_err(|error| self.explain(error))
    }

    /// Feeds the token that was chosen.
    pub(crate) fn decode(&mut self, sequence: SequenceId, token: u32) -> Result<()> {
        self.refresh_plugins();
        self.runtime.decode(sequence, token).map(drop).map_err(|error| self.explain(error))
    }

    /// Runs `tokens` as a new text in the sequence, and hands over the logits of each.
    pub(crate) fn score(
        &mut self,
        sequence: SequenceId,
        tokens: &[u32],
        stepwise: bool,
        take: &mut LogitsSink,
    ) -> Result<()> {
        // Predictors run only in steps that decode.
        let decodes = stepwise && self.has_experts();
        let step = if stepwise { 1 } else { self.prefill_chunk() };
        let runtime = &mut self.runtime;
        runtime.begin_sequence(sequence)?;
        let outcome = match decodes {
            true => tokens.iter().try_for_each(|&token| take(runtime.decode(sequence, token)?)),
            false => runtime.score(&[(sequence, tokens)], step, &mut |_, rows| take(rows)),
        };
        outcome.map_err(|error| self.explain(error))
    }

    /// As [`Self::score`] in chunks, with the model's own routing whatever the rerouter wants.
    pub(crate) fn score_exactly(
        &mut self,
        sequence: SequenceId,
        tokens: &[u32],
        take: &mut LogitsSink,
    ) -> Result<()> {
        self.runtime.suspend_rerouter(true);
        let outcome = self.score(sequence, tokens, false, take);
        self.runtime.suspend_rerouter(false);
        outcome
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.reloader.is_some()
    }

    /// Swaps in the plugins that `--watch` has loaded since the last call, if any.
    ///
    /// The plugins of experts decide token by token, so they can be swapped within an answer. A new
    /// chunker has not seen the text so far, so it waits for the answers, and empties every sequence.
    pub(crate) fn refresh_plugins(&mut self) {
        if self.has_experts() || (self.answering.is_empty() && !self.is_batching) {
            let Some(loaded) = self.reloader.as_ref().and_then(Reloader::poll) else { return };
            let outcome = loaded.and_then(|plugins| self.replace_plugins(plugins));
            watch::announce(outcome, &self.plugins);
        }
    }

    fn replace_plugins(&mut self, mut plugins: Plugins) -> Result<()> {
        if self.has_experts() {
            if self.most_fit {
                plugins.drop_default_predictor();
            }
            self.runtime.replace_plugins(plugins.hooks()?)?;
        } else {
            let faults = self.faults();
            self.runtime.set_chunkers(plugins.chunkers()?, self.options.strict)?;
            self.old_faults = faults;
            self.chunker_swaps += 1;
        }
        self.plugins = plugins;
        Ok(())
    }

    /// Every fault since it was loaded.
    pub(crate) fn faults(&self) -> Vec<Fault> {
        self.old_faults.iter().cloned().chain(self.runtime.faults().iter().map(Fault::of)).collect()
    }

    pub(crate) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        process_memory::explain(error, self.process, &self.plugins)
    }
}

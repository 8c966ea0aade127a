//! A session's answer, one step at a time, so that sessions can take turns on the engine's thread.

use anyhow::Result;
use titan_runtime::Interrupted;

use crate::generation::Delta;
use crate::generator::{Generator, Work};
use crate::model::{Model, SequenceId};

pub struct Turn {
    pub sequence: SequenceId,
    pub generator: Generator,
    /// How many of the prompt's last tokens the next prompt may replace. They share its last chunk.
    tail: usize,
}

impl Turn {
    /// Keeps what the sequence holds of the prompt. The model must be told of the answer's end.
    pub fn start(
        model: &mut Model,
        sequence: SequenceId,
        mut generator: Generator,
    ) -> Result<Self> {
        model.refresh_plugins();
        let (work, prompt) = (Work::begin(model), generator.prompt.tokens());
        let tail = model.replaceable_tail(prompt, &generator.end_tokens);
        // The KV cache keeps no logits, so a prompt to be scored cannot come from there.
        let reusable = if generator.is_scoring() { &[] } else { &prompt[..=prompt.len() - tail] };
        generator.cached_tokens = model.begin_answer(sequence, reusable, generator.sampling)?;
        generator.advance(model, &work, 0, None)?;
        Ok(Self { sequence, generator, tail })
    }

    /// Computes one chunk of the prompt or one token, and returns at least one delta.
    pub fn step(&mut self, model: &mut Model) -> Result<Vec<Delta>> {
        let work = Work::begin(model);
        let (tokens, is_ready) = match self.generator.last_token() {
            None => match self.prefill(model) {
                Err(error) if error.is::<Interrupted>() => (0, false),
                fed => fed?,
            },
            Some(last) => match model.decode(self.sequence, last) {
                Ok(()) => (1, true),
                Err(error) => self.generator.absorb(error).map(|()| (0, false))?,
            },
        };
        self.generator.advance(model, &work, tokens, is_ready.then_some(self.sequence))
    }

    /// Returns how many tokens of the prompt it has fed, and whether those were the last.
    fn prefill(&mut self, model: &mut Model) -> Result<(usize, bool)> {
        let Self { sequence, ref mut generator, tail } = *self;
        let (prompt, left) = (generator.prompt.clone(), generator.prompt_left());
        let rest = &prompt.tokens()[prompt.tokens().len() - left..];
        let chunk = model.step_len(sequence, left);
        if generator.is_scoring() && model.reads_bytes() {
            generator.score_apart(model, sequence)?;
            model.begin_answer(sequence, &[], generator.sampling).map(|_| (0, false))
        } else if generator.is_scoring() {
            let (chunk, vocabulary, input_ids) =
                (model.prefill_chunk().min(left - 1), model.vocabulary(), model.input_ids());
            let score = &mut |rows: &[f32]| generator.score(rows, vocabulary, input_ids);
            model.prefill_scored(sequence, &rest[..chunk], score).map(|()| (chunk, false))
        } else if left > chunk.max(tail) {
            let chunk = chunk.min(left - tail);
            model.prefill(sequence, &rest[..chunk]).map(|()| (chunk, false))
        } else {
            model.finish_prompt(sequence, rest, tail).map(|()| (left, true))
        }
    }
}

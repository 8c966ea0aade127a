//! Keeping the runtime's load within its budget as sequences come, grow and go.

use anyhow::Result;
use titan_offload::release_freed_memory;
use titan_ops::{Demand, StepSize};

use crate::budget::{Cached, Load, largest_that};
use crate::entry::SequenceId;
use crate::runtime::Runtime;
use crate::step::Input;

/// Far beyond any memory, and far from overflow.
const LONGEST: usize = 1 << 31;

impl Runtime {
    /// Whether a sequence could have this many tokens, beside the others as they are. The error is
    /// a [`ContextFull`](crate::ContextFull) or an [`OutOfMemory`](crate::OutOfMemory). With
    /// stages the memory depends on where chunks start, so only a step can tell that it has run out.
    pub fn check_length(&self, id: SequenceId, tokens: usize) -> Result<()> {
        self.sequence(id)?;
        self.budget.check_context(tokens)?;
        // The buffers of earlier steps do not count, since a step frees them if it must.
        let mut load = self.budget.idle();
        for (other, sequence) in self.open_sequences() {
            load.sequences += match other == id {
                true => self.sequence_bytes(|level| if level == 0 { tokens } else { 0 }),
                false => self.sequence_bytes(|level| sequence.len_at(level)),
            };
        }
        load.step.context = load.step.context.max(tokens);
        Ok(self.budget.check(&*self.backend, load, || Demand::Tokens(tokens))?)
    }

    /// How many tokens a lone sequence with a checkpoint can hold, even if every byte is a chunk.
    pub fn room(&self) -> usize {
        let fits = |len: usize| {
            let tokens = len.min(self.budget.max_step);
            let step =
                StepSize { tokens, logits: tokens.min(self.budget.max_logit_rows), context: len };
            let sequences = self.sequence_bytes(|_| len + 1) + self.checkpoint_bytes(|_| len + 1);
            let load = self.budget.idle().grown(step, sequences);
            self.budget.check(&*self.backend, load, || Demand::Tokens(len)).is_ok()
        };
        largest_that(self.budget.context.min(LONGEST), fits)
    }

    /// Makes room for a step even if each of its tokens goes through every level.
    pub(crate) fn reserve_step(&mut self, inputs: &[Input<'_>]) -> Result<()> {
        let (mut step, mut growth) = (StepSize::default(), 0);
        for &Input { sequence: SequenceId(id), tokens, feed } in inputs {
            let sequence = &self.sequences[id];
            // A position that waited for the next token may go inwards with the new ones.
            let after = |level: usize| sequence.len_at(level) + tokens.len() + level.min(1);
            growth +=
                self.sequence_bytes(after) - self.sequence_bytes(|level| sequence.len_at(level));
            step.tokens += tokens.len();
            step.logits += if feed.is_scored() { tokens.len() } else { 1 };
            step.context = step.context.max(after(0));
        }
        step.logits = step.logits.min(self.budget.max_logit_rows);
        let tokens = self.tokens_in_all() + step.tokens;
        self.reserve(step, growth, tokens, || Demand::Tokens(tokens))
    }

    /// Makes room for `growth` more bytes of sequences, which will then have `tokens` in all, and
    /// for steps of this size. It takes slots first, and then checkpoints.
    pub(crate) fn reserve(
        &mut self,
        step: StepSize,
        growth: u64,
        tokens: usize,
        what: impl Fn() -> Demand,
    ) -> Result<()> {
        let wanted = |this: &Self| this.load.grown(step, growth);
        let check = |this: &Self| this.budget.check(&*this.backend, wanted(this), &what);
        let tokens = tokens + self.cached.tokens;
        let takes_slots_back = self.experts.as_ref().is_some_and(|it| it.wants_slots_back(tokens));
        if takes_slots_back || check(self).is_err() {
            self.trim();
        }
        if check(self).is_err() {
            // The checkpoints stay if it would be refused even without them.
            let load = wanted(self);
            let sequences = load.sequences - self.bytes_of_checkpoints();
            self.budget.check(&*self.backend, Load { sequences, ..load }, &what)?;
            self.drop_checkpoints();
        }

        let load = wanted(self);
        self.load.step = load.step;
        let Some(experts) = &mut self.experts else { return Ok(()) };
        let affordable = self.budget.slots(&*self.backend, load);
        if takes_slots_back {
            experts.grow_to(&mut *self.backend, affordable, tokens)?;
        }
        experts.shrink_to(&mut *self.backend, affordable, tokens)
    }

    /// Whether this many more bytes of sequences fit, beside the fewest slots.
    pub(crate) fn has_room(&self, bytes: u64) -> bool {
        let load = Load { sequences: self.load.sequences + bytes, ..self.load };
        self.budget.check(&*self.backend, load, || Demand::Capacity).is_ok()
    }

    /// Counts what a prefix cache now holds. It has reserved any growth.
    pub(crate) fn set_cached(&mut self, cached: Cached) {
        self.load.sequences = self.load.sequences - self.cached.bytes + cached.bytes;
        self.cached = cached;
    }

    /// Frees the working memory of earlier steps.
    pub(crate) fn trim(&mut self) {
        self.backend.trim();
        self.load.step = self.budget.idle().step;
        release_freed_memory();
    }

    /// Brings a sequence's part of the load up to date.
    pub(crate) fn recount(&mut self, SequenceId(id): SequenceId) {
        let bytes = self.entries[id].as_ref().map_or(0, |entry| {
            let copy = entry.checkpoint.as_ref();
            self.sequence_bytes(|level| self.sequences[id].len_at(level))
                + copy.map_or(0, |copy| self.checkpoint_bytes(|level| copy.len_at(level)))
        });
        if let Some(entry) = &mut self.entries[id] {
            self.load.sequences = self.load.sequences - entry.bytes + bytes;
            entry.bytes = bytes;
        }
    }

    pub(crate) fn note_peak(&mut self) {
        let held = self.budget.held(&*self.backend, self.load, self.slots());
        self.peak_bytes = self.peak_bytes.max(held);
    }

    pub(crate) fn tokens_in_all(&self) -> usize {
        self.sequences.iter().map(|sequence| sequence.tokens.len()).sum()
    }

    pub(crate) fn sequence_bytes(&self, len: impl Fn(usize) -> usize + Copy) -> u64 {
        self.budget.sequence_bytes(&*self.backend, len) + self.chunking.history_bytes(len)
    }

    pub(crate) fn checkpoint_bytes(&self, len: impl Fn(usize) -> usize + Copy) -> u64 {
        self.budget.checkpoint_bytes(&*self.backend, len) + self.chunking.history_bytes(len)
    }

    fn bytes_of_checkpoints(&self) -> u64 {
        let copies = self.entries.iter().flatten().filter_map(|entry| entry.checkpoint.as_ref());
        copies.map(|copy| self.checkpoint_bytes(|level| copy.len_at(level))).sum()
    }

    fn drop_checkpoints(&mut self) {
        for id in 0..self.entries.len() {
            if self.entries[id].as_mut().and_then(|entry| entry.checkpoint.take()).is_some() {
                self.recount(SequenceId(id));
            }
        }
    }
}

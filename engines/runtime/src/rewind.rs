//! Going on from the start that a new prompt shares with a sequence.
//!
//! Keys and values can be cut back, but only as far as a window has kept them, and recurrent state
//! not at all. A model with either returns to a checkpoint: a copy of those states from earlier on.

use anyhow::Result;
use titan_models::Feed;
use titan_ops::{Demand, State, StateKind};

use crate::entry::SequenceId;
use crate::runtime::Runtime;

/// The most tokens with which a chat template opens an answer. Published ones use under ten.
const MAX_HEADER_TOKENS: usize = 64;

/// How many of a prompt's last tokens the next prompt must be able to replace.
///
/// The last is always computed again. A chat's prompt also ends with the answer's header, which
/// follows the last of the `end_tokens`. A template that drops old thoughts writes that header
/// differently once the answer is in the past.
pub fn header_len(prompt: &[u32], end_tokens: &[u32]) -> usize {
    let mut latest = prompt.iter().rev().take(MAX_HEADER_TOKENS + 1);
    latest.position(|token| end_tokens.contains(token)).unwrap_or(0).max(1)
}

impl Runtime {
    /// As [`header_len`], or 1 for a model that can go back further without a checkpoint.
    pub fn replaceable_tail(&self, prompt: &[u32], end_tokens: &[u32]) -> usize {
        let needs_header = self.needs_checkpoints() && !self.model.family.is_baseline();
        if needs_header { header_len(prompt, end_tokens) } else { 1 }
    }

    /// Feeds a prompt's last tokens, and takes a checkpoint from which [`Self::rewind`] can replace
    /// the last `tail` of them.
    pub fn finish_prompt(&mut self, id: SequenceId, tokens: &[u32], tail: usize) -> Result<()> {
        // A window keeps the end of its latest step, which spares another pass over the weights.
        let is_one_step = self.step_len(id, tokens.len()) == tokens.len();
        if !self.has_recurrent_state() && (tail == 1 || is_one_step) {
            self.prefill(&[(id, tokens)])?;
            return self.checkpoint(id);
        }
        let (start, tail) = tokens.split_at(tokens.len().saturating_sub(tail));
        self.prefill_part(id, start)?;
        self.checkpoint(id)?;
        self.prefill(&[(id, tail)])
    }

    /// Whether a checkpoint is of use only at the very length that it was taken at.
    pub fn has_recurrent_state(&self) -> bool {
        self.model.manifest.states.iter().any(|state| matches!(state.kind, StateKind::Recurrent(_)))
    }

    /// Replaces a sequence's one checkpoint, for [`Self::rewind`]. A model whose states can all be
    /// cut back needs none, and none is kept where the memory is short.
    pub fn checkpoint(&mut self, id: SequenceId) -> Result<()> {
        self.entry_mut(id)?.checkpoint = None;
        self.recount(id);
        if self.has_recurrent_state() {
            // The copy then takes the place of the prompt's buffers, and adds nothing to the peak.
            self.trim();
        }
        let bytes = self.checkpoint_bytes(|level| self.sequences[id.0].len_at(level));
        if !self.needs_checkpoints() || !self.has_room(bytes) {
            return Ok(());
        }
        let what = || Demand::Other("a checkpoint".into());
        self.reserve(self.load.step, bytes, self.tokens_in_all(), what)?;

        let sequence = &self.sequences[id.0];
        let states = sequence.states.iter().zip(&self.model.manifest.states);
        let copies =
            states.map(|(it, spec)| (!spec.keeps_every_position()).then(|| it.copy()).transpose());
        let checkpoint = sequence.with_states(copies.collect::<Result<_>>()?);
        self.entry_mut(id)?.checkpoint = Some(checkpoint);
        self.recount(id);
        self.note_peak();
        Ok(())
    }

    /// Leaves a sequence with as much of `prompt` as it can, short of the last token, and says how
    /// many tokens that is. The rest then gives what the whole prompt would give in an empty
    /// sequence. If it keeps none, it is as [`Self::begin_sequence`].
    pub fn rewind(&mut self, id: SequenceId, prompt: &[u32]) -> Result<usize> {
        let start = prompt.split_last().map_or(prompt, |(_, start)| start);
        let pairs = self.sequence(id)?.tokens.iter().zip(start);
        let kept = self.truncate(id, pairs.take_while(|(fed, wanted)| fed == wanted).count())?;
        if kept == 0 {
            self.begin_sequence(id)?;
        }
        Ok(kept)
    }

    /// Cuts a sequence back to `len` tokens, or to fewer if its state cannot return to there, and
    /// says how many are left.
    pub fn truncate(&mut self, id: SequenceId, len: usize) -> Result<usize> {
        let len = len.min(self.sequence(id)?.tokens.len());
        match self.cut_back(id, len) {
            Ok(true) => self.recount(id),
            Ok(false) => self.clear(id)?,
            Err(error) => return self.clear(id).and(Err(error)),
        }
        Ok(self.tokens(id).len())
    }

    pub(crate) fn needs_checkpoints(&self) -> bool {
        let states = &self.model.manifest.states;
        self.model.shape.stages() > 0 || states.iter().any(|state| !state.keeps_every_position())
    }

    /// Returns false if none of the sequence can be kept.
    fn cut_back(&mut self, id: SequenceId, len: usize) -> Result<bool> {
        let (specs, sequence) = (&self.model.manifest.states, &mut self.sequences[id.0]);
        let entry = self.entries[id.0].as_mut().expect("the sequence is open");
        if len == sequence.tokens.len() && !sequence.has_drawn_boundaries {
            return Ok(true);
        }
        let is_flat = sequence.stages.is_empty();
        let reaches = |state: &State| is_flat && state.can_truncate(len);
        if !sequence.states.iter().all(reaches) {
            let usable = entry.checkpoint.as_ref().filter(|copy| {
                let is_earlier = copy.tokens.len() <= len;
                !copy.has_drawn_boundaries
                    && (is_earlier || copy.states.iter().flatten().all(reaches))
            });
            let Some(checkpoint) = usable else { return Ok(false) };
            let mut states = std::mem::take(&mut sequence.states);
            for ((state, copy), spec) in states.iter_mut().zip(&checkpoint.states).zip(specs) {
                match copy {
                    Some(copy) => *state = copy.copy()?,
                    None => state.truncate(checkpoint.len_at(spec.level))?,
                }
            }
            *sequence = checkpoint.with_states(states);
            self.chunking.replay(id.0, sequence)?;
        }
        if len < sequence.tokens.len() {
            sequence.states.iter_mut().try_for_each(|state| state.truncate(len))?;
            sequence.tokens.truncate(len);
            sequence.feed = Feed::Prompt;
        }
        // A checkpoint relies on the sequence for the states that it did not copy.
        entry.checkpoint.take_if(|copy| copy.tokens.len() > sequence.tokens.len());
        Ok(true)
    }
}

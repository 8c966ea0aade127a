//! Going on from the start that a new prompt shares with a sequence.
//!
//! Keys and values can be cut back, but only as far as a window has kept them, and recurrent state
//! not at all. A model with either returns to a checkpoint: a copy of those states from earlier on.

use anyhow::Result;
use titan_models::Feed;
use titan_ops::{Demand, State, StateKind};

use crate::budget::Load;
use crate::entry::SequenceId;
use crate::runtime::Runtime;

impl Runtime {
    /// Whether a checkpoint is of use only at the very length that it was taken at. Since a prompt's
    /// last token is always computed, it should then be taken before that token, not after it.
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
        let load = Load { sequences: self.load.sequences + bytes, ..self.load };
        let what = || Demand::Other("a checkpoint".into());
        let is_needed = self.model.manifest.states.iter().any(|it| !it.keeps_every_position());
        if !is_needed || self.budget.check(&*self.backend, load, what).is_err() {
            return Ok(());
        }
        self.reserve(load.step, bytes, self.tokens_in_all(), what)?;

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

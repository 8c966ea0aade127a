//! Inputs of any length, cut into steps.

use anyhow::{Result, ensure};
use titan_models::Feed;

use crate::entry::SequenceId;
use crate::runtime::Runtime;
use crate::services::LogitsSink;
use crate::step::Input;

impl Runtime {
    /// Appends a whole prompt, or the rest of one, to each of some sequences, which then have
    /// [`Self::logits`].
    pub fn prefill(&mut self, prompts: &[(SequenceId, &[u32])]) -> Result<()> {
        self.feed(prompts, [Feed::Prompt, Feed::PromptEnd], usize::MAX, &mut |_, _| Ok(()))
    }

    /// Appends the start of a prompt, which [`Self::prefill`] is to finish.
    pub fn prefill_part(&mut self, id: SequenceId, tokens: &[u32]) -> Result<()> {
        if tokens.is_empty() {
            return self.sequence(id).map(drop);
        }
        self.feed(&[(id, tokens)], [Feed::Prompt; 2], usize::MAX, &mut |_, _| Ok(()))
    }

    /// Appends to a sequence a token that was chosen from its logits, and gives the next logits.
    pub fn decode(&mut self, id: SequenceId, token: u32) -> Result<&[f32]> {
        self.step(&[Input { sequence: id, tokens: &[token], feed: Feed::Decode }])?;
        self.logits(id)
    }

    /// Appends a whole text to each of some sequences, with at most `step` tokens in a step, and
    /// hands `sink` the logits of every position.
    pub fn score(
        &mut self,
        texts: &[(SequenceId, &[u32])],
        step: usize,
        sink: &mut LogitsSink<'_>,
    ) -> Result<()> {
        self.feed(texts, [Feed::Text, Feed::TextEnd], step, sink)
    }

    /// A step may hold pieces of several inputs. Each input's last piece is fed as `end`.
    fn feed(
        &mut self,
        inputs: &[(SequenceId, &[u32])],
        [part, end]: [Feed; 2],
        step: usize,
        sink: &mut LogitsSink<'_>,
    ) -> Result<()> {
        // What a later step would refuse is refused before the first.
        for &(id, tokens) in inputs {
            ensure!(!tokens.is_empty(), "the prompt is empty");
            self.check_ids(tokens, end)?;
            self.budget.check_context(self.sequence(id)?.tokens.len() + tokens.len())?;
        }
        if end == Feed::PromptEnd {
            self.chunking.check_can_generate()?;
        }
        let mut left = inputs.to_vec();
        while !left.is_empty() {
            let most = match left[..] {
                [(id, rest)] => self.step_len(id, rest.len()),
                _ => self.max_step(),
            };
            let (mut room, mut pieces) = (step.clamp(1, most), Vec::new());
            left.retain_mut(|(sequence, rest)| {
                let tokens;
                (tokens, *rest) = rest.split_at(room.min(rest.len()));
                room -= tokens.len();
                let feed = if rest.is_empty() { end } else { part };
                pieces.extend((!tokens.is_empty()).then_some(Input {
                    sequence: *sequence,
                    tokens,
                    feed,
                }));
                !rest.is_empty()
            });
            self.step_scoring(&pieces, sink)?;
        }
        Ok(())
    }
}

//! All that a model remembers of one sequence.

use titan_hooks::Position;
use titan_ops::State;

/// What a step's tokens are to their sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Feed {
    /// Part of a prompt, with more to follow. It gets no logits.
    #[default]
    Prompt,
    /// The last part of a prompt. The sequence keeps the logits that follow it.
    PromptEnd,
    /// One token that was chosen from the sequence's logits, which are then replaced.
    Decode,
    /// Part of a text to score. The caller is handed the logits of every position.
    Text,
    /// The last part of such a text.
    TextEnd,
}

impl Feed {
    /// Whether more of the same input is still to come.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Prompt | Self::Text)
    }

    pub fn is_scored(self) -> bool {
        matches!(self, Self::Text | Self::TextEnd)
    }
}

/// One decision of a stage, as the model marks it: H-Net flags a chunk's first position, and Bolmo
/// its last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cut {
    /// Among the sequence's tokens.
    pub index: usize,
    /// The model's own.
    pub probability: f32,
    /// As it was used.
    pub boundary: bool,
}

/// The part on the host is `Clone`; `S` is the part that a back end holds.
#[derive(Clone, Default)]
pub struct Sequence<S = Vec<State>> {
    /// Without Bolmo's flags.
    pub tokens: Vec<u32>,
    /// What its latest tokens were.
    pub feed: Feed,
    /// The latest of them as it was given, with any flag.
    pub last_id: u32,
    /// From the latest position that went through the head.
    pub logits: Vec<f32>,
    pub stages: Vec<Stage>,
    /// Whether the model chose a boundary without the next token, so that reading the same tokens
    /// as a prompt might give another state.
    pub has_drawn_boundaries: bool,
    /// A position's encoding while it waits for the next token; else empty.
    pub pending: Vec<f32>,
    /// `logits` before the model ruled any token out.
    pub unmasked_logits: Vec<f32>,
    /// One for each of the manifest's.
    pub states: S,
}

/// What one stage has decided about a sequence.
#[derive(Clone, Default)]
pub struct Stage {
    pub cuts: Vec<Cut>,
    /// How many of them are boundaries.
    pub chunks: usize,
    /// What the chunker has been told, to tell it again when the sequence is copied or cut back.
    pub asked: Vec<Position>,
    pub asked_hidden: Vec<f32>,
}

impl<S> Sequence<S> {
    /// How many positions a level has had.
    pub fn len_at(&self, level: usize) -> usize {
        level.checked_sub(1).map_or(self.tokens.len(), |stage| self.stages[stage].chunks)
    }

    /// A copy of the part on the host, with other states.
    pub fn with_states<T>(&self, states: T) -> Sequence<T> {
        Sequence {
            tokens: self.tokens.clone(),
            feed: self.feed,
            last_id: self.last_id,
            logits: self.logits.clone(),
            stages: self.stages.clone(),
            has_drawn_boundaries: self.has_drawn_boundaries,
            pending: self.pending.clone(),
            unmasked_logits: self.unmasked_logits.clone(),
            states,
        }
    }
}

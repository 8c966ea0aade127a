//! Taking a long prompt in one step, so that each expert is read once for all of it.
//!
//! A step of the usual size has its memory set aside. A long one borrows the rest from the slots,
//! and gives it back when it ends. It can take minutes, so a [`Watcher`] hears of each layer.

use std::fmt;

use anyhow::Result;
use titan_ops::StepSize;

use crate::budget::{Load, largest_that};
use crate::entry::SequenceId;
use crate::runtime::Runtime;

/// The slots that a long step leaves, in tokens' picks: enough to read some experts while others
/// are computed.
const KEPT_PICKS: usize = 2;

/// How far a long step has come.
#[derive(Clone, Copy, Debug)]
pub struct StepProgress {
    /// The id of its request, which is 0 outside a batch.
    pub request: usize,
    /// The share of its work that is done, as a number of its tokens.
    pub tokens: usize,
}

/// Called before each layer of a long step. An error breaks the step off.
pub type Watcher = Box<dyn FnMut(StepProgress) -> Result<(), Interrupted> + Send>;

/// A watcher broke a step off. Its sequence was cut back to before the step, as far as it could be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the step was interrupted")
    }
}

impl std::error::Error for Interrupted {}

impl Runtime {
    /// Replaces the watcher of long steps.
    pub fn watch(&mut self, watcher: Option<Watcher>) {
        self.watcher = watcher;
    }

    /// The most tokens that the options allow in a long step, or else [`Self::max_step`].
    pub fn max_long_step(&self) -> usize {
        self.budget.max_long_step
    }

    /// Whether long steps are allowed and would save reads.
    pub fn takes_long_steps(&self) -> bool {
        self.max_long_step() > self.max_step() && self.slots() < self.budget.all_slots
    }

    /// How many of the `left` tokens of a prompt its sequence should take in a step of its own.
    pub fn step_len(&self, id: SequenceId, left: usize) -> usize {
        let top_k = self.model.expert_shape().map_or(0, |shape| shape.top_k as usize);
        if left <= self.max_step() || !self.takes_long_steps() {
            return left.min(self.max_step());
        }
        let kept = (KEPT_PICKS * top_k).max(self.budget.least_slots).min(self.slots());
        let len = self.tokens(id).len();
        let fits = |tokens: usize| {
            let step = StepSize { tokens, logits: 1, context: len + tokens };
            let growth = self.sequence_bytes(|_| len + tokens) - self.sequence_bytes(|_| len);
            let load = self.load.grown(step, growth);
            self.budget.slots(&*self.backend, load) >= kept
        };
        largest_that(left.min(self.max_long_step()), fits).max(self.max_step())
    }

    /// Frees a long step's buffers, and gives their memory back to the slots.
    pub(crate) fn end_long_step(&mut self) -> Result<()> {
        let context = self.load.step.context;
        self.experts.iter_mut().for_each(|experts| experts.fit_steps_of(self.budget.max_step));
        self.trim();
        let load = Load { step: StepSize { context, ..self.load.step }, ..self.load };
        let affordable = self.budget.slots(&*self.backend, load);
        let tokens = self.tokens_in_all() + self.cached.tokens;
        let Some(experts) = &mut self.experts else { return Ok(()) };
        experts.grow_to(&mut *self.backend, affordable, tokens)
    }
}

//! What the runtime does for a model during one step.

use anyhow::{Context, Result};
use titan_models::{Cut, Sequence, Services};
use titan_ops::{Backend, PerToken, Plan, Tensor};

use crate::chunking::Chunking;
use crate::entry::{Entry, SequenceId};
use crate::experts::Experts;
use crate::long_step::Watcher;

/// Takes the logits of some positions of a text, end to end. Its error
/// ends the step.
pub type LogitsSink<'a> = dyn FnMut(SequenceId, &[f32]) -> Result<()> + 'a;

/// How much one level has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// Each reads the level's weights once.
    pub passes: u64,
    pub positions: u64,
}

impl Activity {
    pub(crate) fn note(&mut self, positions: usize) {
        self.passes += u64::from(positions > 0);
        self.positions += positions as u64;
    }
}

pub(crate) struct StepServices<'a, 's> {
    pub experts: Option<&'a mut Experts>,
    pub chunking: &'a mut Chunking,
    pub activity: &'a mut [Activity],
    pub entries: &'a mut [Option<Entry>],
    pub max_logit_rows: usize,
    pub sink: &'a mut LogitsSink<'s>,
    /// None unless the step is a long one.
    pub watcher: Option<&'a mut Watcher>,
}

impl StepServices<'_, '_> {
    fn experts(&mut self) -> Result<&mut Experts> {
        self.experts.as_deref_mut().context("this model has no experts")
    }
}

impl Services for StepServices<'_, '_> {
    fn before_sparse_layer(&mut self, ops: &mut dyn Backend, x: &Tensor) -> Result<()> {
        if let Some((watcher, experts)) = self.watcher.as_mut().zip(self.experts.as_mut())
            && let Err(interrupted) = watcher(experts.progress())
        {
            experts.break_off()?;
            return Err(interrupted.into());
        }
        self.experts()?.before_layer(ops, x)
    }

    fn route(
        &mut self,
        ops: &mut dyn Backend,
        layer: usize,
        x: &Tensor,
        input: &Tensor,
    ) -> Result<()> {
        self.experts()?.route(ops, layer, x, input)
    }

    fn run_experts(&mut self, ops: &mut dyn Backend, x: &Tensor, input: &Tensor) -> Result<()> {
        self.experts()?.run(ops, x, input)
    }

    fn combine_experts(
        &mut self,
        ops: &mut dyn Backend,
        x: Tensor,
        input: &Tensor,
        scale: f32,
    ) -> Result<Tensor> {
        self.experts()?.combine(ops, x, input, scale)
    }

    fn decide_boundaries(
        &mut self,
        ops: &mut dyn Backend,
        stage: usize,
        plan: &Plan,
        proposals: &[Cut],
        hidden: &Tensor,
        sequences: &mut [Sequence],
    ) -> Result<PerToken<Option<f32>>> {
        let hidden = if self.chunking.wants_hidden(stage) { ops.read(hidden)? } else { &[] };
        let weights = self.chunking.decide(stage, plan, proposals, hidden, sequences)?;
        self.activity[stage + 1].note(weights.iter().flatten().count());
        Ok(weights)
    }

    fn draw(&mut self, sequence: usize, log_odds: f32) -> bool {
        self.entries[sequence].as_mut().is_some_and(|entry| entry.sampler.draw(log_odds))
    }

    fn max_logit_rows(&self) -> usize {
        self.max_logit_rows
    }

    fn score(&mut self, sequence: usize, logits: &[f32]) -> Result<()> {
        (self.sink)(SequenceId(sequence), logits)
    }
}

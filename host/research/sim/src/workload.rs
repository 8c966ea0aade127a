//! Traces cut into the steps that the engine would take, and each step as plugins see it.

use std::ops::Range;

use titan_cache::{KnownStep, Phase};
use titan_hooks::{ModelShape, Routing};
use titan_trace::{Sequence, Split, Trace};

/// The sequences of one split, in order.
pub struct Workload<'a> {
    pub(crate) model: ModelShape,
    pub(crate) expert_bytes: u64,
    pub(crate) steps: Vec<Step<'a>>,
    /// For each layer and expert, the steps that pick it, ascending.
    uses: Vec<Vec<u32>>,
    /// The same sequences with their prompts in long steps, if that makes fewer steps.
    in_long_steps: Option<Box<Self>>,
}

#[derive(Clone)]
pub(crate) struct Step<'a> {
    trace: &'a Trace,
    pub sequence: &'a Sequence,
    pub rows: Range<usize>,
    pub phase: Phase,
}

impl<'a> Workload<'a> {
    /// None if no trace has a sequence in the split. The traces are of one model.
    pub fn new(traces: &'a [Trace], split: Split) -> Option<Self> {
        let mut usual = Self::cut(traces, split, Trace::prefill_chunk)?;
        let long = Self::cut(traces, split, Trace::long_step)?;
        usual.in_long_steps = (long.steps.len() < usual.steps.len()).then(|| Box::new(long));
        Some(usual)
    }

    /// The steps that the engine takes with this many ranks, and slots for each layer.
    pub(crate) fn as_run(&self, ranks: usize, capacity: usize) -> &Self {
        let takes_long_steps = ranks == 1 && capacity < self.model.experts as usize;
        self.in_long_steps.as_deref().filter(|_| takes_long_steps).unwrap_or(self)
    }

    fn cut(traces: &'a [Trace], split: Split, step_len: fn(&Trace) -> usize) -> Option<Self> {
        let mut steps = Vec::new();
        for trace in traces {
            for sequence in trace.sequences().iter().filter(|it| it.split == split) {
                let (Range { start, end }, chunk) = (sequence.rows.clone(), step_len(trace));
                let answer = start + sequence.prompt_tokens;
                let prompt = (start..answer).step_by(chunk);
                let prompt = prompt.map(|row| (row..answer.min(row + chunk), Phase::Prefill));
                let answer = (answer..end).map(|row| (row..row + 1, Phase::Decode));
                steps.extend(prompt.chain(answer).map(|(rows, phase)| Step {
                    trace,
                    sequence,
                    rows,
                    phase,
                }));
            }
        }
        let (model, expert_bytes) =
            steps.first().map(|it| (it.trace.shape(), it.trace.expert_bytes()))?;

        let mut uses = vec![Vec::new(); model.layers as usize * model.experts as usize];
        for (layer, uses) in uses.chunks_mut(model.experts as usize).enumerate() {
            for (index, step) in (0..).zip(&steps) {
                for &expert in step.trace.picks(layer, step.rows.clone()) {
                    if uses[expert as usize].last() != Some(&index) {
                        uses[expert as usize].push(index);
                    }
                }
            }
        }
        Some(Self { model, expert_bytes, steps, uses, in_long_steps: None })
    }

    /// The same, up to this many decoded tokens.
    pub fn first_tokens(&self, count: usize) -> Self {
        let mut decoded = 0;
        let is_early = |step: &&Step| {
            decoded += usize::from(step.phase == Phase::Decode);
            decoded <= count
        };
        let steps = self.steps.iter().take_while(is_early).cloned().collect();
        Self { steps, uses: self.uses.clone(), in_long_steps: None, ..*self }
    }

    /// The phase of each step.
    pub fn phases(&self) -> impl Iterator<Item = Phase> {
        self.steps.iter().map(|step| step.phase)
    }

    pub fn decodes(&self) -> bool {
        self.steps.iter().any(|step| step.phase == Phase::Decode)
    }

    /// A step once `layer` is routed, or before layer 0.
    pub fn at(&self, step: usize, layer: Option<u32>) -> impl KnownStep {
        let (index, step) = (step as u32, &self.steps[step]);
        let rows = step.rows.clone();
        StepRouting { workload: self, step, index, rows, layer, has_residual: true }
    }
}

#[derive(Clone)]
struct StepRouting<'a> {
    workload: &'a Workload<'a>,
    step: &'a Step<'a>,
    index: u32,
    /// Those of the step's rows that are shown.
    rows: Range<usize>,
    layer: Option<u32>,
    /// False between layers, since a trace holds only the residual that each was routed on.
    has_residual: bool,
}

impl KnownStep for StepRouting<'_> {
    fn each_token(&self) -> impl Iterator<Item = Self> {
        self.rows.clone().map(|row| Self { rows: row..row + 1, ..self.clone() })
    }

    fn before_next_layer(&self) -> Self {
        Self { has_residual: false, ..self.clone() }
    }
}

impl StepRouting<'_> {
    fn is_routed(&self, layer: u32) -> bool {
        Some(layer) <= self.layer
    }

    fn last_row(&self) -> Range<usize> {
        self.rows.end - 1..self.rows.end
    }
}

impl Routing for StepRouting<'_> {
    fn position(&self) -> u32 {
        (self.rows.start - self.step.sequence.rows.start) as u32
    }

    fn layer(&self) -> Option<u32> {
        self.layer
    }

    fn tokens(&self) -> &[u32] {
        self.step.trace.tokens(self.rows.clone())
    }

    fn picks(&self, layer: u32) -> &[u32] {
        match self.is_routed(layer) {
            true => self.step.trace.picks(layer as usize, self.rows.clone()),
            false => &[],
        }
    }

    /// Without logits, the logarithms of the probabilities differ from them only by a constant.
    fn scores(&self, out: &mut Vec<f32>) {
        let Some(layer) = self.layer.map(|layer| layer as usize) else { return };
        let start = out.len();
        self.step.trace.lookahead(layer, layer, self.last_row(), out);
        if out.len() == start {
            self.step.trace.probabilities(layer, self.last_row(), out);
            out[start..].iter_mut().for_each(|it| *it = it.max(f32::MIN_POSITIVE).ln());
        }
    }

    /// A trace does not hold the model's rule, so this is the usual one: a softmax over the picks.
    fn weights(&self, out: &mut Vec<f32>) {
        let (mut scores, start) = (Vec::new(), out.len());
        self.scores(&mut scores);
        let picks = self.layer.map(|it| self.step.trace.picks(it as usize, self.last_row()));
        let picked = picks.into_iter().flatten().filter_map(|&pick| scores.get(pick as usize));
        let largest = picked.clone().copied().fold(f32::MIN, f32::max);
        out.extend(picked.map(|score| (score - largest).exp()));
        let total: f32 = out[start..].iter().sum();
        out[start..].iter_mut().for_each(|weight| *weight /= total);
    }

    fn probabilities(&self, layer: u32, out: &mut Vec<f32>) {
        if self.is_routed(layer) {
            self.step.trace.probabilities(layer as usize, self.rows.clone(), out);
        }
    }

    fn lookahead(&self, target: u32, out: &mut Vec<f32>) {
        if let Some(layer) = self.layer.filter(|_| self.has_residual)
            && (layer..self.workload.model.layers).contains(&target)
        {
            self.step.trace.lookahead(layer as usize, target as usize, self.last_row(), out);
        }
    }

    fn hidden(&self, out: &mut Vec<f32>) {
        if let Some(layer) = self.layer.filter(|_| self.has_residual) {
            self.step.trace.hidden(layer as usize, self.last_row(), out);
        }
    }

    fn future_picks(&self, ahead: u32, layer: u32) -> &[u32] {
        let row = self.last_row().start + ahead as usize;
        match row < self.step.sequence.rows.end && layer < self.workload.model.layers {
            true => self.step.trace.picks(layer as usize, row..row + 1),
            false => &[],
        }
    }

    fn next_use(&self, layer: u32, expert: u32) -> Option<u64> {
        let model = self.workload.model;
        let steps =
            self.workload.uses.get(layer as usize * model.experts as usize + expert as usize)?;
        let soonest = self.index + u32::from(self.is_routed(layer));
        let step = steps.get(steps.partition_point(|&step| step < soonest))?;
        Some(u64::from(*step) * u64::from(model.layers) + u64::from(layer))
    }
}

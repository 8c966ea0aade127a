//! Counts the memory that a model takes, and refuses growth before it happens. Slots for experts
//! get whatever the weights, the working memory and the sequences leave.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use titan_cache::{ExpertCache, ExpertShard};
use titan_models::Model;
use titan_ops::{Backend, Demand, Manifest, MatrixId, OutOfMemory, StateId, StepSize};

use crate::options::Options;
use crate::ranks;
use crate::routes::Routes;

/// The most rows of logits that a model with experts computes at once, since room for more would
/// cost slots.
const MAX_LOGIT_ROWS: usize = 16;

/// A sequence cannot grow past the context. It is unchanged, and can be cut back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextFull {
    pub needed: usize,
    pub context: usize,
}

impl fmt::Display for ContextFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tokens do not fit in the context of {}", self.needed, self.context)
    }
}

impl std::error::Error for ContextFull {}

/// What is held besides weights and slots.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// The largest step that the back end keeps buffers for.
    pub step: StepSize,
    /// The bytes of all sequences and their checkpoints, and of the prefix cache.
    pub sequences: u64,
}

impl Load {
    /// With room for steps of this size as well, and for `growth` more bytes of sequences.
    pub fn grown(self, step: StepSize, growth: u64) -> Self {
        let step = StepSize {
            tokens: self.step.tokens.max(step.tokens),
            logits: self.step.logits.max(step.logits),
            context: self.step.context.max(step.context),
        };
        Self { step, sequences: self.sequences.saturating_add(growth) }
    }
}

/// The largest number up to `most` that fits, or 0. Whatever is below one that fits must fit too.
pub(crate) fn largest_that(most: usize, fits: impl Fn(usize) -> bool) -> usize {
    let bits = (0..=most.max(1).ilog2()).rev().map(|bit| 1 << bit);
    bits.fold(0, |sum, bit| if sum + bit <= most && fits(sum + bit) { sum + bit } else { sum })
}

/// What a prefix cache holds while no sequence does.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cached {
    pub bytes: u64,
    pub tokens: usize,
}

impl std::ops::Add for Cached {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, tokens: self.tokens + other.tokens }
    }
}

/// It can be asked before anything is read.
pub struct MemoryBudget {
    manifest: Arc<Manifest>,
    logit_bytes: u64,
    limit: u64,
    overhead: u64,
    weight_bytes: u64,
    /// The runtime's own buffers, and what each further token of a long step adds to them.
    host_bytes: u64,
    long_step_bytes: u64,
    /// The step whose memory is set aside from the start.
    reserved_step: StepSize,
    capacity: Option<usize>,
    /// All three are 0 without experts.
    pub(crate) slot_bytes: u64,
    pub(crate) least_slots: usize,
    pub(crate) all_slots: usize,
    pub(crate) context: usize,
    /// The most tokens of one sequence in a step; with experts, of all sequences together.
    pub(crate) max_step: usize,
    pub(crate) max_long_step: usize,
    pub(crate) max_logit_rows: usize,
}

impl MemoryBudget {
    pub fn new(model: &Model, backend: &dyn Backend, options: &Options) -> Result<Self> {
        let manifest = &model.manifest;
        let matrices = (0..manifest.matrices.len()).map(|id| backend.matrix_bytes(MatrixId(id)));
        let limit = options.memory.map(|it| it.budget).into_iter().chain(backend.free_memory()?);
        let mut budget = Self {
            manifest: Arc::clone(manifest),
            logit_bytes: (model.shape.vocabulary * size_of::<f32>()) as u64,
            limit: limit.min().unwrap_or(u64::MAX),
            overhead: options.memory.map_or(0, |memory| memory.overhead),
            weight_bytes: matrices.chain(manifest.vectors.iter().map(|it| it.bytes())).sum(),
            host_bytes: 0,
            long_step_bytes: 0,
            reserved_step: StepSize::default(),
            capacity: None,
            slot_bytes: 0,
            least_slots: 0,
            all_slots: 0,
            context: options.context.or(model.shape.max_positions).unwrap_or(usize::MAX),
            max_step: backend.best_step(),
            max_long_step: backend.best_step(),
            max_logit_rows: usize::MAX,
        };
        if let Some(shape) = model.expert_shape() {
            let (shard, layers) = (options.shard, shape.layers as usize);
            let tokens = options.prefill_chunk.min(budget.context).max(1);
            let messages =
                if shard == ExpertShard::WHOLE { 0 } else { ranks::message_bytes(shape, tokens) };
            let own_slot = || titan_offload::slot_bytes(model.experts());
            (budget.max_step, budget.max_logit_rows) = (tokens, MAX_LOGIT_ROWS);
            let takes_long_steps = shard == ExpertShard::WHOLE && backend.device().is_none();
            let long_step = if takes_long_steps { options.long_step } else { 0 };
            budget.max_long_step = long_step.min(budget.context).max(tokens);
            // A plugin that pulls a layer's probabilities gets a copy of a copy.
            let signals = 2 * shape.experts as usize * size_of::<f32>();
            budget.long_step_bytes = (Routes::bytes(shape, 1) + signals) as u64;
            budget.reserved_step = StepSize { tokens, logits: MAX_LOGIT_ROWS, context: 1 };
            budget.host_bytes = (Routes::bytes(shape, tokens) + messages) as u64;
            budget.slot_bytes =
                backend.device().map_or_else(own_slot, |it| it.layout().slot_bytes) as u64;
            budget.least_slots = ExpertCache::least_slots_for(shard, shape, options.pooling);
            budget.all_slots = layers * shard.count(shape.experts as usize);
            budget.capacity =
                options.capacity.map(|it| it.saturating_mul(layers).min(budget.all_slots));
        }
        Ok(budget)
    }

    /// Whether every expert gets a slot.
    pub fn all_fit(&self, backend: &dyn Backend) -> bool {
        self.could_hold_all(backend) && self.capacity.is_none_or(|slots| slots == self.all_slots)
    }

    /// Whether three experts in four get a slot. Misses are then so rare that guessing at them
    /// takes longer than it saves.
    pub fn most_fit(&self, backend: &dyn Backend) -> bool {
        self.first_slots(backend).is_ok_and(|slots| 4 * slots >= 3 * self.all_slots)
    }

    /// Whether the model can start. If one with experts cannot, the error prices it with a sequence
    /// of `tokens`, up to the context.
    pub fn check_start(&self, backend: &dyn Backend, tokens: usize) -> Result<(), OutOfMemory> {
        if self.all_slots == 0 {
            return self
                .check(backend, self.alone(backend, 0), || Demand::Other("the model".into()));
        }
        let tokens = tokens.min(self.context).max(1);
        let check =
            |len| self.check(backend, self.alone(backend, len), || Demand::Model { tokens });
        check(1).or_else(|_| check(tokens))
    }

    /// The fewest slots, and as many more as `spare` bytes pay for. It is 0 without experts.
    pub fn slots_with(&self, spare: u64) -> usize {
        let more = spare.checked_div(self.slot_bytes).unwrap_or(0).min(self.all_slots as u64);
        (self.least_slots + more as usize).min(self.all_slots)
    }

    /// The memory of the dense weights.
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    pub(crate) fn could_hold_all(&self, backend: &dyn Backend) -> bool {
        self.slots(backend, self.alone(backend, 1)) == self.all_slots
    }

    /// The slots to start with.
    pub(crate) fn first_slots(&self, backend: &dyn Backend) -> Result<usize, OutOfMemory> {
        let load = self.alone(backend, 1);
        let Some(wanted) = self.capacity else { return Ok(self.slots(backend, load)) };
        self.check_with(backend, load, wanted, || Demand::Capacity).map(|()| wanted)
    }

    /// The bytes that are left for sequences beside this many slots, and beside the fewest.
    pub(crate) fn spare(&self, backend: &dyn Backend, slots: usize) -> [u64; 2] {
        let beside = |slots| self.limit.saturating_sub(self.total(backend, self.idle(), slots));
        [slots, self.least_slots].map(beside)
    }

    /// The load of a runtime that has done nothing yet.
    pub(crate) fn idle(&self) -> Load {
        Load { step: self.reserved_step, sequences: 0 }
    }

    /// The most slots that fit beside this load.
    pub(crate) fn slots(&self, backend: &dyn Backend, load: Load) -> usize {
        let spare = self.limit.saturating_sub(self.total(backend, load, 0));
        spare.checked_div(self.slot_bytes).map_or(0, |it| it.min(self.all_slots as u64) as usize)
    }

    /// Whether this load fits beside the fewest slots.
    pub(crate) fn check(
        &self,
        backend: &dyn Backend,
        load: Load,
        what: impl FnOnce() -> Demand,
    ) -> Result<(), OutOfMemory> {
        self.check_with(backend, load, self.least_slots, what)
    }

    pub(crate) fn check_context(&self, needed: usize) -> Result<(), ContextFull> {
        if needed > self.context {
            Err(ContextFull { needed, context: self.context })
        } else {
            Ok(())
        }
    }

    /// All that the runtime holds under this load.
    pub(crate) fn held(&self, backend: &dyn Backend, load: Load, slots: usize) -> u64 {
        let further_tokens = load.step.tokens.saturating_sub(self.max_step) as u64;
        let host_bytes = self.host_bytes + further_tokens * self.long_step_bytes;
        let fixed = self.weight_bytes + host_bytes + backend.working_bytes(load.step);
        (fixed + slots as u64 * self.slot_bytes).saturating_add(load.sequences)
    }

    /// The memory of a sequence that has `len(level)` positions at each level.
    pub(crate) fn sequence_bytes(
        &self,
        backend: &dyn Backend,
        len: impl Fn(usize) -> usize,
    ) -> u64 {
        let logits = if len(0) == 0 { 0 } else { self.logit_bytes };
        logits + self.state_bytes(backend, |_| true, len)
    }

    /// The same for a checkpoint, which copies only the states that cannot be cut back.
    pub(crate) fn checkpoint_bytes(
        &self,
        backend: &dyn Backend,
        len: impl Fn(usize) -> usize,
    ) -> u64 {
        let is_copied = |id: usize| !self.manifest.states[id].keeps_every_position();
        self.logit_bytes + self.state_bytes(backend, is_copied, len)
    }

    fn state_bytes(
        &self,
        backend: &dyn Backend,
        counts: impl Fn(usize) -> bool,
        len: impl Fn(usize) -> usize,
    ) -> u64 {
        let states = self.manifest.states.iter().enumerate().filter(|&(id, _)| counts(id));
        states.map(|(id, it)| backend.state_bytes(StateId(id), len(it.level), self.max_step)).sum()
    }

    /// The load of one sequence of this length, and no other.
    fn alone(&self, backend: &dyn Backend, len: usize) -> Load {
        let step = StepSize { context: len, ..self.reserved_step };
        Load { step, sequences: self.sequence_bytes(backend, |_| len) }
    }

    fn check_with(
        &self,
        backend: &dyn Backend,
        load: Load,
        slots: usize,
        what: impl FnOnce() -> Demand,
    ) -> Result<(), OutOfMemory> {
        let (needed, available) = (self.total(backend, load, slots), self.limit);
        if needed > available {
            Err(OutOfMemory { what: what(), needed, available })
        } else {
            Ok(())
        }
    }

    fn total(&self, backend: &dyn Backend, load: Load, slots: usize) -> u64 {
        self.overhead.saturating_add(self.held(backend, load, slots))
    }
}

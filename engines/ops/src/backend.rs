use anyhow::{Result, bail};
use titan_checkpoint::{Progress, WeightReader};

use crate::{
    Convolution, DeltaRule, Device, ExpertJob, Gate, Input, Linear, Mamba, MatrixId, Mlstm, Norm,
    Op, Plan, Routed, Scale, Selection, State, StateId, Streams, Tensor, VectorId,
};

/// The size of a step, for counting its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepSize {
    pub tokens: usize,
    /// How many of them go through the head at once.
    pub logits: usize,
    /// The length of the longest sequence.
    pub context: usize,
}

/// The arithmetic of a model, made for one [`Manifest`](crate::Manifest).
///
/// A row's result must not depend on which other rows share a call. An operation that takes
/// `states` gets one for each span of its plan, in the same order.
pub trait Backend: Send {
    /// As `--engine` names it.
    fn name(&self) -> &'static str;

    /// What it computes on: an instruction set, or a GPU.
    fn device_name(&self) -> String;

    /// The runtime refuses a model that uses any other, so those keep their defaults below.
    fn supports(&self, op: Op) -> bool;

    /// How many tokens of a prompt make an efficient step.
    fn best_step(&self) -> usize;

    // Memory. All of it can be asked before `load`.

    /// What a GPU has room for; none if only the host's memory limits the back end.
    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn matrix_bytes(&self, matrix: MatrixId) -> u64;

    /// An upper bound on all that it holds besides weights, states and slots, once it has taken
    /// steps of up to this size.
    fn working_bytes(&self, step: StepSize) -> u64;

    /// The memory of one sequence's state once it has `len` positions, taken in steps of up to
    /// `step` positions.
    fn state_bytes(&self, state: StateId, len: usize, step: usize) -> u64;

    /// Frees the working memory that earlier steps have left.
    fn trim(&mut self) {}

    /// Reads the dense weights, and tells `progress` of each matrix's bytes. Called once, before
    /// any operation.
    fn load(&mut self, reader: &WeightReader, progress: &mut dyn Progress) -> Result<()>;

    /// The state of an empty sequence.
    fn new_state(&mut self, state: StateId) -> Result<State>;

    // What every back end has.

    /// A tensor of these values, from the host.
    fn write(&mut self, values: &[f32], width: usize) -> Result<Tensor>;

    /// A tensor's values on the host, waiting for them if need be.
    fn read<'a>(&mut self, x: &'a Tensor) -> Result<&'a [f32]>;

    /// For each position, the sum of one row from each table. Ids are in range.
    fn embed(&mut self, lookups: &[(MatrixId, &[u32])]) -> Result<Tensor>;

    /// Row i is row `rows[i]` of `x`, and then `padding`.
    fn gather(&mut self, x: &Tensor, rows: &[u32], padding: Option<VectorId>) -> Result<Tensor>;

    /// `input(x) · weightᵀ + bias + residual`
    fn linear(
        &mut self,
        x: &Tensor,
        input: Input,
        linear: Linear,
        residual: Option<&Tensor>,
    ) -> Result<Tensor>;

    /// `norm(x) + residual`
    fn norm(&mut self, x: &Tensor, norm: Norm, residual: Option<&Tensor>) -> Result<Tensor>;

    /// From [q, k, v] to the heads' outputs. It appends the keys and values to each state, which
    /// may forget what the layer's window has passed.
    fn attention(
        &mut self,
        qkv: Tensor,
        layer: StateId,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor>;

    // What a back end may lack.

    fn zeros(&mut self, _rows: usize, _width: usize) -> Result<Tensor> {
        lacks(Op::Scaling)
    }

    fn scale(&mut self, _x: Tensor, _scale: Scale) -> Result<Tensor> {
        lacks(Op::Scaling)
    }

    /// `x + scale * y`
    fn add_scaled(&mut self, _x: Tensor, _scale: f32, _y: Tensor) -> Result<Tensor> {
        lacks(Op::Scaling)
    }

    /// `x + sigmoid(gate) * y`, where `gate` has one value for each row.
    fn add_gated(&mut self, _x: Tensor, _gate: Tensor, _y: Tensor) -> Result<Tensor> {
        lacks(Op::Scaling)
    }

    /// As [`Self::attention`], for a layer with a [`Latent`](crate::Latent). Each head of
    /// `queries`, and each row of `latents`, ends with the part that rope turns.
    fn latent_attention(
        &mut self,
        _queries: Tensor,
        _latents: Tensor,
        _layer: StateId,
        _states: &mut [State],
        _plan: &Plan,
    ) -> Result<Tensor> {
        lacks(Op::LatentAttention)
    }

    /// Convolution, scan and gate: from [z, x, B, C, dt] to `y ⊙ silu(z)`.
    fn mamba(
        &mut self,
        _projected: &Tensor,
        _layer: &Mamba,
        _states: &mut [State],
        _plan: &Plan,
    ) -> Result<Tensor> {
        lacks(Op::Mamba)
    }

    /// Recurrence, head norm and output gate: from [q, k, v, output, input and forget gates] to the
    /// input of the last projection.
    fn mlstm(
        &mut self,
        _projected: &Tensor,
        _layer: &Mlstm,
        _states: &mut [State],
        _plan: &Plan,
    ) -> Result<Tensor> {
        lacks(Op::Mlstm)
    }

    /// `x ⊙ gate(y)`
    fn multiply(&mut self, _x: Tensor, _gate: Gate, _y: &Tensor) -> Result<Tensor> {
        lacks(Op::Gating)
    }

    fn convolve(
        &mut self,
        _x: &Tensor,
        _layer: &Convolution,
        _states: &mut [State],
        _plan: &Plan,
    ) -> Result<Tensor> {
        lacks(Op::Convolution)
    }

    /// From [q, k, v] and [z, b, a] to the input of the last projection.
    fn delta_rule(
        &mut self,
        _qkv: Tensor,
        _gates: &Tensor,
        _layer: &DeltaRule,
        _states: &mut [State],
        _plan: &Plan,
    ) -> Result<Tensor> {
        lacks(Op::DeltaRule)
    }

    /// From an indexer's [q, k] to the blocks that each row attends to. It appends the keys to each
    /// state. A row that has too few finished blocks gets later ones as well.
    fn select_blocks(
        &mut self,
        _qk: Tensor,
        _layer: StateId,
        _states: &mut [State],
        _plan: &Plan,
    ) -> Result<Tensor> {
        lacks(Op::Indexer)
    }

    /// As [`Self::attention`], over the selected positions alone.
    fn sparse_attention(
        &mut self,
        _qkv: Tensor,
        _selection: Selection<'_>,
        _layer: StateId,
        _states: &mut [State],
        _plan: &Plan,
    ) -> Result<Tensor> {
        lacks(Op::Indexer)
    }

    fn streams(&mut self) -> Result<&mut dyn Streams> {
        lacks(Op::Streams)
    }

    /// From [q, k] to one value for each row: the cosine of its k with the q before it, each length
    /// floored at 1e-12. A state holds its sequence's latest q.
    fn cosines(&mut self, _qk: &Tensor, _states: &mut [State], _plan: &Plan) -> Result<Tensor> {
        lacks(Op::Chunking)
    }

    /// Spreads chunks over positions. Where `weights` has a c, the next row y of `chunks` makes the
    /// state `c·y + (1 − c)·state`. Every position gets its sequence's state, of `width` floats.
    /// `chunks` may be wider than that; the rest of it is ignored.
    fn spread(
        &mut self,
        _chunks: Option<&Tensor>,
        _weights: &[Option<f32>],
        _width: usize,
        _states: &mut [State],
        _plan: &Plan,
    ) -> Result<Tensor> {
        lacks(Op::Chunking)
    }

    /// The rows of `above`, and then those of `below`.
    fn concat(&mut self, _above: &Tensor, _below: &Tensor) -> Result<Tensor> {
        lacks(Op::Chunking)
    }

    /// Starts one of the expert layers, whose experts take rows of `input`.
    fn begin_experts(&mut self, _layer: usize, _input: &Tensor) -> Result<()> {
        lacks(Op::Experts)
    }

    /// Appends one output for each row of each job. The jobs have no more rows in all than the
    /// longest step allowed has tokens.
    fn run_experts(&mut self, _jobs: &[ExpertJob<'_>]) -> Result<()> {
        lacks(Op::Experts)
    }

    /// Ends the layer: adds `scale` times each pick's weighted output to its row of `x`.
    fn combine(&mut self, _x: Tensor, _routed: Routed<'_>, _scale: f32) -> Result<Tensor> {
        lacks(Op::Experts)
    }

    /// One of the layer's expert outputs, to send to another rank.
    fn expert_output(&self, _index: usize) -> Result<&[f32]> {
        lacks(Op::Ranks)
    }

    /// Appends expert outputs that another rank computed, as floats in native byte order.
    fn append_expert_outputs(&mut self, _bytes: &[u8]) -> Result<()> {
        lacks(Op::Ranks)
    }

    /// The runtime is about to wait for the disk. Threads that spin meanwhile would use up a
    /// container's or virtual machine's quota of CPU time.
    fn rest(&self) {}

    /// None for a back end whose experts compute at once, on any memory.
    fn device(&self) -> Option<&dyn Device> {
        None
    }

    fn device_mut(&mut self) -> Option<&mut dyn Device> {
        None
    }
}

fn lacks<T>(op: Op) -> Result<T> {
    bail!("this engine lacks {op}")
}

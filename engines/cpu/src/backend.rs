use std::sync::Arc;

use anyhow::{Result, ensure};
use titan_checkpoint::{Progress, WeightReader};
use titan_ops::{
    Attention, Backend, Convolution, DeltaRule, ExpertJob, Gate, Input, Linear, Mamba, Manifest,
    MatrixId, Mlstm, Norm, Op, Plan, Precision, Routed, Scale, Selection, State, StateId,
    StateKind, StepSize, Streams, Tensor, VectorId,
};

use crate::buffers::{Buffers, Values};
use crate::kernels::KvFormat;
use crate::ops::experts::Experts;
use crate::ops::indexer::BlockKeys;
use crate::ops::{
    BEST_STEP, Context, attention, chunking, convolution, delta_rule, indexer, latent, linear,
    mamba, mlstm,
};
use crate::settings::CpuSettings;
use crate::simd::Isa;
use crate::state::{KvCache, Recurrent};
use crate::threads::Threads;
use crate::weights::DenseWeights;
use crate::working_memory::WorkingMemory;

const MAX_THREADS: usize = 1024;

pub struct CpuBackend {
    manifest: Arc<Manifest>,
    cpu: Context,
    experts: Experts,
    working_memory: WorkingMemory,
    /// Whether the KV cache is f16.
    half_kv: bool,
}

impl CpuBackend {
    /// Reads nothing yet.
    pub fn new(manifest: Arc<Manifest>, settings: CpuSettings) -> Result<Self> {
        let CpuSettings { threads, precision, f32_arithmetic, fused_projections } = settings;
        ensure!((1..=MAX_THREADS).contains(&threads), "threads must be from 1 to {MAX_THREADS}");
        let runs_quantised = manifest.is_quantised() && !f32_arithmetic;
        let quantises_inputs = runs_quantised || precision == Precision::Q8;
        let cpu = Context {
            threads: Threads::new(Isa::best(), threads)?,
            weights: DenseWeights::plan(&manifest, precision)?,
            buffers: Buffers::default(),
            inputs: Default::default(),
            quantises_inputs,
        };
        Ok(Self {
            cpu,
            experts: Experts::new(fused_projections),
            working_memory: WorkingMemory::new(&manifest, quantises_inputs),
            half_kv: runs_quantised || precision != Precision::Full,
            manifest,
        })
    }

    fn kv_format(&self, layer: &Attention) -> KvFormat {
        KvFormat::new(layer, self.half_kv)
    }
}

impl Backend for CpuBackend {
    fn name(&self) -> &'static str {
        "cpu"
    }

    fn device_name(&self) -> String {
        self.cpu.threads.isa.name().into()
    }

    fn supports(&self, _op: Op) -> bool {
        true
    }

    fn best_step(&self) -> usize {
        BEST_STEP
    }

    fn matrix_bytes(&self, matrix: MatrixId) -> u64 {
        self.cpu.weights.bytes(matrix)
    }

    fn working_bytes(&self, step: StepSize) -> u64 {
        self.working_memory.bytes(step, self.cpu.threads.count())
    }

    fn state_bytes(&self, state: StateId, len: usize, step: usize) -> u64 {
        (match &self.manifest.states[state.0].kind {
            StateKind::Kv(layer) => layer.kv_heads * self.kv_format(layer).bytes(len, step),
            StateKind::Recurrent(floats) => floats * size_of::<f32>(),
            StateKind::BlockKeys(layer) => BlockKeys::new(layer).room(len) * size_of::<f32>(),
        }) as u64
    }

    fn trim(&mut self) {
        self.cpu.threads.free_scratch();
        (self.cpu.buffers, self.cpu.inputs) = Default::default();
        self.experts.free_buffers();
    }

    fn load(&mut self, reader: &WeightReader, progress: &mut dyn Progress) -> Result<()> {
        self.cpu.weights.read(&self.manifest, reader, &mut self.cpu.threads, progress)?;
        self.cpu.threads.free_scratch();
        Ok(())
    }

    fn new_state(&mut self, state: StateId) -> Result<State> {
        Ok(match &self.manifest.states[state.0].kind {
            StateKind::Kv(layer) => State::new(KvCache::new(layer, self.kv_format(layer))),
            &StateKind::Recurrent(floats) => State::new(Recurrent::zeros(floats)),
            StateKind::BlockKeys(layer) => State::new(BlockKeys::new(layer)),
        })
    }

    fn write(&mut self, values: &[f32], width: usize) -> Result<Tensor> {
        let mut out = self.cpu.buffers.tensor(values.len() / width, width);
        out.values_mut().copy_from_slice(values);
        Ok(out)
    }

    fn read<'a>(&mut self, x: &'a Tensor) -> Result<&'a [f32]> {
        Ok(x.values())
    }

    fn embed(&mut self, lookups: &[(MatrixId, &[u32])]) -> Result<Tensor> {
        Ok(linear::embed(&mut self.cpu, lookups))
    }

    fn gather(&mut self, x: &Tensor, rows: &[u32], padding: Option<VectorId>) -> Result<Tensor> {
        Ok(linear::gather(&self.cpu, x, rows, padding))
    }

    fn linear(
        &mut self,
        x: &Tensor,
        input: Input,
        linear: Linear,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        Ok(linear::linear(&mut self.cpu, x, input, linear, residual))
    }

    fn norm(&mut self, x: &Tensor, norm: Norm, residual: Option<&Tensor>) -> Result<Tensor> {
        Ok(linear::norm(&mut self.cpu, x, norm, residual))
    }

    fn attention(
        &mut self,
        qkv: Tensor,
        layer: StateId,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        Ok(attention::run(&mut self.cpu, qkv, self.manifest.attention(layer), None, states, plan))
    }

    fn zeros(&mut self, rows: usize, width: usize) -> Result<Tensor> {
        let mut out = self.cpu.buffers.tensor(rows, width);
        out.values_mut().fill(0.0);
        Ok(out)
    }

    fn scale(&mut self, x: Tensor, scale: Scale) -> Result<Tensor> {
        Ok(linear::scale(&mut self.cpu, x, scale))
    }

    fn add_scaled(&mut self, x: Tensor, scale: f32, y: Tensor) -> Result<Tensor> {
        Ok(linear::add_scaled(&mut self.cpu, x, |_| scale, &y))
    }

    fn add_gated(&mut self, x: Tensor, gate: Tensor, y: Tensor) -> Result<Tensor> {
        let gate = gate.values();
        Ok(linear::add_scaled(&mut self.cpu, x, |row| 1.0 / (1.0 + (-gate[row]).exp()), &y))
    }

    fn latent_attention(
        &mut self,
        queries: Tensor,
        latents: Tensor,
        layer: StateId,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        let layer = self.manifest.attention(layer);
        Ok(latent::run(&mut self.cpu, queries, latents, layer, states, plan))
    }

    fn mamba(
        &mut self,
        projected: &Tensor,
        layer: &Mamba,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        Ok(mamba::run(&mut self.cpu, projected, layer, states, plan))
    }

    fn mlstm(
        &mut self,
        projected: &Tensor,
        layer: &Mlstm,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        Ok(mlstm::run(&mut self.cpu, projected, layer, states, plan))
    }

    fn multiply(&mut self, x: Tensor, gate: Gate, y: &Tensor) -> Result<Tensor> {
        Ok(linear::multiply(&mut self.cpu, x, gate, y))
    }

    fn convolve(
        &mut self,
        x: &Tensor,
        layer: &Convolution,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        Ok(convolution::run(&mut self.cpu, x, 0, layer, states, plan))
    }

    fn delta_rule(
        &mut self,
        qkv: Tensor,
        gates: &Tensor,
        layer: &DeltaRule,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        Ok(delta_rule::run(&mut self.cpu, qkv, gates, layer, states, plan))
    }

    fn select_blocks(
        &mut self,
        qk: Tensor,
        layer: StateId,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        Ok(indexer::run(&mut self.cpu, qk, self.manifest.indexer(layer), states, plan))
    }

    fn sparse_attention(
        &mut self,
        qkv: Tensor,
        selection: Selection<'_>,
        layer: StateId,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        let layer = self.manifest.attention(layer);
        Ok(attention::run(&mut self.cpu, qkv, layer, Some(selection), states, plan))
    }

    fn streams(&mut self) -> Result<&mut dyn Streams> {
        Ok(&mut self.cpu)
    }

    fn cosines(&mut self, qk: &Tensor, states: &mut [State], plan: &Plan) -> Result<Tensor> {
        Ok(chunking::cosines(&self.cpu, qk, states, plan))
    }

    fn spread(
        &mut self,
        chunks: Option<&Tensor>,
        weights: &[Option<f32>],
        width: usize,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        Ok(chunking::spread(&self.cpu, chunks, weights, width, states, plan))
    }

    fn concat(&mut self, above: &Tensor, below: &Tensor) -> Result<Tensor> {
        Ok(chunking::concat(&self.cpu, above, below))
    }

    fn begin_experts(&mut self, layer: usize, input: &Tensor) -> Result<()> {
        let layer = &self.manifest.expert_layers[layer];
        self.experts.begin(&mut self.cpu, layer.activation, layer.rule.top_k, input);
        Ok(())
    }

    fn run_experts(&mut self, jobs: &[ExpertJob<'_>]) -> Result<()> {
        self.experts.run(&mut self.cpu, jobs);
        Ok(())
    }

    fn combine(&mut self, x: Tensor, routed: Routed<'_>, scale: f32) -> Result<Tensor> {
        Ok(self.experts.combine(&mut self.cpu, x, routed, scale))
    }

    fn expert_output(&self, index: usize) -> Result<&[f32]> {
        Ok(self.experts.output(index))
    }

    fn append_expert_outputs(&mut self, bytes: &[u8]) -> Result<()> {
        self.experts.append_outputs(bytes);
        Ok(())
    }

    fn rest(&self) {
        self.cpu.threads.rest();
    }
}

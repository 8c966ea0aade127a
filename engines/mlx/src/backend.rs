mod device;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mlx_rs::{Array, Dtype, memory, ops, transforms};
use titan_checkpoint::{Encoding, Float, Progress, WeightReader};
use titan_ops::{
    Backend, Convolution, DeltaRule, Device, ExpertJob, Gate, Input, Linear, Manifest, MatrixId,
    Norm, Op, Plan, Routed, Scale, Selection, State, StateId, StateKind, StepSize, Streams, Tensor,
    Usage, VectorId,
};

use crate::dense::DenseWeights;
use crate::footprint::{self, CACHE_BYTES, Footprint, with_usage};
use crate::indexer::{self, BlockKeys};
use crate::kv_cache::{KvCache, KvFormat};
use crate::recurrent::{self, Recurrent};
use crate::stream::on_stream;
use crate::tables::Tables;
use crate::values::{self, Values, array, tensor};
use crate::weight::{Precision, indices};
use crate::{attention, experts, latent, raw, routing};

const BEST_STEP: usize = 256;
const WORKING_SET: &std::ffi::CStr = c"max_recommended_working_set_size";
const NOT_BEGUN: &str = "no layer of experts has begun";

/// A layer's experts, from `begin_experts` until they are combined.
struct Mixture {
    layer: usize,
    input: Array,        // [rows, hidden]
    outputs: Vec<Array>, // each [pairs, 1, hidden]
}

/// Its operations only add to MLX's graph, which is computed when it is submitted or read. It may
/// move between threads at any time.
pub struct MlxBackend {
    manifest: Arc<Manifest>,
    precision: Precision,
    /// The type of keys and values.
    kv: Float,
    footprint: Footprint,
    weights: DenseWeights,
    tables: Tables,
    /// For each layer, its table and each expert's row. Empty until all are resident.
    resident: Vec<(usize, Array)>,
    mixture: Option<Mixture>,
    synchronisations: u64,
}

impl MlxBackend {
    /// Reads nothing yet.
    pub fn new(manifest: Arc<Manifest>, precision: Precision) -> Result<Self> {
        ensure!(
            !manifest.tensors().any(|matrix| matches!(matrix.encoding, Encoding::Ggml(_))),
            "the mlx engine cannot run GGUF's quantised weights; use --engine cpu"
        );
        // Keys and values take the type of the first projection, which is attention's.
        let first = with_usage(&manifest, Usage::Linear).flat_map(|matrix| &matrix.parts).next();
        let kv = first.map_or(Float::F32, |matrix| precision.of(matrix));
        Ok(Self {
            precision,
            kv,
            footprint: Footprint::new(&manifest, precision, kv),
            weights: DenseWeights::default(),
            tables: Tables::new(&manifest, precision)?,
            resident: Vec::new(),
            mixture: None,
            synchronisations: 0,
            manifest,
        })
    }

    /// Lowers the size of the largest table of slots, from the device's own limit.
    pub fn with_max_table_bytes(mut self, bytes: usize) -> Self {
        self.tables.max_bytes = self.tables.max_bytes.min(bytes);
        self
    }

    /// An output for each of `rows` of `input`, from the expert in the same entry of `slots`, which
    /// counts within the table.
    fn run_pairs(
        &self,
        layer: usize,
        table: usize,
        input: &Array,
        rows: &Array,
        slots: &Array,
    ) -> Result<Array> {
        let x = input.take_axis(rows, 0)?.expand_dims(1)?;
        let activation = self.manifest.expert_layers[layer].activation;
        experts::run(self.tables.view(table, layer)?, activation, &x, slots)
    }
}

impl Backend for MlxBackend {
    fn name(&self) -> &'static str {
        "mlx"
    }

    fn device_name(&self) -> String {
        raw::device_name().into()
    }

    fn supports(&self, op: Op) -> bool {
        use Op::*;
        matches!(op, Experts | Scaling | GroupedQueries | AttentionExtras | MlxWeights)
            || matches!(op, GeGlu | LatentAttention)
            || matches!(op, Convolution | DeltaRule | Gating | Streams | Indexer)
    }

    fn best_step(&self) -> usize {
        BEST_STEP
    }

    /// Metal pages out what exceeds its working set, which is two thirds of a small Mac's memory.
    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(raw::gpu_limit(WORKING_SET).map(|bytes| (bytes - bytes / 10) as u64))
    }

    fn matrix_bytes(&self, MatrixId(id): MatrixId) -> u64 {
        footprint::matrix_bytes(&self.manifest.matrices[id], self.precision) as u64
    }

    fn working_bytes(&self, step: StepSize) -> u64 {
        self.footprint.working_bytes(step) as u64
    }

    fn state_bytes(&self, StateId(id): StateId, len: usize, step: usize) -> u64 {
        (match &self.manifest.states[id].kind {
            StateKind::Kv(it) => self.footprint.kv_bytes(KvFormat::new(it, self.kv), len, step),
            StateKind::Recurrent(floats) => floats * size_of::<f32>(),
            StateKind::BlockKeys(layer) => BlockKeys::bytes(layer, len),
        }) as u64
    }

    fn load(&mut self, reader: &WeightReader, progress: &mut dyn Progress) -> Result<()> {
        on_stream(|| {
            memory::set_cache_limit(CACHE_BYTES)?;
            // Otherwise macOS may page the weights out between tokens.
            if let Some(bytes) = raw::gpu_limit(WORKING_SET) {
                memory::set_wired_limit(bytes)?;
            }
            self.manifest.vectors.iter().try_for_each(|it| self.weights.read_vector(it, reader))
        })?;
        for (id, matrix) in self.manifest.matrices.iter().enumerate() {
            on_stream(|| self.weights.read_matrix(matrix, reader, self.precision))?;
            progress.advance(self.matrix_bytes(MatrixId(id)))?;
        }
        Ok(())
    }

    fn new_state(&mut self, StateId(id): StateId) -> Result<State> {
        on_stream(|| match &self.manifest.states[id].kind {
            StateKind::Kv(layer) => KvCache::new(KvFormat::new(layer, self.kv)).map(State::new),
            &StateKind::Recurrent(floats) => Recurrent::zeros(floats).map(State::new),
            StateKind::BlockKeys(layer) => BlockKeys::new(layer).map(State::new),
        })
    }

    fn write(&mut self, values: &[f32], width: usize) -> Result<Tensor> {
        compute(|| Ok(values::vector(values).reshape(&[-1, width as i32])?))
    }

    fn read<'a>(&mut self, x: &'a Tensor) -> Result<&'a [f32]> {
        let on_host = &x.storage::<Values>().on_host;
        if on_host.get().is_none() {
            self.evaluate(&[x])?;
        }
        on_stream(|| Ok(on_host.get().expect("it has been evaluated").try_as_slice()?))
    }

    fn embed(&mut self, lookups: &[(MatrixId, &[u32])]) -> Result<Tensor> {
        compute(|| {
            let mut rows = lookups.iter().map(|&(table, ids)| self.weights.embed(table, ids));
            let first = rows.next().context("there is no table to look up")??;
            rows.try_fold(first, |sum, rows| Ok(sum.add(rows?)?))
        })
    }

    fn gather(&mut self, x: &Tensor, rows: &[u32], padding: Option<VectorId>) -> Result<Tensor> {
        ensure!(padding.is_none(), "this engine lacks {}", Op::Chunking);
        compute(|| Ok(array(x).take_axis(Array::from_slice(rows, &[rows.len() as i32]), 0)?))
    }

    fn linear(
        &mut self,
        x: &Tensor,
        input: Input,
        linear: Linear,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        compute(|| add_residual(self.weights.linear(array(x), input, linear)?, residual))
    }

    fn norm(&mut self, x: &Tensor, norm: Norm, residual: Option<&Tensor>) -> Result<Tensor> {
        compute(|| add_residual(self.weights.norm(array(x), norm)?, residual))
    }

    fn attention(
        &mut self,
        qkv: Tensor,
        layer: StateId,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        let layer = self.manifest.attention(layer);
        compute(|| attention::run(&self.weights, array(&qkv), layer, None, states, plan))
    }

    fn latent_attention(
        &mut self,
        queries: Tensor,
        latents: Tensor,
        layer: StateId,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        let (inputs, layer) = ([array(&queries), array(&latents)], self.manifest.attention(layer));
        compute(|| latent::run(&self.weights, inputs, layer, states, plan))
    }

    fn zeros(&mut self, rows: usize, width: usize) -> Result<Tensor> {
        compute(|| Ok(ops::zeros::<f32>(&[rows as i32, width as i32])?))
    }

    fn scale(&mut self, x: Tensor, scale: Scale) -> Result<Tensor> {
        compute(|| match scale {
            Scale::Multiply(factor) => values::scale(array(&x), factor),
            Scale::Divide(divisor) => Ok(array(&x).divide(Array::from_f32(divisor))?),
            Scale::Learned(factor) => Ok(array(&x).multiply(self.weights.vector(factor)?)?),
            Scale::SoftCap(cap) => {
                values::scale(&ops::tanh(array(&x).divide(Array::from_f32(cap))?)?, cap)
            }
        })
    }

    fn add_scaled(&mut self, x: Tensor, scale: f32, y: Tensor) -> Result<Tensor> {
        compute(|| add_residual(values::scale(array(&y), scale)?, Some(&x)))
    }

    fn add_gated(&mut self, x: Tensor, gate: Tensor, y: Tensor) -> Result<Tensor> {
        compute(|| add_residual(array(&y).multiply(ops::sigmoid(array(&gate))?)?, Some(&x)))
    }

    fn multiply(&mut self, x: Tensor, gate: Gate, y: &Tensor) -> Result<Tensor> {
        compute(|| recurrent::multiply(array(&x), gate, array(y)))
    }

    fn convolve(
        &mut self,
        x: &Tensor,
        layer: &Convolution,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        compute(|| recurrent::convolve(&self.weights, array(x), layer, states, plan))
    }

    fn delta_rule(
        &mut self,
        qkv: Tensor,
        gates: &Tensor,
        layer: &DeltaRule,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        let inputs = [array(&qkv), array(gates)];
        compute(|| recurrent::delta_rule(&self.weights, inputs, layer, states, plan))
    }

    fn select_blocks(
        &mut self,
        qk: Tensor,
        layer: StateId,
        states: &mut [State],
        plan: &Plan,
    ) -> Result<Tensor> {
        let layer = self.manifest.indexer(layer);
        compute(|| indexer::select(&self.weights, array(&qk), layer, states, plan))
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
        compute(|| attention::run(&self.weights, array(&qkv), layer, Some(selection), states, plan))
    }

    fn streams(&mut self) -> Result<&mut dyn Streams> {
        Ok(&mut self.weights)
    }

    fn begin_experts(&mut self, layer: usize, input: &Tensor) -> Result<()> {
        self.mixture = Some(Mixture { layer, input: array(input).clone(), outputs: Vec::new() });
        Ok(())
    }

    fn run_experts(&mut self, jobs: &[ExpertJob<'_>]) -> Result<()> {
        let Mixture { layer, input, .. } = self.mixture.as_ref().context(NOT_BEGUN)?;
        let table_of = |job: &ExpertJob<'_>| self.tables.place(job.slot).0;
        let in_one_table = |jobs: &[ExpertJob<'_>]| {
            let rows = indices(jobs.iter().flat_map(|job| job.rows).copied());
            let slots = jobs.iter().flat_map(|job| job.rows.iter().map(|_| job.slot));
            let slots = indices(slots.map(|slot| self.tables.place(slot).1));
            self.run_pairs(*layer, table_of(&jobs[0]), input, &rows, &slots)
        };
        let outputs = on_stream(|| {
            let runs = jobs.chunk_by(|job, next| table_of(job) == table_of(next));
            let outputs = runs.map(in_one_table).collect::<Result<Vec<_>>>()?;
            // The device starts on these while the host waits for the rest to be read.
            transforms::async_eval(&outputs)?;
            Ok(outputs)
        })?;
        self.mixture.as_mut().context(NOT_BEGUN)?.outputs.extend(outputs);
        Ok(())
    }

    fn combine(&mut self, x: Tensor, routed: Routed<'_>, scale: f32) -> Result<Tensor> {
        let Mixture { layer, outputs, .. } = self.mixture.take().context(NOT_BEGUN)?;
        let rule = self.manifest.expert_layers[layer].rule;
        let shape = [x.rows() as i32, rule.top_k as i32];
        compute(|| {
            let weights = match routed.rule_logits {
                Some(logits) => {
                    let picks = Array::from_slice(routed.experts, &shape);
                    routing::weigh(&self.weights, rule, array(logits), &picks)?
                }
                None => Array::from_slice(routed.weights, &shape),
            };
            let order = indices(routed.outputs.iter().copied());
            let outputs = ops::concatenate(&outputs, 0)?.take_axis(order, 0)?;
            routing::combine(array(&x), &outputs, &weights, scale)
        })
    }

    fn device(&self) -> Option<&dyn Device> {
        Some(self)
    }

    fn device_mut(&mut self) -> Option<&mut dyn Device> {
        Some(self)
    }
}

pub fn compute(graph: impl FnOnce() -> Result<Array>) -> Result<Tensor> {
    on_stream(|| graph().map(tensor))
}

/// The sum is f32, as the residual is.
fn add_residual(x: Array, residual: Option<&Tensor>) -> Result<Array> {
    Ok(match residual {
        Some(residual) => array(residual).as_dtype(Dtype::Float32)?.add(x)?,
        None => x,
    })
}

//! Hands a family its weights by name, and notes them in a manifest with the state that it needs.

mod experts;
mod formats;
mod name;
mod pack_layout;
mod per_head;
mod unloaded;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use titan_checkpoint::{
    Config, Encoding, GgufTensors, Locator, Matrix, PackBlock, Projection, Source, Tensors,
};
use titan_ops::{
    Attention, DenseMatrix, DenseVector, ExpertLayer, Indexer, Linear, Manifest, MatrixId, Norm,
    Op, StateId, StateKind, StateSpec, Usage, VectorId,
};

use crate::config::MoeConfig;
use experts::ExpertFinder;
pub use experts::ExpertNames;
pub use formats::Unused;
use formats::{Checkpoint, Format};
pub use name::Name;
pub use pack_layout::PackLayout;

pub struct Loader {
    checkpoint: Checkpoint,
    manifest: Manifest,
    pack_layout: PackLayout,
    /// The level that the next weights and states belong to: 0 for tokens, and one more for each
    /// stage of chunks. None for weights that decoding does not read.
    pub level: Option<usize>,
    /// Whether the next norms multiply by one plus their weight.
    pub centred_norms: bool,
}

impl Loader {
    pub(crate) fn of_tensors(tensors: Tensors, json: &Config, unused: Unused) -> Self {
        let files = tensors.files.clone();
        match unused {
            Unused::OutsideLayers => {
                Self::new(Format::Safetensors(Locator { tensors, config: json.clone() }), files)
            }
            Unused::Only(is_harmless) => Self::new(Format::Floats(tensors, is_harmless), files),
        }
    }

    pub(crate) fn of_gguf(tensors: GgufTensors) -> Self {
        let files = tensors.files.clone();
        Self::new(Format::Gguf(tensors), files)
    }

    pub(crate) fn of_random_weights() -> Self {
        Self::new(Format::Random, Vec::new())
    }

    fn new(format: Format, files: Vec<PathBuf>) -> Self {
        Self {
            checkpoint: Checkpoint {
                format,
                sources: files.into_iter().map(Source::File).collect(),
            },
            manifest: Manifest::default(),
            pack_layout: PackLayout::default(),
            level: Some(0),
            centred_norms: false,
        }
    }

    pub(crate) fn finish(self) -> Result<(Manifest, PackLayout)> {
        let mut manifest = Manifest { sources: self.checkpoint.finish()?, ..self.manifest };
        let formats = manifest.tensors().filter_map(|tensor| match tensor.encoding {
            Encoding::Ggml(_) => Some(Op::GgmlWeights),
            Encoding::Affine { .. } | Encoding::Mxfp4 => Some(Op::MlxWeights),
            Encoding::Float(_) | Encoding::Transposed(_) => None,
        });
        let formats: BTreeSet<_> = formats.collect();
        manifest.ops.extend(formats);
        Ok((manifest, self.pack_layout))
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.checkpoint.format, Format::Gguf(_))
    }

    /// How many layers with experts have been asked for.
    pub fn expert_layers(&self) -> usize {
        self.manifest.expert_layers.len()
    }

    pub fn has(&self, module: &Name) -> bool {
        self.checkpoint.has(module)
    }

    /// Whether a convolution's weight is [channels, 1, taps], as torch has it. MLX swaps the last two.
    pub fn has_torch_layout(&self, convolution: &Name) -> bool {
        let Format::Safetensors(locator) = &self.checkpoint.format else { return false };
        let weight = locator.tensors.get(&convolution.join("weight").native);
        !weight.is_ok_and(|it| it.shape.last() == Some(&1))
    }

    /// Leaves out a GGUF's tensor whose values the config has taken in.
    pub fn discard(&mut self, tensor: &str) {
        if let Format::Gguf(tensors) = &mut self.checkpoint.format {
            tensors.discard(|name| name == tensor);
        }
    }

    /// Notes that the forward pass calls an operation that a back end may lack.
    pub fn uses(&mut self, op: Op) {
        self.manifest.ops.insert(op);
    }

    /// Keeps back ends from computing in f16, which this family's activations overflow.
    pub fn exceeds_f16(&mut self) {
        self.manifest.exceeds_f16 = true;
    }

    /// A tensor, by its whole name.
    pub fn vector(&mut self, name: &Name, len: usize) -> Result<VectorId> {
        let stored = self.checkpoint.floats(name, &[len])?;
        self.pack_layout.dense.push(PackBlock::Vector(name.native.clone(), stored));
        Ok(self.add_vector(len, vec![(0, stored)]))
    }

    /// A tensor of any shape, as `transform` changes or reorders it.
    pub fn transformed(
        &mut self,
        name: &Name,
        shape: &[usize],
        transform: impl Fn(&[f32]) -> Vec<f32> + Send + Sync + 'static,
    ) -> Result<VectorId> {
        let stored = self.checkpoint.floats(name, shape)?;
        self.pack_layout.dense.push(PackBlock::Tensor(name.native.clone(), stored, shape.into()));
        let id = self.add_vector(shape.iter().product(), vec![(0, stored)]);
        self.manifest.vectors[id.0].transform = Some(Arc::new(transform));
        Ok(id)
    }

    pub fn rms_norm(&mut self, module: &Name, len: usize, epsilon: f32) -> Result<Norm> {
        let name = module.join("weight");
        let weight = match self.centred_norms {
            true => self.transformed(&name, &[len], |it| it.iter().map(|w| 1.0 + w).collect())?,
            false => self.vector(&name, len)?,
        };
        Ok(Norm { weight, bias: None, epsilon })
    }

    /// An RMS norm that has no weight in the checkpoint.
    pub fn weightless_norm(&mut self, len: usize, epsilon: f32) -> Norm {
        let weight = self.add_vector(len, Vec::new());
        self.manifest.vectors[weight.0].transform = Some(Arc::new(move |_| vec![1.0; len]));
        Norm { weight, bias: None, epsilon }
    }

    pub fn layer_norm(&mut self, module: &Name, len: usize, epsilon: f32) -> Result<Norm> {
        self.uses(Op::LayerNorm);
        let norm = self.rms_norm(module, len, epsilon)?;
        Ok(Norm { bias: Some(self.vector(&module.join("bias"), len)?), ..norm })
    }

    pub fn embedding(&mut self, module: &Name, shape: [usize; 2]) -> Result<MatrixId> {
        let stored = self.checkpoint.table(module, &shape)?;
        Ok(self.add_vocabulary_matrix(module, stored))
    }

    /// The matmul that makes the logits. It is the embedding if that is `tied`.
    pub fn head(
        &mut self,
        module: &Name,
        shape: [usize; 2],
        tied: Option<MatrixId>,
    ) -> Result<Linear> {
        let weight = match tied {
            Some(embedding) => embedding,
            None => {
                let stored = self.checkpoint.weight(module, &shape)?;
                self.add_vocabulary_matrix(module, stored)
            }
        };
        let matrix = &mut self.manifest.matrices[weight.0];
        (matrix.usage, matrix.level) = (Usage::Head, Some(0));
        Ok(Linear { weight, bias: None })
    }

    /// A module of [outputs, inputs]. A GGUF has a `bias` wherever it holds one.
    pub fn linear(&mut self, module: &Name, shape: [usize; 2], bias: bool) -> Result<Linear> {
        let stored = self.projection(module, shape, bias)?;
        Ok(self.stack(&[stored], Usage::Linear))
    }

    /// Several projections of one input as one matmul, from each module's name and outputs.
    pub fn fused(
        &mut self,
        modules: &[(Name, usize)],
        inputs: usize,
        bias: bool,
        usage: Usage,
    ) -> Result<Linear> {
        let parts = modules.iter().map(|(name, rows)| self.projection(name, [*rows, inputs], bias));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(self.stack(&parts, usage))
    }

    /// A small module whose outputs weigh experts, and which no pack quantises.
    pub fn gate(&mut self, module: &Name, shape: [usize; 2], bias: bool) -> Result<Linear> {
        self.gate_packed_as(module, module, shape, bias)
    }

    /// Where a module's weights lie, for [`Self::stack`] to take in parts or beside others.
    pub fn projection(
        &mut self,
        module: &Name,
        shape: [usize; 2],
        bias: bool,
    ) -> Result<Projection> {
        let stored = self.checkpoint.projection(module, &shape, bias)?;
        self.pack_layout.dense.push(PackBlock::Quantised(vec![(module.native.clone(), stored)]));
        Ok(stored)
    }

    /// The same for a small module that no pack quantises.
    pub fn exact_projection(&mut self, module: &Name, shape: [usize; 2]) -> Result<Projection> {
        let stored = self.checkpoint.projection(module, &shape, false)?;
        self.pack_layout.dense.push(PackBlock::Exact(module.native.clone(), stored));
        Ok(stored)
    }

    /// One matmul whose outputs are those of each part in turn.
    pub fn stack(&mut self, parts: &[Projection], usage: Usage) -> Linear {
        let (mut rows, mut biases) = (0, Vec::new());
        for part in parts {
            biases.extend(part.bias.map(|bias| (rows, bias)));
            rows += part.weight.rows;
        }
        let level = self.level.filter(|_| usage != Usage::Table);
        let parts = parts.iter().map(|part| part.weight).collect();
        self.manifest.matrices.push(DenseMatrix { parts, usage, level });
        Linear {
            weight: MatrixId(self.manifest.matrices.len() - 1),
            bias: (!biases.is_empty()).then(|| self.add_vector(rows, biases)),
        }
    }

    pub fn vector_len(&self, VectorId(id): VectorId) -> usize {
        self.manifest.vectors[id].len
    }

    /// A layer's router and experts, whose input of `hidden` values comes from `norm`. Returns its
    /// index among the layers that have experts.
    pub fn experts(
        &mut self,
        layer: &Name,
        names: ExpertNames,
        norm: Option<Norm>,
        hidden: usize,
        config: MoeConfig,
    ) -> Result<usize> {
        let modules = |&[block, router]: &[&str; 2]| {
            let block = if block.is_empty() { layer.clone() } else { layer.within(block) };
            (block.at(router, "ffn_gate_inp"), block)
        };
        let published = modules(&names.blocks[0]);
        let found = names.blocks.iter().map(modules).find(|(router, _)| self.has(router));
        let (router, block) = found.unwrap_or_else(|| published.clone());
        let router =
            self.gate_packed_as(&router, &published.0, [config.experts, hidden], config.bias)?;
        let checkpoint = &mut self.checkpoint;
        let experts = ExpertFinder { checkpoint, block, names, hidden, config }.find()?;

        let Manifest { expert_layers, experts: all, .. } = &mut self.manifest;
        let MoeConfig { rule, router_norm, activation, .. } = config;
        ensure!(
            (all.iter().zip(&*expert_layers))
                .all(|(other, it)| (other.len(), it.rule.top_k) == (experts.len(), rule.top_k)),
            "plugins need every layer to pick as many of as many experts"
        );
        expert_layers.push(ExpertLayer { norm, router_norm, router, rule, activation });
        all.push(experts);
        self.pack_layout.experts.push((published.1, names));
        self.uses(Op::Experts);
        Ok(self.manifest.experts.len() - 1)
    }

    /// The keys and values of an attention layer.
    pub fn kv_cache(&mut self, layer: Attention) -> StateId {
        let norm_len = |norms: [Norm; 2]| self.manifest.vectors[norms[0].weight.0].len;
        let norms_each_head = layer.qk_norm.is_some_and(|it| norm_len(it) != layer.q_width());
        if norms_each_head
            || layer.value_norm.is_some()
            || layer.clamp.is_some()
            || layer.sinks.is_some()
            || layer.rope.neighbours
        {
            self.uses(Op::AttentionExtras);
        }
        if layer.kv_heads != layer.heads {
            self.uses(Op::GroupedQueries);
        }
        self.add_state(StateKind::Kv(layer))
    }

    pub fn block_keys(&mut self, layer: Indexer) -> StateId {
        self.uses(Op::Indexer);
        self.add_state(StateKind::BlockKeys(layer))
    }

    pub fn recurrent(&mut self, floats: usize) -> StateId {
        self.add_state(StateKind::Recurrent(floats))
    }

    fn gate_packed_as(
        &mut self,
        module: &Name,
        packed_name: &Name,
        shape: [usize; 2],
        bias: bool,
    ) -> Result<Linear> {
        let stored = self.checkpoint.projection(module, &shape, bias)?;
        self.pack_layout.dense.push(PackBlock::Exact(packed_name.native.clone(), stored));
        Ok(self.stack(&[stored], Usage::Router))
    }

    fn add_vocabulary_matrix(&mut self, module: &Name, stored: Matrix) -> MatrixId {
        self.pack_layout.dense.push(PackBlock::Embedding(module.native.clone(), stored));
        self.stack(&[stored.into()], Usage::Table).weight
    }

    fn add_vector(&mut self, len: usize, parts: Vec<(usize, Matrix)>) -> VectorId {
        self.manifest.vectors.push(DenseVector { len, parts, transform: None, level: self.level });
        VectorId(self.manifest.vectors.len() - 1)
    }

    fn add_state(&mut self, kind: StateKind) -> StateId {
        self.manifest.states.push(StateSpec { kind, level: self.level.unwrap_or(0) });
        StateId(self.manifest.states.len() - 1)
    }
}

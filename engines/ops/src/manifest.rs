//! All that a back end needs to know of a model: its weights, its state and its operations.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use titan_checkpoint::{Expert, Matrix, Source, WeightReader};

use crate::{
    Attention, ExpertLayer, Indexer, MatrixId, Op, StateId, StateKind, StateSpec, VectorId,
};

/// It comes from a checkpoint's headers, and making it reads no weights.
#[derive(Clone, Default)]
pub struct Manifest {
    /// What the byte ranges are ranges of.
    pub sources: Vec<Source>,
    pub matrices: Vec<DenseMatrix>,
    pub vectors: Vec<DenseVector>,
    /// What each sequence holds.
    pub states: Vec<StateSpec>,
    /// Only the layers that have experts. Slots, traces and plugins count these.
    pub expert_layers: Vec<ExpertLayer>,
    /// For each of those, its experts, which stay on disk until they are needed.
    pub experts: Vec<Vec<Expert>>,
    /// The operations that it uses, of those that a back end may lack.
    pub ops: BTreeSet<Op>,
    /// The widths of the residual streams, which a model with stages has several of.
    pub hidden_sizes: Vec<usize>,
    /// Whether its activations are known to outgrow the range of f16.
    pub exceeds_f16: bool,
}

/// A matrix of [outputs, inputs] that stays in memory.
#[derive(Clone, Debug)]
pub struct DenseMatrix {
    /// One above another, as when q, k and v are one matmul. Their encodings may differ.
    pub parts: Vec<Matrix>,
    pub usage: Usage,
    /// The level whose decode steps read it; none if they do not read it whole.
    pub level: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// Only for [`Backend::embed`](crate::Backend::embed).
    Table,
    Linear,
    /// An equal run of rows for each of attention's heads, which meets that head's own input.
    PerHead,
    /// It makes the logits. If it is tied, it is the embedding too.
    Head,
    /// A byte model's router. It keeps its precision, as boundaries turn on its last digits.
    Boundaries,
    /// It weighs experts, and stays just as it is stored.
    Router,
}

/// Floats that stay in memory as f32.
#[derive(Clone)]
pub struct DenseVector {
    pub len: usize,
    /// Where each part starts in the vector. What no part covers is zero.
    pub parts: Vec<(usize, Matrix)>,
    pub transform: Option<Transform>,
    pub level: Option<usize>,
}

/// From a vector's stored values to as many that the operations take.
pub type Transform = Arc<dyn Fn(&[f32]) -> Vec<f32> + Send + Sync>;

/// What becomes of dense weights that are stored as floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// Weights as they are stored, and all else in f32.
    #[default]
    Full,
    /// f32 weights become bf16, and keys and values take 16 bits. Routers keep their precision.
    Half,
    /// As `Half`, with weights and their inputs in 8 bits. Only on the CPU.
    Q8,
}

impl Manifest {
    /// The files that hold the weights.
    pub fn files(&self) -> Vec<PathBuf> {
        self.sources.iter().filter_map(Source::path).cloned().collect()
    }

    /// Every stored matrix and vector, the experts' included.
    pub fn tensors(&self) -> impl Iterator<Item = &Matrix> {
        let matrices = self.matrices.iter().flat_map(|matrix| &matrix.parts);
        let vectors = self.vectors.iter().flat_map(|it| &it.parts).map(|(_, part)| part);
        matrices.chain(vectors).chain(self.experts.iter().flatten().flat_map(Expert::matrices))
    }

    /// Whether any matrix is stored quantised.
    pub fn is_quantised(&self) -> bool {
        self.tensors().any(|matrix| matrix.encoding.is_quantised())
    }

    pub fn parameters(&self) -> u64 {
        self.tensors().map(|matrix| matrix.rows as u64 * matrix.cols as u64).sum()
    }

    /// The attention layer whose keys and values are this state.
    pub fn attention(&self, layer: StateId) -> &Attention {
        match &self.states[layer.0].kind {
            StateKind::Kv(attention) => attention,
            _ => panic!("state {} is not an attention layer's", layer.0),
        }
    }

    /// The indexer whose keys are this state.
    pub fn indexer(&self, layer: StateId) -> &Indexer {
        match &self.states[layer.0].kind {
            StateKind::BlockKeys(indexer) => indexer,
            _ => panic!("state {} is not an indexer's", layer.0),
        }
    }

    pub fn attention_layers(&self) -> impl Iterator<Item = &Attention> {
        self.states.iter().filter_map(|state| match &state.kind {
            StateKind::Kv(attention) => Some(attention),
            _ => None,
        })
    }

    /// What a rank other than the first holds: routers and experts, and no state. Every other
    /// matrix and vector keeps its id and is empty.
    pub fn experts_only(&self) -> Self {
        let mut kept = Self { states: Vec::new(), ..self.clone() };
        kept.matrices.iter_mut().for_each(|matrix| matrix.parts.clear());
        kept.vectors.fill(DenseVector { len: 0, parts: Vec::new(), transform: None, level: None });
        for layer in &self.expert_layers {
            let MatrixId(router) = layer.router.weight;
            kept.matrices[router] = self.matrices[router].clone();
            for VectorId(id) in layer.vectors() {
                kept.vectors[id] = self.vectors[id].clone();
            }
        }
        kept
    }
}

impl DenseMatrix {
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }

    pub fn cols(&self) -> usize {
        self.parts.first().map_or(0, |part| part.cols)
    }

    /// The longest runs of parts that share an encoding, each of which can be one array.
    pub fn runs(&self) -> impl Iterator<Item = &[Matrix]> {
        self.parts.chunk_by(|above, below| above.encoding == below.encoding)
    }
}

impl DenseVector {
    pub fn bytes(&self) -> u64 {
        (self.len * size_of::<f32>()) as u64
    }

    pub fn read(&self, reader: &WeightReader) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.len];
        for (start, part) in &self.parts {
            let floats = reader.read_floats(part)?;
            values[*start..][..floats.len()].copy_from_slice(&floats);
        }
        Ok(match &self.transform {
            Some(transform) => transform(&values),
            None => values,
        })
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "full",
            Self::Half => "16-bit",
            Self::Q8 => "q8",
        })
    }
}

//! Opening a trace, and reading its rows.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use titan_hooks::ModelShape;
use titan_system::memory::check_room;

use crate::bytes::Bytes;
use crate::header::Header;
use crate::sequence::{self, Sequence};
use crate::tensor::{Floats, Tensor};

const BUNDLED: &[u8] = include_bytes!("../granite.safetensors");

const MAX_LAYERS: usize = 1 << 10;
const MAX_EXPERTS: usize = 1 << 12;
/// Bounds the hidden size, the vocabulary and the prefill chunk.
const MAX_COUNT: usize = 1 << 24;
const MAX_EXPERT_BYTES: usize = 1 << 36;
/// Picks are held in memory, at four bytes each.
pub(crate) const MAX_PICKS: usize = 1 << 28;

/// Makes megabytes read as a count of experts.
const DEFAULT_EXPERT_BYTES: usize = 1_000_000;
const DEFAULT_PREFILL_CHUNK: usize = 256;

/// What a trace holds beside its picks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holds {
    pub tokens: bool,
    pub probabilities: bool,
    /// How many layers ahead its lookahead logits reach; 0 if it has none.
    pub lookahead_depth: u32,
    pub hidden: bool,
}

/// A trace that was checked when it was opened. Its floats stay in the file until they are read.
///
/// A layer or row that it does not have reads as nothing.
pub struct Trace {
    name: String,
    model: String,
    rerouter: Option<String>,
    shape: ModelShape,
    expert_bytes: u64,
    prefill_chunk: usize,
    long_step: usize,
    sequences: Vec<Sequence>,
    rows: usize,
    tokens: Vec<u32>,
    picks: Vec<Vec<u32>>, // per layer: [rows, top-k]
    probabilities: Option<Floats>,
    logits: Option<Floats>,
    lookahead: Option<Floats>,
    lookahead_depth: usize,
    hidden: Option<Floats>,
    file: Bytes,
}

impl Trace {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let trace = Bytes::open(path)
            .and_then(|file| Self::parse(&name, file))
            .with_context(|| format!("cannot read the trace {}", path.display()))?;
        trace.check_unchanged().map(|()| trace)
    }

    /// Fails if the file was written to, or could not be read, since it was opened. Nothing that
    /// was computed from its floats can be trusted before this is asked.
    pub fn check_unchanged(&self) -> Result<()> {
        self.file.check()
    }

    /// A small trace of the default model.
    pub fn bundled() -> Result<Self> {
        Self::parse("bundled", Bytes::Held(BUNDLED.into())).context("cannot read the bundled trace")
    }

    fn parse(name: &str, file: Bytes) -> Result<Self> {
        let header = Header::parse(&file)?;
        let picks = header.tensor("picks", &[("rows", None), ("layers", None), ("top-k", None)])?;
        let picks = picks.context("it has no tensor `picks`, so it is not a trace")?;
        let (rows, layers, top_k) = (picks.shape[0], picks.shape[1], picks.shape[2]);
        let experts = header.count("experts", MAX_EXPERTS)?;
        let experts = experts.context("its metadata does not give the number of `experts`")?;
        ensure!(layers <= MAX_LAYERS, "`picks` has {layers} layers; the limit is {MAX_LAYERS}");
        ensure!(top_k <= experts, "`picks` has a top-k of {top_k}, out of {experts} experts");
        ensure!(rows * layers * top_k <= MAX_PICKS, "it has over {MAX_PICKS} picks; split it");
        // The picks and the tokens, and a table of next uses as large as the picks.
        check_room((size_of::<u32>() * rows * (2 * layers * top_k + 1)) as u64)?;

        let (row, layer) = (("rows", Some(rows)), ("layers", Some(layers)));
        let expert = ("experts", Some(experts));
        let hidden_size = header.count("hidden_size", MAX_COUNT)?;
        let vocabulary = header.count("vocabulary", MAX_COUNT)?;
        let tokens = header.tensor("tokens", &[row])?;
        let probabilities = header.tensor("probabilities", &[row, layer, expert])?;
        let logits = header.tensor("logits", &[row, layer, expert])?;
        let lookahead = header.tensor("lookahead", &[row, layer, ("depth", None), expert])?;
        let hidden = header.tensor("hidden", &[row, layer, ("hidden_size", hidden_size)])?;
        let hidden_size = hidden.as_ref().map(|hidden| hidden.shape[2]).or(hidden_size);
        ensure!(hidden_size <= Some(MAX_COUNT), "its hidden size is over {MAX_COUNT}");
        let lookahead_depth = lookahead.as_ref().map_or(0, |lookahead| lookahead.shape[2]);
        ensure!(lookahead_depth <= MAX_LAYERS, "its lookahead is over {MAX_LAYERS} layers deep");
        let expert_bytes = header.count("expert_bytes", MAX_EXPERT_BYTES)?;
        let prefill_chunk =
            header.count("prefill_chunk", MAX_COUNT)?.unwrap_or(DEFAULT_PREFILL_CHUNK);
        let long_step = header.count("long_step", MAX_COUNT)?;

        let floats = |tensor: Option<Tensor>| tensor.map(Tensor::into_floats).transpose();
        let trace = Self {
            name: name.to_owned(),
            model: header.text("model").unwrap_or("unnamed").to_owned(),
            rerouter: header.text("rerouter").map(str::to_owned),
            shape: ModelShape {
                layers: layers as u32,
                experts: experts as u32,
                top_k: top_k as u32,
                hidden_size: hidden_size.unwrap_or(0) as u32,
                vocabulary: vocabulary.unwrap_or(0) as u32,
            },
            expert_bytes: expert_bytes.unwrap_or(DEFAULT_EXPERT_BYTES) as u64,
            prefill_chunk,
            long_step: long_step.unwrap_or(0).max(prefill_chunk),
            sequences: sequence::parse(header.text("sequences"), rows)?,
            rows,
            tokens: tokens.map_or(Ok(Vec::new()), |ids| read_tokens(&file, &ids, vocabulary))?,
            picks: read_picks(&file, &picks, experts)?,
            probabilities: floats(probabilities)?,
            logits: floats(logits)?,
            lookahead: floats(lookahead)?,
            lookahead_depth,
            hidden: floats(hidden)?,
            file,
        };
        trace.check_probabilities()?;
        if let Some(tensor) = header.unknown_tensor() {
            tracing::warn!("{name}: the tensor {tensor:?} is no part of a trace, and is ignored");
        }
        Ok(trace)
    }

    fn check_probabilities(&self) -> Result<()> {
        let Some(probabilities) = &self.probabilities else { return Ok(()) };
        let layers = self.picks.len();
        if let Some(vector) = probabilities.find_outside(&self.file, self.rows * layers, 0.0..=1.0)
        {
            let (row, layer) = (vector / layers, vector % layers);
            bail!("row {row}, layer {layer} has `probabilities` that are not from 0 to 1");
        }
        Ok(())
    }

    /// The file's name, or `bundled`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// The rerouter that was running, if it was recorded under `--lossy`.
    pub fn rerouter(&self) -> Option<&str> {
        self.rerouter.as_deref()
    }

    /// The hidden size and the vocabulary are 0 where the trace does not give them.
    pub fn shape(&self) -> ModelShape {
        self.shape
    }

    pub fn expert_bytes(&self) -> u64 {
        self.expert_bytes
    }

    /// The most tokens of a prompt that went through the model together.
    pub fn prefill_chunk(&self) -> usize {
        self.prefill_chunk
    }

    /// The same on one machine where some experts have no slot.
    pub fn long_step(&self) -> usize {
        self.long_step
    }

    pub fn holds(&self) -> Holds {
        Holds {
            tokens: !self.tokens.is_empty(),
            probabilities: self.probabilities.is_some() || self.logits.is_some(),
            lookahead_depth: self.lookahead_depth as u32,
            hidden: self.hidden.is_some(),
        }
    }

    pub fn sequences(&self) -> &[Sequence] {
        &self.sequences
    }

    pub fn tokens(&self, rows: Range<usize>) -> &[u32] {
        self.tokens.get(rows).unwrap_or_default()
    }

    /// The experts that a layer's router chose, as [rows, top-k], best first.
    pub fn picks(&self, layer: usize, rows: Range<usize>) -> &[u32] {
        let top_k = self.shape.top_k as usize;
        let picks = rows.start.saturating_mul(top_k)..rows.end.saturating_mul(top_k);
        self.picks.get(layer).and_then(|layer| layer.get(picks)).unwrap_or_default()
    }

    /// Appends a layer's router probabilities, as [rows, experts].
    pub fn probabilities(&self, layer: usize, rows: Range<usize>, out: &mut Vec<f32>) {
        if self.probabilities.is_some() {
            return self.append(&self.probabilities, self.vectors(layer, rows), out);
        }
        let start = out.len();
        self.append(&self.logits, self.vectors(layer, rows), out);
        out[start..].chunks_mut(self.shape.experts as usize).for_each(softmax);
    }

    /// Appends [rows, experts]: the logits of `target`'s router on the residual of `layer`.
    pub fn lookahead(&self, layer: usize, target: usize, rows: Range<usize>, out: &mut Vec<f32>) {
        let (vectors, depth) = (self.vectors(layer, rows), self.lookahead_depth);
        match target.checked_sub(layer) {
            Some(0) => self.append(&self.logits, vectors, out),
            Some(ahead) if ahead <= depth && target < self.picks.len() => {
                self.append(&self.lookahead, vectors.map(|at| at * depth + ahead - 1), out);
            }
            _ => {}
        }
    }

    /// Appends a layer's hidden states, as [rows, hidden size].
    pub fn hidden(&self, layer: usize, rows: Range<usize>, out: &mut Vec<f32>) {
        self.append(&self.hidden, self.vectors(layer, rows), out);
    }

    /// Where a layer's rows are in a tensor of [rows, layers, ...].
    fn vectors(&self, layer: usize, rows: Range<usize>) -> impl Iterator<Item = usize> {
        let layers = self.picks.len();
        let rows = if layer < layers && rows.end <= self.rows { rows } else { 0..0 };
        rows.map(move |row| row * layers + layer)
    }

    fn append(
        &self,
        tensor: &Option<Floats>,
        vectors: impl Iterator<Item = usize>,
        out: &mut Vec<f32>,
    ) {
        if let Some(tensor) = tensor {
            vectors.for_each(|vector| tensor.append(&self.file, vector, out));
        }
    }
}

fn read_tokens(file: &Bytes, tensor: &Tensor, vocabulary: Option<usize>) -> Result<Vec<u32>> {
    let vocabulary = vocabulary.context("it has `tokens`, but its metadata has no `vocabulary`")?;
    let mut tokens = Vec::with_capacity(tensor.shape[0]);
    tensor.visit_integers(file, |row, token| {
        ensure!(
            (0..vocabulary as i128).contains(&token),
            "row {row} has the token {token}, outside the vocabulary of {vocabulary}"
        );
        tokens.push(token as u32);
        Ok(())
    })?;
    Ok(tokens)
}

fn read_picks(file: &Bytes, tensor: &Tensor, experts: usize) -> Result<Vec<Vec<u32>>> {
    let (rows, layers, top_k) = (tensor.shape[0], tensor.shape[1], tensor.shape[2]);
    let mut picks: Vec<_> = (0..layers).map(|_| Vec::with_capacity(rows * top_k)).collect();
    let mut last_picked_in = vec![usize::MAX; experts];
    tensor.visit_integers(file, |index, expert| {
        let vector = index / top_k;
        let (row, layer) = (vector / layers, vector % layers);
        ensure!(
            (0..experts as i128).contains(&expert),
            "row {row}, layer {layer} picks expert {expert}, but there are {experts}, from 0"
        );
        let last = std::mem::replace(&mut last_picked_in[expert as usize], vector);
        ensure!(last != vector, "row {row}, layer {layer} picks expert {expert} twice");
        picks[layer].push(expert as u32);
        Ok(())
    })?;
    Ok(picks)
}

fn softmax(logits: &mut [f32]) {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    logits.iter_mut().for_each(|logit| *logit = (*logit - largest).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|power| *power /= total);
}

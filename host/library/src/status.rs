//! How a loaded model is set up, as plain data from which the commands make their records.
#![allow(missing_docs)]

use std::path::PathBuf;

use serde_json::Value;
use titan_hooks::ModelShape;

use crate::options::Options;
use crate::stats::Fault;

#[derive(Clone, Debug)]
pub struct Status {
    /// The model's id or path, as the caller gave it.
    pub model: String,
    pub options: Options,
    /// `cpu`, `mlx` or `cuda`.
    pub backend: &'static str,
    /// How the weights really are quantised, such as `q4` or `none`.
    pub quant: String,
    pub threads: usize,
    /// The caller's budget, or else the memory that was available.
    pub memory_budget: Option<u64>,
    pub context: usize,
    /// The most tokens of a prompt in a step of the usual size, and in one that it takes alone while
    /// experts are read from disk.
    pub prefill_chunk: usize,
    pub long_step: usize,
    /// Whether its tokens are bytes, after one that starts the text.
    pub reads_bytes: bool,
    /// Every fault so far, oldest first.
    pub faults: Vec<Fault>,
    pub details: Details,
}

#[derive(Clone, Debug)]
pub enum Details {
    Experts(ExpertDetails),
    Dense(DenseDetails),
}

#[derive(Clone, Debug)]
pub struct ExpertDetails {
    pub shape: ModelShape,
    /// The size of a slot.
    pub expert_bytes: u64,
    /// The slots for each layer on this rank. It is lower while the KV cache needs their memory.
    pub capacity: usize,
    /// The slots of all layers on all ranks.
    pub slots: usize,
    /// `layer` or `global`.
    pub pool: &'static str,
    /// The plugins' names with their parameters.
    pub policy: String,
    pub predictor: String,
    /// None unless the run is lossy.
    pub rerouter: Option<String>,
    pub prefetch_per_layer: usize,
    pub separate_projections: bool,
    /// Whether reads bypass the page cache.
    pub direct_io: bool,
    pub preloaded: bool,
    /// The files that the weights are read from.
    pub files: Vec<PathBuf>,
    /// Every MPI rank. It is empty unless this is the first of several.
    pub ranks: Vec<RankDetails>,
}

#[derive(Clone, Debug)]
pub struct RankDetails {
    pub host: String,
    pub slots: usize,
    /// The settings that ranks need not share, as that rank sent them.
    pub settings: Value,
}

/// The details of a model without experts.
#[derive(Clone, Debug)]
pub struct DenseDetails {
    pub family: String,
    pub device: String,
    pub random_weights: bool,
    pub parameters: u64,
    pub weight_bytes: u64,
    /// The chunker of each stage, with its parameters.
    pub chunkers: Vec<String>,
    /// The most bytes that weights, state and scratch space have taken together.
    pub peak_memory: u64,
}

impl Status {
    /// The rerouter's name with its parameters, if the run is lossy.
    pub fn rerouter(&self) -> Option<&str> {
        self.experts()?.rerouter.as_deref()
    }

    pub fn experts(&self) -> Option<&ExpertDetails> {
        match &self.details {
            Details::Experts(details) => Some(details),
            Details::Dense(_) => None,
        }
    }
}

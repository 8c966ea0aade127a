use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use titan_checkpoint::{Config, Expert, Progress, Source};
use titan_hooks::{ModelShape, Signal};
use titan_ops::Manifest;

use crate::alphabet::Alphabet;
use crate::family::{Family, FamilyConfig, Network, Shape};
use crate::loader::PackLayout;

/// A model of any family whose config and headers have been read and checked, and whose weights
/// have not been read.
#[derive(Clone)]
pub struct Model {
    pub family: &'static Family,
    pub shape: Shape,
    pub manifest: Arc<Manifest>,
    pub network: Arc<dyn Network>,
    pub(crate) place: Place,
    pub(crate) config: Arc<dyn FamilyConfig>,
    /// What a pack is made from; none for a model without a `config.json` to copy.
    pub(crate) json: Option<Config>,
    pub(crate) pack_layout: PackLayout,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Random,
    /// Of safetensors.
    Folder(PathBuf),
    TorchFile(PathBuf),
    Gguf(PathBuf),
}

impl Model {
    /// The folder, or the GGUF file, that holds its tokenizer and chat template; none for random
    /// weights.
    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::Random => None,
            Place::TorchFile(file) => file.parent(),
            Place::Folder(path) | Place::Gguf(path) => Some(path),
        }
    }

    pub fn is_random(&self) -> bool {
        matches!(self.place, Place::Random)
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.place, Place::Gguf(_))
    }

    pub fn sources(&self) -> &[Source] {
        &self.manifest.sources
    }

    /// A list for each layer that has experts.
    pub fn experts(&self) -> &[Vec<Expert>] {
        &self.manifest.experts
    }

    /// What policies and predictors are told of it; none if it has no experts.
    pub fn expert_shape(&self) -> Option<ModelShape> {
        let first = self.manifest.expert_layers.first()?;
        Some(ModelShape {
            layers: self.experts().len() as u32,
            experts: self.experts()[0].len() as u32,
            top_k: first.rule.top_k as u32,
            hidden_size: self.shape.hidden_sizes[0] as u32,
            vocabulary: self.shape.vocabulary as u32,
        })
    }

    /// What a rank other than the first holds of it: routers and experts. It cannot take steps.
    pub fn experts_only(&self) -> Self {
        Self { manifest: Arc::new(self.manifest.experts_only()), ..self.clone() }
    }

    /// What a run offers to chunkers.
    pub fn chunker_signals(&self, generating: bool) -> &'static [Signal] {
        match self.family.alphabet {
            None => &[],
            Some(Alphabet::Bolmo) if generating => &[Signal::Boundaries, Signal::Hidden],
            Some(_) => &[Signal::Boundaries, Signal::Hidden, Signal::NextByte],
        }
    }

    /// Every setting that shapes its arithmetic, for telling whether two ranks have one model.
    pub fn settings(&self) -> String {
        format!("{} {:?}", self.family.name, self.config)
    }

    /// Reads what the forward pass needs besides weights, downloading it if need be. `subwords` is
    /// the folder of Bolmo's subword tokenizer, instead of the one that its config names.
    pub fn prepare(&self, subwords: Option<&Path>, progress: &mut dyn Progress) -> Result<()> {
        self.network.prepare(self.path(), subwords, progress)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:?}", self.family.title, self.place)
    }
}

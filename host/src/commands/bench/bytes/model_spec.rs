//! The models of a sweep, and what can be known of each before it is downloaded.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use titan::internal::Reporter;
use titan_models::Model;

use super::flags::split_name;
use crate::terminal::Progress;

const RANDOM: &str = "random:";
const SERIAL: &str = "_serial";
/// How the names of these families' repositories start.
const FAMILY_NAMES: [&str; 4] = ["hnet", "bolmo", "pythia", "gpt-neox"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ModelSpec {
    /// Its name in tables.
    pub name: String,
    /// Its id or path, as `run --model` takes it.
    pub source: String,
    pub family: String,
    pub stages: usize,
    pub is_random: bool,
}

impl ModelSpec {
    fn new(given: &str) -> Result<Self> {
        let (name, source) = split_name(given);
        let found = match without_download(source) {
            Some(found) => found,
            None => find(source)?.with_context(|| foreign(source))?,
        };
        Ok(Self {
            name: name.map_or_else(|| default_name(source), str::to_owned),
            source: source.to_owned(),
            family: found.family.name.to_owned(),
            stages: found.shape.stages(),
            is_random: after_random(source).is_some() && found.is_random(),
        })
    }

    pub fn is_bolmo(&self) -> bool {
        self.family == "bolmo"
    }

    /// Whether a batch's rows run one at a time.
    pub fn is_serial(&self) -> bool {
        self.name.ends_with(SERIAL)
    }
}

/// With `twins`, each model is followed by one that runs its rows one at a time.
pub fn all(given: &[String], twins: bool) -> Result<Vec<ModelSpec>> {
    let mut models: Vec<ModelSpec> = Vec::new();
    for spec in given.iter().map(|given| ModelSpec::new(given)) {
        let spec = spec?;
        let twin = ModelSpec { name: format!("{}{SERIAL}", spec.name), ..spec.clone() };
        let twin = (twins && !spec.is_serial()).then_some(twin);
        for new in [spec].into_iter().chain(twin) {
            if let Some(known) = models.iter().find(|known| known.name == new.name) {
                ensure!(
                    known.source == new.source,
                    "models `{}` and `{}` would both be named `{}`; give one as NAME=PATH",
                    known.source,
                    new.source,
                    new.name
                );
            } else {
                models.push(new);
            }
        }
    }
    Ok(models)
}

/// Whether this `--model` is plainly one for a sweep of byte models.
pub fn is_byte_model(given: &str) -> bool {
    let (name, source) = split_name(given);
    let on_hub = source.split_once('/').filter(|_| !Path::new(source).exists());
    let repository = on_hub.map(|(_, name)| name.to_ascii_lowercase()).unwrap_or_default();
    name.is_some()
        || after_random(source).is_some()
        || FAMILY_NAMES.iter().any(|family| repository.starts_with(family))
        || without_download(source).is_some()
}

pub fn foreign(source: &str) -> String {
    format!("`{source}` is not an H-Net, Bolmo or GPT-NeoX model")
}

/// A model on this disk, or else the published architecture of that name with random weights.
fn without_download(source: &str) -> Option<Model> {
    let local = match Path::new(source).exists() || after_random(source).is_some() {
        true => source.to_owned(),
        false => format!("{RANDOM}{}", source.split_once('/')?.1),
    };
    find(&local).ok()?
}

/// Downloads the model if need be. It is none if the model has experts.
fn find(source: &str) -> Result<Option<Model>> {
    let model = Model::find(source, &mut Reporter(&mut Progress::default()))?;
    Ok(model.expert_shape().is_none().then_some(model))
}

fn after_random(source: &str) -> Option<&str> {
    let (prefix, name) = source.split_at_checked(RANDOM.len())?;
    prefix.eq_ignore_ascii_case(RANDOM).then_some(name)
}

/// Drops the prefix `random:`, since tables label random weights separately.
fn default_name(source: &str) -> String {
    after_random(source).unwrap_or(source).to_owned()
}

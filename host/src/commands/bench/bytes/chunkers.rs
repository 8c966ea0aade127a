//! From a sweep's `--plugin` flags to a chunker for each stage of each model.

use anyhow::{Result, ensure};
use titan_hooks::Role;
use titan_sandbox::Sandbox;

use super::model_spec::ModelSpec;
use crate::commands::bench::plugin_spec::PluginSpec;
use crate::plugins::{self, NO_PREDICTOR};

const STAGE_SEPARATOR: &str = "+";
const OWN: &str = "own";

/// A router with random weights cuts at no useful rate, so these set those that trained models
/// are reported to have on English: for one stage, and for two.
const FOR_RANDOM_WEIGHTS: [&str; 2] =
    ["random:rate=4.5,by-row=true", "random:rate=2.75,by-row=true+random:rate=2.25,by-row=true"];

/// One chunker for all stages, or one for each in turn.
#[derive(Clone, PartialEq, Eq)]
pub struct StageChunkers(Vec<PluginSpec>);

impl StageChunkers {
    pub fn load(sandbox: &Sandbox, given: &str) -> Result<Self> {
        let file = plugins::file_of(given).map(|file| file.to_string_lossy());
        let specs = match file.is_some_and(|file| file.contains(STAGE_SEPARATOR)) {
            true => vec![given],
            false => given.split(STAGE_SEPARATOR).map(str::trim).collect(),
        };
        specs.into_iter().map(|spec| plugin_spec(sandbox, spec)).collect::<Result<_>>().map(Self)
    }

    /// What a model gets when the sweep names no chunker.
    pub fn usual(sandbox: &Sandbox, model: &ModelSpec) -> Result<Self> {
        let spec = model.stages.checked_sub(1).and_then(|index| FOR_RANDOM_WEIGHTS.get(index));
        Self::load(sandbox, spec.filter(|_| model.is_random).unwrap_or(&NO_PREDICTOR))
    }

    pub fn stages(&self) -> usize {
        self.0.len()
    }

    /// A model with fewer stages takes the first ones, and a subword model none.
    pub fn for_stages(&self, stages: usize) -> Vec<PluginSpec> {
        self.0.iter().cycle().take(stages).cloned().collect()
    }
}

/// The chunkers as `--plugin` would take them, with `own` for a model's own choice. It is none for
/// a model without stages.
pub fn label(stages: &[PluginSpec]) -> Option<String> {
    let mut labels: Vec<_> =
        stages.iter().map(|it| if it.sha256.is_some() { &it.label } else { OWN }).collect();
    labels.dedup();
    (!labels.is_empty()).then(|| labels.join(STAGE_SEPARATOR))
}

fn plugin_spec(sandbox: &Sandbox, spec: &str) -> Result<PluginSpec> {
    if spec.eq_ignore_ascii_case(NO_PREDICTOR) {
        return Ok(PluginSpec::none());
    }
    let plugin = sandbox.load(&spec.parse()?)?;
    ensure!(
        plugin.roles().contains(&Role::Chunker),
        "plugin `{}` is not a chunker, and byte models take only those",
        plugin.label()
    );
    Ok(PluginSpec::new(spec, &plugin))
}

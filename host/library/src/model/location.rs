//! Finding a model's files, and quantising them ahead of time.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use titan_bytes::Family;

use crate::options::Options;
use crate::progress::Reporter;
use crate::system::Cache;

/// Where a model's files are.
pub enum Location {
    /// The folder or the GGUF file of a model with experts.
    Experts(PathBuf),
    /// Any other model.
    Dense(titan_bytes::Source),
}

impl Location {
    /// Downloads the model if need be.
    pub fn find(model: &str, progress: &mut Reporter) -> Result<Self> {
        let path = match model.to_ascii_lowercase().starts_with("random:") {
            true => PathBuf::from(model),
            false => titan_checkpoint::resolve(model, progress)?,
        };
        let found = titan_bytes::Source::find(path.to_str().unwrap_or(model), progress)?;
        Ok(found.map_or(Self::Experts(path), Self::Dense))
    }

    /// The path of a model with experts. Any other is an error.
    pub fn of_experts(self, model: &str) -> Result<PathBuf> {
        match self {
            Self::Experts(path) => Ok(path),
            Self::Dense(found) => bail!(
                "this command is for mixture-of-experts models, and {model} is {}",
                family_name(found.family())
            ),
        }
    }
}

pub fn family_name(family: Family) -> &'static str {
    match family {
        Family::HNet => "an H-Net",
        Family::Bolmo => "a Bolmo",
        Family::GptNeoX => "a GPT-NeoX",
    }
}

/// Quantises a model with experts into `out`, or else into the cache. Returns the folder, and the
/// name of the quantisation.
pub fn pack(
    model: &str,
    options: &Options,
    out: Option<&Path>,
    progress: &mut Reporter,
) -> Result<(PathBuf, String)> {
    let quant =
        options.packing().context("--quant none and 16 run in place; pack takes q4 or q8")?;
    let source = Location::find(model, progress)?.of_experts(model)?;
    ensure!(
        !titan_checkpoint::is_gguf(&source),
        "{} is a GGUF file, which runs in place and cannot be packed",
        source.display()
    );
    let packs = || Cache::Packs.folder_in(options.cache.as_deref());
    let folder = match out {
        Some(out) => titan_checkpoint::pack(&source, quant, out, progress).map(|()| out.into()),
        None => titan_checkpoint::packed(&source, quant, &packs()?, progress),
    }?;
    Ok((folder, quant.to_string()))
}

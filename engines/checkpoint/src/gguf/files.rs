//! Which files are GGUF, and which of them make up one model.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::CONFIG_FILE;

pub const MAGIC: [u8; 4] = *b"GGUF";

/// Whether `path` is a file that is named, or that starts, as a GGUF file does.
pub fn is_gguf(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && (has_extension(&path.to_string_lossy())
            || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == MAGIC)
}

pub fn has_extension(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("gguf"))
}

/// For `x-00002-of-00003.gguf` all three names, in order; for any other name, itself.
pub fn shard_names(name: &str) -> Vec<String> {
    let number = |digits: &str| {
        let is_five_digits = digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u16>().ok().filter(|_| is_five_digits)
    };
    let split = || {
        let (stem, extension) = name.rsplit_once('.')?;
        let (stem, count) = stem.rsplit_once("-of-")?;
        let (stem, own) = stem.rsplit_once('-')?;
        let shards = 1..=number(count)?;
        let name = |shard| format!("{stem}-{shard:05}-of-{count}.{extension}");
        shards.contains(&number(own)?).then(|| shards.map(name).collect())
    };
    split().unwrap_or_else(|| vec![name.to_owned()])
}

/// The files of the model that `path` is part of. They all exist.
pub fn shards(path: &Path) -> Result<Vec<PathBuf>> {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
        return Ok(vec![path.to_owned()]);
    };
    let shards: Vec<_> = shard_names(name).iter().map(|name| path.with_file_name(name)).collect();
    for shard in shards.iter().filter(|&shard| shard != path) {
        ensure!(shard.exists(), "{} is missing; {name} is only part of a model", shard.display());
    }
    Ok(shards)
}

/// One name for each model: its first shard's. Hidden files and vision projectors are no models.
pub fn models_among(names: &[String]) -> Vec<String> {
    let is_model = |name: &&String| {
        let file = name.rsplit('/').next().unwrap_or_default();
        has_extension(file) && !file.starts_with('.') && !file.contains("mmproj")
    };
    let firsts = names.iter().filter(is_model).map(|name| shard_names(name).swap_remove(0));
    firsts.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The GGUF model that a folder stands for; none if it is a safetensors model, or has no GGUF.
pub fn only_model_in(dir: &Path) -> Result<Option<PathBuf>> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    if dir.join(CONFIG_FILE).exists() && names.iter().any(|name| name.ends_with(".safetensors")) {
        return Ok(None);
    }
    match &models_among(&names)[..] {
        [] => Ok(None),
        [model] => Ok(Some(dir.join(model))),
        models => bail!("{} holds several models; name one: {}", dir.display(), models.join(", ")),
    }
}

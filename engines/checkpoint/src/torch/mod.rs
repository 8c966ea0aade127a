//! Checkpoints written by `torch.save`: a ZIP of one pickle, which is never executed, and the
//! storages that it describes.

mod archive;
mod pickle;
mod state_dict;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::Tensor;
use archive::{Archive, ZIP_MAGIC};

pub fn read(path: &Path) -> Result<HashMap<String, Tensor>> {
    Archive::open(path)
        .and_then(|mut archive| state_dict::read(&mut archive))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Whether `path` is a file that is named, or that starts, as one from `torch.save` does.
pub fn is_torch(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && (has_extension(&path.to_string_lossy())
            || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == ZIP_MAGIC)
}

pub fn has_extension(name: &str) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
    matches!(extension.as_deref(), Some("pt" | "pth"))
}

/// The folder's `.pt` file, if it has one. Several are an error.
pub fn torch_file_in(dir: &Path) -> Result<Option<PathBuf>> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> =
        names.filter(|name| has_extension(name) && !name.starts_with('.')).collect();
    names.sort();
    match &names[..] {
        [] => Ok(None),
        [name] => Ok(Some(dir.join(name))),
        _ => bail!("{} holds several models; name one: {}", dir.display(), names.join(", ")),
    }
}

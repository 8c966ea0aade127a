//! Which files make up a model, without reading its weights or its headers.

use std::path::{Path, PathBuf};

use crate::tensors::{INDEX_FILE, WEIGHTS_FILE};
use crate::{CONFIG_FILE, TEXT_FILES, gguf, is_gguf, is_torch};

/// The files that opening the folder or file at `path` may read. Some of them may not exist.
pub fn model_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        let mut files = gguf::shards(path).unwrap_or_else(|_| vec![path.to_owned()]);
        if is_torch(path) {
            files.extend([path.with_extension("json"), path.with_file_name(CONFIG_FILE)]);
        }
        return files;
    }
    let named = TEXT_FILES.into_iter().chain([CONFIG_FILE, WEIGHTS_FILE, INDEX_FILE]);
    let mut files: Vec<_> = named.map(|name| path.join(name)).collect();
    let indexed = crate::tensors::shard_names(&path.join(INDEX_FILE)).unwrap_or_default();
    files.extend(indexed.iter().map(|name| path.join(name)));
    for file in path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("model-") && name.contains("-of-") && name.ends_with(".safetensors") {
            files.push(file);
        } else if is_gguf(&file) || is_torch(&file) {
            files.extend(model_files(&file));
        }
    }
    files
}

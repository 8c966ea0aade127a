//! The files that a build generates.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use titan_files::cannot_write;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as WASI_P1,
    WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as WASI_P1_ADAPTER,
};
use wit_component::ComponentEncoder;

use crate::commands::plugin::project::Project;

/// The project's folder for all that is generated, apart from the component.
pub const SCRATCH: &str = "build";

/// Makes a component of a compiler's output, unless it is one. What a C library asks of WASI p1
/// goes to WASI p2.
pub fn wrap(compiled: &Path, out: &Path) -> Result<()> {
    let wasm = fs::read(compiled).with_context(|| format!("cannot read {}", compiled.display()))?;
    if !wasm.starts_with(b"\0asm\x01\0\0\0") {
        return write(out, wasm);
    }
    let encode =
        || ComponentEncoder::default().module(&wasm)?.adapter(WASI_P1, WASI_P1_ADAPTER)?.encode();
    write(out, encode().context("cannot make a component of the compiled code")?)
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, contents)).with_context(|| cannot_write(path))
}

/// A folder of generated files, with none left from the last build.
pub fn fresh_folder(project: &Project, name: &str) -> Result<PathBuf> {
    let folder = project.dir.join(SCRATCH).join(name);
    let removal = if folder.exists() { fs::remove_dir_all(&folder) } else { Ok(()) };
    removal.and_then(|()| fs::create_dir(&folder)).with_context(|| cannot_write(&folder))?;
    Ok(folder)
}

/// The names of the files in `dir` that have `extension`, in order.
pub fn names_in(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut names: Vec<PathBuf> = entries.flatten().map(|entry| entry.file_name().into()).collect();
    // Editors and archivers leave hidden files with the same ending.
    names.retain(|name| {
        name.extension().is_some_and(|found| found == extension)
            && !name.to_string_lossy().starts_with('.')
    });
    names.sort();
    Ok(names)
}

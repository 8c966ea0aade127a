//! `plugin build`: from a project's source to a component that loads.

mod c;
mod js;
mod python;
mod rust;
mod tool;
mod world;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use titan_files::cannot_write;
use titan_sandbox::Limits;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as WASI_P1,
    WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as WASI_P1_ADAPTER,
};
use wit_component::ComponentEncoder;

use super::project::{self, Lang, Project, shortened};
use crate::{plugins, terminal};

/// The project's folder for all that is generated, apart from the component.
const SCRATCH: &str = "build";

#[derive(Args)]
pub struct Flags {
    /// The project, as `plugin new` made it
    #[arg(value_name = "FOLDER", default_value = ".")]
    dir: PathBuf,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let project = Project::around(&flags.dir)?;
    // The last component stays until its successor is known to load.
    let staged = project.dir.join(SCRATCH).join(format!("{}.wasm", project.name));
    write(&staged, [])?;
    match project.lang {
        Lang::Rust => rust::build(&project, &staged),
        Lang::C => c::build(&project, &staged),
        Lang::Python => python::build(&project, &staged),
        Lang::Js => js::build(&project, &staged),
    }?;
    validate(&project, &shortened(&staged))?;

    let (component, kib) = (project.component(), fs::metadata(&staged)?.len().div_ceil(1024));
    fs::rename(&staged, &component).with_context(|| cannot_write(&component))?;
    terminal::note(&format!("Built {} ({kib} KiB)", component.display()));
    Ok(())
}

/// Loading also fills the compiled cache, so that the plugin's first run starts at once.
fn validate(project: &Project, file: &Path) -> Result<()> {
    let plugin = plugins::sandbox(Limits::default())?.load(&file.to_string_lossy().parse()?)?;
    for role in &project.roles {
        ensure!(
            super::role_names(&plugin).contains(&role.to_string()),
            "{} lists the role `{role}`, which {} does not export",
            project::FILE,
            project.lang.source()
        );
    }
    Ok(())
}

/// Makes a component of a compiler's output, unless it is one. What a C library asks of WASI p1
/// goes to WASI p2.
fn wrap(compiled: &Path, out: &Path) -> Result<()> {
    let wasm = fs::read(compiled).with_context(|| format!("cannot read {}", compiled.display()))?;
    if !wasm.starts_with(b"\0asm\x01\0\0\0") {
        return write(out, wasm);
    }
    let encode =
        || ComponentEncoder::default().module(&wasm)?.adapter(WASI_P1, WASI_P1_ADAPTER)?.encode();
    write(out, encode().context("cannot make a component of the compiled code")?)
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, contents)).with_context(|| cannot_write(path))
}

/// A folder of generated files, with none left from the last build.
fn fresh_folder(project: &Project, name: &str) -> Result<PathBuf> {
    let folder = project.dir.join(SCRATCH).join(name);
    let removal = if folder.exists() { fs::remove_dir_all(&folder) } else { Ok(()) };
    removal.and_then(|()| fs::create_dir(&folder)).with_context(|| cannot_write(&folder))?;
    Ok(folder)
}

/// The names of the files in `dir` that have `extension`, in order.
fn names_in(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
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

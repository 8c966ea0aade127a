//! Rust, through cargo.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::files::wrap;
use super::tool;
use crate::commands::plugin::project::Project;

const TARGET: &str = "wasm32-unknown-unknown";
const INSTALL: &str = "curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y";

/// A line of cargo's JSON output.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

pub fn build(project: &Project, out: &Path) -> Result<()> {
    let chosen = chosen_toolchain()?;
    let program = |name| {
        let program = chosen.as_ref().map(|bin| bin.join(name));
        program
            .or_else(|| tool::find(project, name))
            .with_context(|| format!("{name} is not installed; run: {INSTALL} --target {TARGET}"))
    };
    let (cargo, rustc) = (program("cargo")?, program("rustc")?);

    let query = ["--print", "target-libdir", "--target", TARGET];
    let libraries = tool::run("rustc", tool::command(project, &rustc).args(query))?;
    ensure!(
        Path::new(libraries.trim()).is_dir(),
        "Rust's WebAssembly target is not installed; run: rustup target add {TARGET}"
    );

    let manifest = project.dir.join("Cargo.toml");
    // Otherwise cargo would build whatever project encloses this one.
    ensure!(manifest.exists(), "there is no {}", manifest.display());
    let mut cargo = tool::command(project, &cargo);
    cargo.args(["build", "--release", "--lib", "--target", TARGET]);
    cargo.arg("--message-format=json-render-diagnostics");
    if chosen.is_some() {
        // conda's Rust links build scripts with a compiler that may not be installed.
        cargo.env("RUSTC", rustc).args(["--config", "target.'cfg(unix)'.linker='cc'"]);
    }
    let messages = tool::build(project, "cargo", &mut cargo)?;

    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let module = artifacts
        .filter(|artifact| artifact.manifest_path == manifest)
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context("cargo made no .wasm; Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]")?;
    wrap(&module, out)
}

/// The `bin` folder of `TITAN_WASM_TOOLCHAIN`, if that is set.
fn chosen_toolchain() -> Result<Option<PathBuf>> {
    let Some(prefix) = env::var_os("TITAN_WASM_TOOLCHAIN").filter(|prefix| !prefix.is_empty())
    else {
        return Ok(None);
    };
    let bin = path::absolute(Path::new(&prefix).join("bin"))?;
    ensure!(bin.is_dir(), "TITAN_WASM_TOOLCHAIN: there is no {}", bin.display());
    Ok(Some(bin))
}

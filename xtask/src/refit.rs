//! Refits the bundled plugins with `titan-host fit`, and keeps what it appends to each component.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::fitted_stamp::{self, FITTED};
use crate::{files, stamp};

/// A bundled name, its component and its settings.
const FITS: [(&str, &str, &str); 9] = [
    ("learned", "learned", ""),
    ("probe", "probe", "depth=1"),
    ("probe2", "probe", "depth=2"),
    ("probe3", "probe", "depth=3"),
    ("probe4", "probe", "depth=4"),
    ("transition", "transition", "depth=1"),
    ("transition2", "transition", "depth=2"),
    ("transition3", "transition", "depth=3"),
    ("transition4", "transition", "depth=4"),
];

/// The folders whose files `entropy` is fitted on.
const TEXTS: [&str; 3] = ["docs", "engines/cache/src", "engines/cache/src/experts"];

pub fn run(root: &Path, trace: &Path) -> Result<()> {
    // The stamp vouches for the sources, so the components that are fitted must be theirs.
    stamp::check(root)?;
    let (host, trace) = (build_host(root)?, std::path::absolute(trace)?);
    for fit in FITS {
        fit_one(&host, root, fit, &["--trace".into(), trace.clone()])?;
    }
    let mut texts = vec![PathBuf::from("--text")];
    for folder in TEXTS {
        texts.extend(files::list(&root.join(folder))?.into_iter().filter(|path| path.is_file()));
    }
    fit_one(&host, root, ("entropy", "entropy", "order=3"), &texts)?;
    fitted_stamp::write(root)
}

/// `data` is the flag that gives the dataset, and its values.
fn fit_one(host: &Path, root: &Path, fit: (&str, &str, &str), data: &[PathBuf]) -> Result<()> {
    let (name, component, settings) = fit;
    let whole = root.join(FITTED).join("whole.partial");
    let component = format!("{}/{component}.wasm", stamp::DIST);
    let status = Command::new(host)
        .current_dir(root)
        .args(["fit", "--quiet", "--any-model", "--plugin", &format!("{component}:{settings}")])
        .args([Path::new("--out"), &whole])
        .args(data)
        .status()
        .with_context(|| format!("cannot run {}", host.display()))?;
    ensure!(status.success(), "could not fit `{name}`");
    let fitted = files::read(&whole)?;
    fs::remove_file(&whole).with_context(|| format!("cannot remove {}", whole.display()))?;

    let section = fitted.strip_prefix(&files::read(&root.join(component))?[..]);
    let section = section.context("`fit` changed the component")?;
    files::write(&root.join(FITTED).join(format!("{name}.bin")), section)?;
    println!("{FITTED}/{name}.bin: {} bytes", section.len());
    Ok(())
}

/// `cargo xtask` is a release build too, so the host lands beside this program.
fn build_host(root: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root).args(["build", "--release", "--bin", "titan-host"]);
    ensure!(cargo.status().context("cannot run cargo")?.success(), "could not build titan-host");
    Ok(env::current_exe()?.with_file_name("titan-host"))
}

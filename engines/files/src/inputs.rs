//! The files that this process reads, which none of its outputs may replace.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};

use crate::cannot_write;

/// Paths and not inodes, since a deleted file's inode may be given to an output.
static INPUTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Makes every later write to one of these files an error. Those that do not exist are left out.
pub fn protect(paths: impl IntoIterator<Item = impl AsRef<Path>>) {
    let files = paths.into_iter().filter_map(|path| path.as_ref().canonicalize().ok());
    let files: Vec<_> = files.filter(|path| path.is_file()).collect();
    inputs().extend(files);
}

/// Protects what `work` protects only until it returns, for a process that runs many commands.
pub fn protect_during<T>(work: impl FnOnce() -> T) -> T {
    let before = inputs().clone();
    let outcome = work();
    *inputs() = before;
    outcome
}

/// Refuses a path that leads to a protected file, by any kind of link.
pub fn check_not_input(path: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let Some(output) = identity(path) else { return Ok(()) };
    let is_input = inputs().iter().any(|input| identity(input) == Some(output));
    ensure!(!is_input, "{}: it is also an input", cannot_write(path));
    Ok(())
}

fn inputs() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

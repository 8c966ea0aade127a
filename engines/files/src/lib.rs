//! Outputs that appear whole or not at all, and inputs that are read within the memory.
//!
//! A file is written under a temporary name and then renamed, so a reader sees the old contents or
//! the new ones. A file that is replaced keeps its permissions, and a symbolic link is written
//! through. Every error starts with [`cannot_write`], so callers add no context of their own.

mod data;
mod inputs;
mod stamp;
mod utf16;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use data::{ReadLimit, TREE_BYTES_PER_BYTE, open_text, read_text};
pub use inputs::{check_not_input, protect, protect_during};
pub use stamp::Stamp;
use tempfile::NamedTempFile;

/// Dirty pages count against a memory limit until they reach the disk, so an output is flushed
/// each time that it grows by this much.
const SYNC_BYTES: usize = 4 << 20;
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// What a file is for, which decides who may read it and whether it survives a power cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A result. A new one gets any new file's permissions. It is on the disk before it appears.
    Output,
    /// An output that is quick to make again, such as a table, so nothing waits for the disk.
    Derived,
    /// An entry of one of TITAN's caches. Only its owner may read it, and nothing waits for the disk.
    Cache,
}

/// A file that appears at its path on [`commit`](Self::commit), and leaves nothing if dropped.
pub struct AtomicFile {
    temporary: NamedTempFile,
    /// As the user gave it, for messages.
    path: PathBuf,
    /// Where any links lead.
    target: PathBuf,
    kind: Kind,
    unsynced_bytes: usize,
}

impl AtomicFile {
    pub fn create(path: &Path, kind: Kind) -> Result<Self> {
        Self::create_in(&folder_of(path)?, path, kind)
    }

    /// Keeps the temporary file in `staging`, which must be on the same file system as `path`.
    pub fn create_in(staging: &Path, path: &Path, kind: Kind) -> Result<Self> {
        // The umask narrows this, as it does for any new file.
        let mode = if kind == Kind::Cache { 0o600 } else { 0o666 };
        let open = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
        let temporary = tempfile::Builder::new().make_in(staging, open);
        let temporary = temporary.with_context(|| cannot_write(path))?;
        if let (Kind::Output | Kind::Derived, Ok(old)) = (kind, path.metadata()) {
            // Only root may give a file away, and some file systems have no modes.
            let file = temporary.as_file();
            let _ = fchown(file, Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(file, None, Some(old.gid())));
            let _ = file.set_permissions(old.permissions());
        }
        let target = follow_links(path).with_context(|| cannot_write(path))?;
        Ok(Self { temporary, path: path.to_owned(), target, kind, unsynced_bytes: 0 })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut file = self.temporary.as_file();
        file.write_all(bytes).with_context(|| cannot_write(&self.path))?;
        self.unsynced_bytes += bytes.len();
        if self.kind == Kind::Output && self.unsynced_bytes >= SYNC_BYTES {
            self.unsynced_bytes = 0;
            file.sync_data().with_context(|| cannot_write(&self.path))?;
        }
        Ok(())
    }

    /// The temporary file, for a writer that copies into it and flushes it by itself.
    pub fn as_file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Puts the file at its path, in place of whatever was there.
    pub fn commit(self) -> Result<()> {
        let Self { temporary, path, target, kind, .. } = self;
        check_not_input(&path)?;
        if kind == Kind::Output {
            temporary.as_file().sync_all().with_context(|| cannot_write(&path))?;
        }
        let renamed = temporary.persist(target).map_err(|failure| failure.error);
        renamed.map(drop).with_context(|| cannot_write(&path))
    }
}

/// Writes a whole [`Kind::Output`].
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    write_as(path, Kind::Output, contents)
}

/// Writes a whole [`Kind::Cache`], and creates its folder if there is none.
pub fn write_cache(path: &Path, contents: &[u8]) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).with_context(|| cannot_write(path))?;
    write_as(path, Kind::Cache, contents)
}

pub fn write_as(path: &Path, kind: Kind, contents: &[u8]) -> Result<()> {
    let mut file = AtomicFile::create(path, kind)?;
    file.append(contents)?;
    file.commit()
}

/// Refuses, before the work, an output that could not be written or would replace an input.
pub fn check(path: &Path) -> Result<()> {
    folder_of(path).map(drop)
}

/// A file without a name for the parts of an output, on the disk that will hold that output.
pub fn scratch_beside(path: &Path) -> Result<File> {
    tempfile::tempfile_in(folder_of(path)?).with_context(|| cannot_write(path))
}

/// The start of every message about a file that could not be written.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The folder that `path` leads into, once it is known that a file can be put there.
fn folder_of(path: &Path) -> Result<PathBuf> {
    check_not_input(path)?;
    let find = || {
        // Renaming would replace a device or a pipe, not write to it.
        ensure!(path.metadata().map_or(true, |old| old.is_file()), "it is not a regular file");
        let path = follow_links(path)?;
        let folder = path.parent().filter(|folder| folder.is_dir());
        folder.map(Path::to_owned).context("its folder does not exist")
    };
    find().with_context(|| cannot_write(path))
}

/// The absolute path of the file that `path` names, which need not exist yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    bail!("its symbolic links lead in a circle")
}

#[cfg(test)]
mod tests;

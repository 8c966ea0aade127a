//! Locks, durability and page-cache care for the files that we write.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
pub use titan_files::cannot_write;

use crate::progress::{Progress, track};

const LOCK_POLL: Duration = Duration::from_millis(50);

/// An exclusive lock between processes. The system releases it if its holder is killed.
pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// Polls rather than blocks, so that `progress` can cancel the wait.
    pub fn acquire(path: &Path, progress: &mut dyn Progress) -> Result<Self> {
        let attempt =
            || Self::try_acquire(path).with_context(|| format!("cannot lock {}", path.display()));
        if let Some(lock) = attempt()? {
            return Ok(lock);
        }
        track(progress, "Waiting for another process", 0, |progress| {
            loop {
                thread::sleep(LOCK_POLL);
                progress.advance(0)?;
                if let Some(lock) = attempt()? {
                    return Ok(lock);
                }
            }
        })
    }

    pub fn try_acquire(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The last holder may have removed the file after we opened it.
        let inode = file.metadata()?.ino();
        let is_current = fs::metadata(path).is_ok_and(|current| current.ino() == inode);
        Ok(is_current.then(|| Self { path: path.to_owned(), _file: file }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub fn create_dir(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))
}

/// Makes a file's contents, or a folder's entries, survive a power cut.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).with_context(|| cannot_write(path))
}

/// Writes a file's dirty pages out and drops them, since they count against a cgroup's memory
/// limit and cannot be reclaimed in time.
pub fn flush(file: &File) -> io::Result<()> {
    file.sync_data()?;
    drop_cached_pages(file);
    Ok(())
}

#[cfg(target_os = "linux")]
pub fn drop_cached_pages(file: &File) {
    // Only advice: nothing depends on its being taken.
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
pub fn drop_cached_pages(_file: &File) {}

/// Sizes a new file. Where the file system can reserve the space, a full disk shows at once and
/// the file is not fragmented.
pub fn reserve(file: &File, len: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::Errno;

    match fallocate(file, FallocateFlags::empty(), 0, len) {
        Err(full @ (Errno::NOSPC | Errno::DQUOT)) => Err(full.into()),
        _ => file.set_len(len),
    }
}

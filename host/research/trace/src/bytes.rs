//! A trace's bytes, embedded or mapped.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::Path;

use anyhow::{Result, ensure};
use memmap2::Mmap;

pub enum Bytes {
    Embedded(&'static [u8]),
    Mapped(Mmap),
}

impl Bytes {
    pub fn map(path: &Path) -> Result<Self> {
        // Asked before opening, which would block on a pipe.
        ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
        let file = File::open(path)?;
        // SAFETY: the map is only read, and traces are replaced by renaming, never in place. As
        // with any mapped file, we rely on other programs not to change it while it is open.
        Ok(Self::Mapped(unsafe { Mmap::map(&file) }?))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Embedded(bytes) => bytes,
            Self::Mapped(map) => map,
        }
    }
}

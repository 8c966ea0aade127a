//! The uncompressed ZIP that `torch.save` writes.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use zip::{CompressionMethod, ZipArchive};

use crate::ByteRange;

pub const ZIP_MAGIC: [u8; 4] = *b"PK\x03\x04";
const PICKLE: &str = "data.pkl";
const MAX_PICKLE_BYTES: u64 = 16 << 20;

pub struct Archive {
    zip: ZipArchive<BufReader<File>>,
    /// What every entry's name starts with: the name that the file was saved under, and a slash.
    folder: String,
    pub file_len: u64,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a file");
        let (file, mut start) = (File::open(path)?, Vec::new());
        (&file).take(8).read_to_end(&mut start)?;
        match &start[..] {
            b"version " => bail!("it is a Git LFS pointer; run `git lfs pull`"),
            [0x80, ..] => bail!("it is a bare pickle, as before torch 1.6; save it again"),
            _ => ensure!(start.starts_with(&ZIP_MAGIC), "it is not a file from torch.save"),
        }
        let zip = ZipArchive::new(BufReader::new(file)).context("it is truncated or damaged")?;

        let folders = zip.file_names_raw().filter_map(|name| {
            let folder = str::from_utf8(name).ok()?.strip_suffix(PICKLE)?;
            (folder.is_empty() || folder.ends_with('/')).then_some(folder)
        });
        let folder = folders.min_by_key(|folder| folder.len()).map(str::to_owned);
        let folder = folder.context("it is a ZIP without data.pkl, so not from torch.save")?;
        let mut archive = Self { zip, folder, file_len: metadata.len() };
        // Files older than this entry are all taken to be little-endian, by torch too.
        if archive.index("byteorder").is_some() {
            ensure!(archive.read("byteorder", 16)? == b"little", "it is not little-endian");
        }
        Ok(archive)
    }

    pub fn pickle(&mut self) -> Result<Vec<u8>> {
        self.read(PICKLE, MAX_PICKLE_BYTES)
    }

    /// Where an entry's bytes lie in the file.
    pub fn locate(&mut self, name: &str) -> Result<ByteRange> {
        let index = self.index(name).with_context(|| format!("it has no entry {name:?}"))?;
        let entry = self.zip.by_index_raw(index).with_context(|| damaged(name))?;
        ensure!(
            entry.compression() == CompressionMethod::Stored && !entry.encrypted(),
            "its entry {name:?} is compressed or encrypted, which torch.save never does"
        );
        let (offset, len) = (entry.data_start().with_context(|| damaged(name))?, entry.size());
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.file_len);
        ensure!(fits && len == entry.compressed_size(), damaged(name));
        Ok(ByteRange { file: 0, offset, len })
    }

    /// The checksum is not checked, since torch may leave it out.
    fn read(&mut self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let len = self.locate(name)?.len;
        ensure!(len <= limit, "its entry {name:?} is larger than {limit} bytes");
        let index = self.index(name).expect("it was located");
        let mut bytes = vec![0; len as usize];
        self.zip.by_index_raw(index)?.read_exact(&mut bytes).with_context(|| damaged(name))?;
        Ok(bytes)
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.zip.index_for_name_raw(format!("{}{name}", self.folder).as_bytes())
    }
}

fn damaged(name: &str) -> String {
    format!("its entry {name:?} is damaged")
}

//! A safetensors file of one f32 tensor, written as its rows are computed.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use titan_files::{AtomicFile, Kind};

const _: () = assert!(cfg!(target_endian = "little"), "rows are written as they lie in memory");

/// Appears at its path only once it is finished.
pub struct LogitsFile(AtomicFile);

impl LogitsFile {
    pub fn create(path: &Path, positions: usize, vocabulary: usize) -> Result<Self> {
        let header = json!({
            "__metadata__": {"format": "pt", "titan_logits": "1"},
            "logits": {
                "dtype": "F32",
                "shape": [positions, vocabulary],
                "data_offsets": [0, positions * vocabulary * size_of::<f32>()],
            },
        });
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');

        let mut file = AtomicFile::create(path, Kind::Output)?;
        file.append(&(header.len() as u64).to_le_bytes())?;
        file.append(&header)?;
        Ok(Self(file))
    }

    pub fn append(&mut self, rows: &[f32]) -> Result<()> {
        self.0.append(bytemuck::cast_slice(rows))
    }

    pub fn finish(self) -> Result<()> {
        self.0.commit()
    }
}

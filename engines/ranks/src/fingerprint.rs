//! A digest of every weight, whatever files they lie in.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use titan_checkpoint::{ByteRange, Progress, WeightReader, track};
use titan_models::Model;

const VERSION: u32 = 2;
const BLOCK: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    weights: String,
}

/// Reads the whole model, unless `kept` has a digest from when its files were just as they are.
pub fn fingerprint(model: &Model, kept: &Path, progress: &mut dyn Progress) -> Result<String> {
    let mut state = Sha256::new();
    for path in model.manifest.files() {
        let it = fs::metadata(&path).with_context(|| format!("cannot open {}", path.display()))?;
        // Unlike the time of modification, this one cannot be set back.
        state.update(format!("{:?}", (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec())));
    }
    // The configuration decides which parts of the files are weights.
    model.manifest.tensors().for_each(|matrix| state.update(format!("{matrix:?}")));
    let path = kept.join(format!("{:.32x}.json", state.finalize()));
    if let Some(stored) = read(&path).filter(|stored| stored.version == VERSION) {
        return Ok(stored.weights);
    }

    let bytes = model.manifest.tensors().map(|matrix| matrix.bytes()).sum();
    let weights =
        track(progress, "Hashing the weights", bytes, |progress| digest(model, progress))?;
    let stored = Stored { version: VERSION, weights };
    // If it cannot be kept, the next start only takes as long as this one.
    let _ = titan_files::write_cache(&path, &serde_json::to_vec(&stored)?);
    Ok(stored.weights)
}

fn digest(model: &Model, progress: &mut dyn Progress) -> Result<String> {
    let reader = WeightReader::open(model.sources(), false)?;
    let (mut digest, mut buffer) = (Sha256::new(), vec![0; BLOCK]);
    for matrix in model.manifest.tensors() {
        digest.update(format!("{:?}", (matrix.rows, matrix.cols, matrix.encoding)));
        for ByteRange { file, offset, len } in matrix.ranges() {
            for start in (0..len).step_by(BLOCK) {
                let block = &mut buffer[..(len - start).min(BLOCK as u64) as usize];
                reader.read(
                    ByteRange { file, offset: offset + start, len: block.len() as u64 },
                    block,
                )?;
                digest.update(&*block);
                progress.advance(block.len() as u64)?;
            }
        }
    }
    Ok(format!("{:.16x}", digest.finalize()))
}

fn read(path: &Path) -> Option<Stored> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

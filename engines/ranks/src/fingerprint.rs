//! A digest of every weight, whatever files they lie in.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use titan_checkpoint::{ByteRange, MoeModel, Progress};

const VERSION: u32 = 1;
const BLOCK: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    weights: String,
}

/// Reads the whole model, unless `kept` has a digest from when its files were just as they are.
pub fn fingerprint(model: &MoeModel, kept: &Path, progress: &mut dyn Progress) -> Result<String> {
    let (mut files, mut state) = (Vec::new(), Sha256::new());
    for path in &model.files {
        let open = || File::open(path).and_then(|file| Ok((file.metadata()?, file)));
        let (it, file) = open().with_context(|| format!("cannot open {}", path.display()))?;
        // Unlike the time of modification, this one cannot be set back.
        state.update(format!("{:?}", (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec())));
        files.push(file);
    }
    // The configuration decides which parts of the files are weights.
    model.matrices().for_each(|matrix| state.update(format!("{matrix:?}")));
    let path = kept.join(format!("{:.32x}.json", state.finalize()));
    if let Some(stored) = read(&path).filter(|stored| stored.version == VERSION) {
        return Ok(stored.weights);
    }

    let bytes = model.matrices().flat_map(|matrix| matrix.ranges()).map(|range| range.len).sum();
    progress.start("Hashing the weights", bytes);
    let outcome = digest(model, &files, progress);
    progress.finish();
    let stored = Stored { version: VERSION, weights: outcome? };
    // If it cannot be kept, the next start only takes as long as this one.
    let _ = titan_files::write_cache(&path, &serde_json::to_vec(&stored)?);
    Ok(stored.weights)
}

fn digest(model: &MoeModel, files: &[File], progress: &mut dyn Progress) -> Result<String> {
    let (mut digest, mut buffer) = (Sha256::new(), vec![0; BLOCK]);
    for matrix in model.matrices() {
        digest.update(format!("{:?}", (matrix.rows, matrix.cols, matrix.encoding)));
        for ByteRange { file, offset, len } in matrix.ranges() {
            for start in (0..len).step_by(BLOCK) {
                let block = &mut buffer[..(len - start).min(BLOCK as u64) as usize];
                (files[file].read_exact_at(block, offset + start))
                    .with_context(|| format!("cannot read {}", model.files[file].display()))?;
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

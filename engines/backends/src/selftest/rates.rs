//! How fast the disk and the memory deliver weights.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use titan_checkpoint::{ByteRange, Encoding, Expert, Float, Matrix, Source};
use titan_offload::{DiskSpeed, Pages, ReaderOptions};

const EXPERT_BYTES: usize = 1 << 20;
const LAYERS: usize = 2;
const EXPERTS_PER_LAYER: usize = 32;
const CACHE_LINE: usize = 64;
/// More than a processor's caches hold.
const MEMORY_BYTES: usize = 256 << 20;

/// Reads experts of 1 MiB from a file in `scratch` through the engine's reader, for twice `duration`.
pub fn disk_speed(scratch: &Path, duration: Duration) -> Result<DiskSpeed> {
    let cannot_write = || format!("cannot write in {}", scratch.display());
    std::fs::create_dir_all(scratch).with_context(cannot_write)?;
    let folder = tempfile::tempdir_in(scratch).with_context(cannot_write)?;
    let path = folder.path().join("experts");
    write_noise(&path, LAYERS * EXPERTS_PER_LAYER).with_context(cannot_write)?;
    let expert = |index: usize| {
        let data =
            ByteRange { file: 0, offset: (index * EXPERT_BYTES) as u64, len: EXPERT_BYTES as u64 };
        let all = Matrix::new(&[EXPERT_BYTES / 4], Encoding::Float(Float::F32), data).into();
        Expert { gate: all, up: None, down: all }
    };
    let experts: Vec<_> = (0..LAYERS * EXPERTS_PER_LAYER).map(expert).collect();
    let layers: Vec<_> = experts.chunks(EXPERTS_PER_LAYER).map(<[_]>::to_vec).collect();
    DiskSpeed::measure(&layers, &[Source::File(path)], ReaderOptions::default(), duration)
}

/// Bytes that a file system can neither compress nor share.
fn write_noise(path: &Path, experts: usize) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    // An uncached read on macOS still takes the pages that writing left in the cache.
    #[cfg(target_os = "macos")]
    rustix::fs::fcntl_nocache(&file, true)?;
    let (mut bytes, mut state) = (vec![0; EXPERT_BYTES], 1_u64);
    for _ in 0..experts {
        for word in bytes.as_chunks_mut().0 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            *word = ((state >> 32) as u32).to_le_bytes();
        }
        file.write_all(&bytes)?;
    }
    file.sync_all()
}

/// The bytes per second that these threads read together, at the best of a few passes.
///
/// No kernel should beat it. So it reads one byte of each cache line, which moves the whole line,
/// and tries several numbers of streams, since processors differ in which they read fastest.
pub fn memory_rate(threads: usize) -> Result<f64> {
    let mut memory = Pages::new(MEMORY_BYTES)?;
    memory.fill(1);
    let pass = |sum: &fn(&[u8]) -> u64| {
        let started = Instant::now();
        thread::scope(|scope| {
            for part in memory.chunks(MEMORY_BYTES.div_ceil(threads)) {
                scope.spawn(move || black_box(sum(black_box(part))));
            }
        });
        MEMORY_BYTES as f64 / started.elapsed().as_secs_f64()
    };
    let ways = [sum_lines::<1>, sum_lines::<4>, sum_lines::<8>, sum_lines::<16>];
    Ok(ways.iter().cycle().take(3 * ways.len()).map(pass).fold(0.0, f64::max))
}

fn sum_lines<const STREAMS: usize>(memory: &[u8]) -> u64 {
    let lines: &[[u8; CACHE_LINE]] = memory.as_chunks().0;
    // An odd distance keeps the streams in different sets of the caches.
    let len = (lines.len() / STREAMS).saturating_sub(1) | 1;
    let streams: [_; STREAMS] = std::array::from_fn(|index| &lines[index * len..][..len]);
    (0..len).map(|at| streams.iter().map(|stream| u64::from(stream[at][0])).sum::<u64>()).sum()
}

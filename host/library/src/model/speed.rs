//! A range for a model's decoding speed, from the rates of this machine's memory and disk.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use titan_backends::selftest;
use titan_checkpoint::{Matrix, track};
use titan_models::Model;
use titan_offload::{DiskSpeed, ReaderOptions};
use titan_ops::Usage;

use crate::progress::Reporter;
use crate::system::memory;

/// How long each of the two passes over the disk lasts.
const DISK_TIME: Duration = Duration::from_secs(1);
/// What measuring the memory takes of it.
const MEASURING_BYTES: u64 = 256 << 20;
/// The kernels have reached 60 to 90% of the memory's rate. This leaves room for a slower processor.
const LEAST_MEMORY_SHARE: f64 = 0.4;
/// A rate moves by about this factor from one measurement to the next.
const NOISE: f64 = 1.25;

/// Which disk to measure.
pub enum Weights<'a> {
    /// The one that the model's files are on.
    OnDisk,
    /// The one with this folder, to which they are yet to be written.
    BoundFor(&'a Path),
}

/// An estimate, and the rates behind it in bytes per second.
pub struct Speed {
    /// The least and the most tokens per second, early in a sequence.
    pub tokens_per_second: [f64; 2],
    /// How fast the threads read memory together.
    pub memory_rate: f64,
    /// The lower and the higher of the disk's rates with one reader and with several. It is none if
    /// every weight stays in memory.
    pub disk_rates: Option<[f64; 2]>,
}

/// What one decoded token goes through, in bytes.
struct TokenBytes {
    dense: f64,
    experts: f64,
}

impl Speed {
    pub(super) fn estimate(
        model: &Model,
        slots: usize,
        weights: Weights,
        threads: usize,
        progress: &mut Reporter,
    ) -> Result<Self> {
        let experts: usize = model.experts().iter().map(Vec::len).sum();
        let absent = if experts == 0 { 0.0 } else { 1.0 - slots as f64 / experts as f64 };
        track(progress, "Measuring this machine", 0, |progress| {
            memory::check_room(MEASURING_BYTES).context("cannot measure the memory's rate")?;
            let memory_rate = selftest::memory_rate(threads)?;
            progress.advance(0)?;
            let disk_rates = (absent > 0.0).then(|| disk_rates(model, weights)).transpose()?;
            let bytes = TokenBytes::of(model);
            let tokens_per_second =
                bytes.speeds(absent, memory_rate, disk_rates.unwrap_or([f64::INFINITY; 2]));
            Ok(Self { tokens_per_second, memory_rate, disk_rates })
        })
    }
}

fn disk_rates(model: &Model, weights: Weights) -> Result<[f64; 2]> {
    let disk = match weights {
        Weights::OnDisk => DiskSpeed::measure(
            model.experts(),
            model.sources(),
            ReaderOptions::default(),
            DISK_TIME,
        ),
        Weights::BoundFor(folder) => selftest::disk_speed(folder, DISK_TIME),
    }?;
    let times = [disk.alone.max(disk.shared), disk.alone.min(disk.shared)];
    Ok(times.map(|time| disk.expert_bytes as f64 / time.as_secs_f64()))
}

impl TokenBytes {
    fn of(model: &Model) -> Self {
        let manifest = &model.manifest;
        let whole = manifest.matrices.iter().filter(|matrix| matrix.usage != Usage::Table);
        let dense: u64 = whole.flat_map(|matrix| &matrix.parts).map(Matrix::bytes).sum();
        let layers = manifest.expert_layers.iter().zip(&manifest.experts);
        let picked = layers.map(|(layer, experts)| {
            layer.rule.top_k as u64 * experts[0].matrices().map(Matrix::bytes).sum::<u64>()
        });
        Self { dense: dense as f64, experts: picked.sum::<u64>() as f64 }
    }

    /// `absent` is the share of the experts that have no slot.
    ///
    /// At worst, experts are picked at random, so that share of the picks miss, and no read is
    /// hidden. At best, every read is hidden, and the misses fall with the cube of that share, which
    /// is a little better than the default policy does on Granite.
    fn speeds(&self, absent: f64, memory_rate: f64, [slow_disk, fast_disk]: [f64; 2]) -> [f64; 2] {
        let resident = (self.dense + self.experts) / memory_rate;
        let longest = resident / LEAST_MEMORY_SHARE + self.experts * absent / slow_disk * NOISE;
        let shortest = resident.max(self.experts * absent.powi(3) / fast_disk) / NOISE;
        [1.0 / longest, 1.0 / shortest]
    }
}

/// The speeds and rates were measured on 2 cores of an AMD Zen 5, and the sizes are Granite's at `q4`.
#[test]
fn the_range_holds_the_speeds_that_were_measured_on_granite() {
    let granite = TokenBytes { dense: 97e6, experts: 170e6 };
    for (slots_per_layer, disk, measured) in [
        (32.0, 5.9e9, 112.0),
        (24.0, 5.9e9, 96.0),
        (16.0, 5.9e9, 81.0),
        (12.0, 5.9e9, 72.0),
        (24.0, 0.9e9, 90.0),
        (16.0, 0.9e9, 28.1),
        (12.0, 0.9e9, 17.5),
    ] {
        let [least, most] = granite.speeds(1.0 - slots_per_layer / 32.0, 38e9, [disk; 2]);
        assert!(least < measured && measured < most, "{least} {measured} {most}");
        assert!(most < 3.0 * measured && least > measured / 7.0, "{least} {measured} {most}");
    }
}

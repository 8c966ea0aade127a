//! Where the simulation's times come from: flags, an earlier measurement, or round figures.

use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use titan::internal::system::{self, Cache};
use titan_offload::ReaderOptions;
use titan_sim::Timing;
use titan_trace::Trace;

use super::measure::measure;
use crate::cli::{MAX_THREADS, Quantisation, up_to};
use crate::terminal;

const VERSION: u32 = 2;

#[derive(Args)]
#[command(next_help_heading = "Time")]
pub struct TimingFlags {
    /// Time the trace's model and this machine's disk first, and keep the figures for later runs
    #[arg(long)]
    measure: bool,
    /// The model to measure [default: the one that the trace names]
    #[arg(long, value_name = "ID|PATH", requires = "measure")]
    model: Option<String>,
    /// The quantisation to measure: q4, q8 or none [default: q4]
    #[arg(long, ignore_case = true, hide_possible_values = true, requires = "measure")]
    quant: Option<Quantisation>,
    /// One read of an expert
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    read_ms: Option<f64>,
    /// The part of a read that cannot overlap another [default: all of --read-ms, if that is given]
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    transfer_ms: Option<f64>,
    /// The computing that each read displaces
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    read_cpu_ms: Option<f64>,
    /// One layer whose experts are in memory
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    layer_ms: Option<f64>,
    /// A token's logits
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    head_ms: Option<f64>,
    /// The nanoseconds that a unit of a plugin's fuel takes; 0 makes plugins free [default: 0.3, or
    /// beside measured times each plugin's own]
    #[arg(long, value_name = "NS", value_parser = nanoseconds)]
    fuel_ns: Option<f64>,
    /// Whether to leave any kept measurement aside, so that every machine gives the same figures.
    #[arg(skip)]
    pub is_assumed: bool,
    /// Threads that read experts
    #[arg(long, visible_alias = "prefetch-workers", value_name = "N", value_parser = up_to(MAX_THREADS))]
    #[arg(default_value_t = ReaderOptions::default().threads)]
    loaders: usize,
}

#[derive(Serialize)]
pub struct TimingWithSource {
    /// `measured` or `assumed`, with `+given` if flags replaced any of it.
    source: String,
    #[serde(flatten)]
    pub timing: Timing,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fuel_ns: Option<f64>,
    #[serde(skip)]
    pub is_measured: bool,
    /// Whether it was measured in this run.
    #[serde(skip)]
    pub is_fresh: bool,
}

pub fn resolve(flags: &TimingFlags, trace: &Trace) -> Result<TimingWithSource> {
    let model = flags.model.as_deref().unwrap_or(trace.model());
    let store = Store::of(((trace.model(), trace.shape(), trace.expert_bytes()), flags.loaders));
    let measured = match flags.measure {
        true => Some(store?.write(measure(trace, model, flags.quant, flags.loaders)?)?),
        false if flags.is_assumed => None,
        false => store.ok().and_then(|store| store.read()).filter(Timing::is_valid),
    };
    let mut source = if measured.is_some() { "measured" } else { "assumed" }.to_owned();
    let mut timing =
        Timing { loaders: flags.loaders, ..measured.unwrap_or_else(|| assumed(trace)) };
    for (figure, given) in [
        (&mut timing.read_ms, flags.read_ms),
        (&mut timing.transfer_ms, flags.transfer_ms.or(flags.read_ms)),
        (&mut timing.read_cpu_ms, flags.read_cpu_ms),
        (&mut timing.layer_ms, flags.layer_ms),
        (&mut timing.head_ms, flags.head_ms),
    ] {
        if let Some(given) = given {
            *figure = given;
            source.truncate(source.find('+').unwrap_or(source.len()));
            source.push_str("+given");
        }
    }
    // The transfer is a part of the read.
    timing.read_ms = timing.read_ms.max(timing.transfer_ms);
    if source == "assumed" && !flags.is_assumed {
        terminal::note("times are assumed; --measure takes them from this machine");
    }
    let (is_measured, is_fresh) = (measured.is_some(), flags.measure);
    Ok(TimingWithSource { source, timing, fuel_ns: flags.fuel_ns, is_measured, is_fresh })
}

/// Assumes 30 GB/s of memory and 2 GB/s of disk, and that experts take three quarters of a layer.
fn assumed(trace: &Trace) -> Timing {
    const EXPERT_SHARE: f64 = 0.75;
    let (megabytes, top_k) = (trace.expert_bytes() as f64 / 1e6, f64::from(trace.shape().top_k));
    Timing {
        layer_ms: top_k * megabytes / 30.0 / EXPERT_SHARE,
        expert_share: EXPERT_SHARE,
        head_ms: 0.0,
        predict_ms: 0.0,
        read_ms: 0.1 + megabytes / 2.0,
        transfer_ms: megabytes / 2.0,
        read_cpu_ms: 0.0,
        loaders: 1,
    }
}

/// The file that keeps one measurement of this machine.
pub struct Store(PathBuf);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    timing: T,
}

impl Store {
    /// Machines may share a home folder, so the name covers the machine too.
    pub fn of((subject, settings): (impl Debug, impl Debug)) -> Result<Self> {
        let identity = format!("{:?}", (system::host_name(), system::chip(), subject, settings));
        Ok(Self(Cache::Timings.folder()?.join(format!("{:.16x}.json", Sha256::digest(identity)))))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let stored: Stored<T> = serde_json::from_slice(&fs::read(&self.0).ok()?).ok()?;
        (stored.version == VERSION).then_some(stored.timing)
    }

    pub fn write<T: Serialize>(&self, timing: T) -> Result<T> {
        let stored = Stored { version: VERSION, timing };
        titan_files::write_cache(&self.0, &serde_json::to_vec(&stored)?)?;
        Ok(stored.timing)
    }
}

fn nanoseconds(text: &str) -> Result<f64, &'static str> {
    milliseconds(text).map_err(|_| "expected nanoseconds, from 0 to 1000000")
}

pub fn milliseconds(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..=1e6).contains(number));
    number.ok_or("expected milliseconds, from 0 to 1000000")
}

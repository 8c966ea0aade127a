//! What a row says of its batches. A rate is one sum divided by another, so that a long batch
//! weighs more than a short one.

use crate::record::Record;
use crate::sections::tables::{Measure, measure};
use crate::sections::uncertainty::Spread;
use crate::sweep::Group;
use crate::table::Interval;
use crate::table::Unit::{self, Decimals, Percent};

const SAMPLES: &str = "num_samples";
const PREFILL_TIME: &str = "prefill_time_sec";
const DECODE_TIME: &str = "decode_time_sec";
const TOTAL_TIME: &str = "total_time_sec";
const PROMPT_BYTES: &str = "prompt_stats.raw_bytes.sum";
const PROMPT_UNITS: &str = "prompt_stats.model_input_units.sum";
const NEW_BYTES: &str = "generated_stats.bytes.sum";
const NEW_UNITS: &str = "generated_stats.units.sum";
const PEAK: &str = "peak_allocated_mb";
const WEIGHT_BYTES: &str = "decode_weight_bytes";
const BANDWIDTH: &str = "bandwidth_gb_per_sec";
const RAW_BYTES: &str = "compression_summary.raw_prompt_bytes";
const INPUT_UNITS: &str = "compression_summary.model_input_units";
const STAGE0: &str = "compression_summary.stage0_units";
const STAGE1: &str = "compression_summary.stage1_units";
const DECODE_STAGE0: &str = "compression_summary.decode_stage0_units";

/// Every field that is read here.
pub const FIELDS: [&str; 16] = [
    SAMPLES,
    PREFILL_TIME,
    DECODE_TIME,
    TOTAL_TIME,
    PROMPT_BYTES,
    PROMPT_UNITS,
    NEW_BYTES,
    NEW_UNITS,
    PEAK,
    WEIGHT_BYTES,
    BANDWIDTH,
    RAW_BYTES,
    INPUT_UNITS,
    STAGE0,
    STAGE1,
    DECODE_STAGE0,
];

#[derive(Clone, Copy)]
pub struct Quantity {
    /// Its heading in CSV.
    pub key: &'static str,
    pub heading: &'static str,
    pub unit: Unit,
    pub formula: Formula,
}

#[derive(Clone, Copy)]
pub enum Formula {
    Sum(&'static str),
    Max(&'static str),
    Ratio(&'static str, &'static str),
    /// The mean of a time in seconds, in milliseconds.
    MeanMs(&'static str),
    /// Total bytes per second, divided by those of the same settings at batch 1.
    Speedup,
    /// The time that reading the weights must take, divided by the time that decoding took.
    BandwidthShare,
}

use Formula::{BandwidthShare, Max, MeanMs, Ratio, Speedup, Sum};

const fn of(key: &'static str, heading: &'static str, places: usize, formula: Formula) -> Quantity {
    Quantity { key, heading, unit: Decimals(places), formula }
}

pub const SAMPLE_COUNT: Quantity = of("num_samples", "Samples", 0, Sum(SAMPLES));
pub const DECODE_SPEED: Quantity =
    of("decode_bytes_per_sec", "Decode bytes/s", 1, Ratio(NEW_BYTES, DECODE_TIME));
pub const DECODE_CHANGE: Measure =
    measure(DECODE_SPEED.key, DECODE_SPEED.heading, DECODE_SPEED.unit)
        .with(Spread::RunSums(NEW_BYTES, DECODE_TIME));
const PROMPT_SIZE: Quantity = of("prompt_bytes", "Prompt bytes", 1, Ratio(PROMPT_BYTES, SAMPLES));
const PREFILL_MS: Quantity = of("prefill_ms", "Prefill ms/chunk", 1, MeanMs(PREFILL_TIME));
const DECODE_MS: Quantity = of("decode_ms", "Decode ms/chunk", 1, MeanMs(DECODE_TIME));
const PEAK_MEMORY: Quantity = of("peak_allocated_mb", "Peak VRAM MB", 1, Max(PEAK));
const TOTAL_SPEED: Formula = Ratio(NEW_BYTES, TOTAL_TIME);

pub const SPEED: &[Quantity] = &[
    PROMPT_SIZE,
    PREFILL_MS,
    of("prefill_bytes_per_sec", "Prefill bytes/s", 1, Ratio(PROMPT_BYTES, PREFILL_TIME)),
    of("prefill_units_per_sec", "Prefill units/s", 1, Ratio(PROMPT_UNITS, PREFILL_TIME)),
    DECODE_MS,
    DECODE_SPEED,
    of("decode_units_per_sec", "Decode units/s", 1, Ratio(NEW_UNITS, DECODE_TIME)),
    of("total_bytes_per_sec", "Total bytes/s", 1, TOTAL_SPEED),
    of("speedup", "Speedup vs B=1", 2, Speedup),
    PEAK_MEMORY,
    Quantity { unit: Percent, ..of("bandwidth_share", "Bandwidth reached", 0, BandwidthShare) },
];

pub const WARMUP: &[Quantity] = &[
    PROMPT_SIZE,
    PREFILL_MS,
    DECODE_MS,
    of("total_ms", "Total ms/chunk", 1, MeanMs(TOTAL_TIME)),
    PEAK_MEMORY,
];

pub const COMPRESSION: &[Quantity] = &[
    of("raw_prompt_bytes", "Raw prompt bytes", 0, Sum(RAW_BYTES)),
    of("model_input_units", "Model input units", 0, Sum(INPUT_UNITS)),
    of("stage0_units", "Stage0 / patches", 0, Sum(STAGE0)),
    of("stage1_units", "Stage1", 0, Sum(STAGE1)),
    of("bytes_per_stage0_unit", "Bytes per stage0", 2, Ratio(RAW_BYTES, STAGE0)),
    of("stage0_per_stage1_unit", "Stage0 per stage1", 2, Ratio(STAGE0, STAGE1)),
    of("new_bytes_per_stage0_unit", "New bytes per stage0", 2, Ratio(NEW_BYTES, DECODE_STAGE0)),
];

impl Formula {
    /// Over batches and rounds, for a speed in bytes.
    pub fn interval(self, group: &Group) -> Option<Interval> {
        let Ratio(
            above @ (PROMPT_BYTES | NEW_BYTES),
            below @ (PREFILL_TIME | DECODE_TIME | TOTAL_TIME),
        ) = self
        else {
            return None;
        };
        Spread::RunSums(above, below).interval(group, "", self.of(group, None)?)
    }

    /// The formula's value, from the records that have its fields. `baseline` is the group with
    /// the same settings at batch 1.
    pub fn of(self, group: &Group, baseline: Option<&Group>) -> Option<f64> {
        let values = |field| group.records.iter().filter_map(move |record| record.number(field));
        let value = match self {
            Sum(field) => values(field).reduce(|sum, value| sum + value)?,
            Max(field) => values(field).reduce(f64::max)?,
            Ratio(above, below) => ratio(group, |r| r.number(above).zip(r.number(below))),
            MeanMs(field) => ratio(group, |record| Some((record.number(field)? * 1e3, 1.0))),
            Speedup => TOTAL_SPEED.of(group, None)? / TOTAL_SPEED.of(baseline?, None)?,
            BandwidthShare => ratio(group, |record| {
                let least = record.number(WEIGHT_BYTES)? / (record.number(BANDWIDTH)? * 1e9);
                Some((least, record.number(DECODE_TIME)?))
            }),
        };
        // Not a number if there was nothing to divide by, and too large to draw if next to nothing.
        (value.abs() < 1e30).then_some(value)
    }
}

fn ratio(group: &Group, terms: impl Fn(&Record) -> Option<(f64, f64)>) -> f64 {
    let terms = group.records.iter().filter_map(|record| terms(record));
    let (above, below) = terms.fold((0.0, 0.0), |sums, term| (sums.0 + term.0, sums.1 + term.1));
    above / below
}

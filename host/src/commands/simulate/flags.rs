//! The flags of `simulate`.

use std::path::PathBuf;

use clap::Args;
use titan_trace::Split;

use super::{network, timing};
use crate::cli::{BaselineFlag, PluginLimits, Pool, up_to};
use crate::traces::TraceFlags;

#[derive(Args)]
pub struct Flags {
    /// A .wasm file or a bundled name, then optionally :key=value,...; repeat it, and every policy
    /// meets every predictor. `none` is a predictor [default: a selection of the bundled ones]
    #[arg(long = "plugin", help_heading = "Plugins", value_name = "SPEC")]
    pub specs: Vec<String>,
    /// Estimate the misses of thrift too, unless a --plugin is a rerouter. A trace cannot
    /// show what rerouting costs in quality; `score --lossy` does
    #[arg(long, help_heading = "Plugins")]
    pub lossy: bool,
    /// Experts of each layer that each rank keeps in memory; with --keys, slots in all
    /// [default: 3/8, 1/2 and 3/4 of the experts]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = up_to(u32::MAX.into()))]
    pub capacity: Vec<usize>,
    /// Whether each layer has its own slots, or all share them
    /// [default: global for the default policy, else layer]
    #[arg(long, value_name = "POOL,...", value_delimiter = ',', ignore_case = true)]
    pub pool: Vec<Pool>,
    /// Experts that the predictor may guess for each layer [default: the model's top-k]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = up_to(u32::MAX.into()))]
    pub m: Vec<usize>,
    /// Read every guess at once, rather than likely ones when the disk is idle
    #[arg(long)]
    pub issue_all: bool,
    /// The sequences to replay [default: fit,heldout]
    #[arg(long, value_name = "SPLIT,...", value_delimiter = ',')]
    pub split: Vec<Split>,
    /// Replay plain keys, one integer on each line, instead of a trace
    #[arg(long, value_name = "FILE", requires = "capacity")]
    #[arg(conflicts_with_all = ["TraceFlags", "TimingFlags", "NetworkFlags", "pool", "m", "issue_all", "split", "lossy", "baseline"])]
    pub keys: Option<PathBuf>,
    /// Append the records to this file, for `report`
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Print a JSON record of each cell, split and family
    #[arg(long)]
    pub json: bool,
    /// Run again whenever a plugin's file changes, until Ctrl-C
    #[arg(long)]
    pub watch: bool,
    #[command(flatten)]
    pub baseline: BaselineFlag,
    #[command(flatten)]
    pub traces: TraceFlags,
    #[command(flatten)]
    pub limits: PluginLimits,
    #[command(flatten)]
    pub timing: timing::TimingFlags,
    #[command(flatten)]
    pub network: network::NetworkFlags,
}

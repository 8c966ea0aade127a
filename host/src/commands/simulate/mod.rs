//! `titan-host simulate`

mod cells;
mod keys;
mod measure;
mod network;
mod records;
mod timing;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use titan_report::results::Appender;
use titan_trace::Split;

use crate::cli::{PluginLimits, Pool, up_to};
use crate::terminal::{self, interrupt};
use crate::traces::TraceFlags;
use titan::internal::Watcher;

#[derive(Args)]
pub struct Flags {
    /// A .wasm file or a bundled name, then optionally :key=value,...; repeat it, and every policy
    /// meets every predictor. `none` is a predictor [default: a selection of the bundled ones]
    #[arg(long = "plugin", help_heading = "Plugins", value_name = "SPEC")]
    specs: Vec<String>,
    /// Experts of each layer that each rank keeps in memory; with --keys, slots in all
    /// [default: 3/8, 1/2 and 3/4 of the experts]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = up_to(u32::MAX.into()))]
    capacity: Vec<usize>,
    /// Whether each layer has its own slots, or all share them
    /// [default: global for the default policy, else layer]
    #[arg(long, value_name = "POOL,...", value_delimiter = ',', ignore_case = true)]
    pool: Vec<Pool>,
    /// Experts that the predictor may guess for each layer [default: the model's top-k]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = up_to(u32::MAX.into()))]
    m: Vec<usize>,
    /// Read every guess at once, rather than likely ones when the disk is idle
    #[arg(long)]
    issue_all: bool,
    /// The sequences to replay [default: fit,heldout]
    #[arg(long, value_name = "SPLIT,...", value_delimiter = ',')]
    split: Vec<Split>,
    /// Replay plain keys, one integer on each line, instead of a trace
    #[arg(long, value_name = "FILE", requires = "capacity")]
    #[arg(conflicts_with_all = ["TraceFlags", "TimingFlags", "NetworkFlags", "pool", "m", "issue_all", "split"])]
    keys: Option<PathBuf>,
    /// Append the records to this file, for `report`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print a JSON record of each cell, split and family
    #[arg(long)]
    json: bool,
    /// Run again whenever a plugin's file changes, until Ctrl-C
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    traces: TraceFlags,
    #[command(flatten)]
    limits: PluginLimits,
    #[command(flatten)]
    timing: timing::TimingFlags,
    #[command(flatten)]
    network: network::NetworkFlags,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let mut out = flags.out.as_deref().map(Appender::open).transpose()?;
    let watcher = flags.watch.then(|| Watcher::new(&flags.specs)).transpose()?;
    deliver(&simulate(flags)?, &mut out, flags.json)?;
    let Some(mut watcher) = watcher else { return Ok(()) };
    loop {
        terminal::note(&format!("watching {}; Ctrl-C stops", watcher.names()));
        watcher.wait(interrupt::check)?;
        match simulate(flags) {
            Ok(records) => deliver(&records, &mut out, flags.json)?,
            Err(error) if interrupt::is_pending() => return Err(error),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
}

fn simulate(flags: &Flags) -> Result<Vec<Value>> {
    match &flags.keys {
        Some(keys) => {
            keys::execute(keys, &flags.specs, &flags.capacity, flags.limits.resolve(None))
        }
        None => cells::sweep(flags),
    }
}

fn deliver(records: &[Value], out: &mut Option<Appender>, json: bool) -> Result<()> {
    if let Some(out) = out {
        records.iter().try_for_each(|record| out.append(record))?;
    }
    match json {
        true => records.iter().try_for_each(terminal::print_json),
        false => terminal::print(&titan_report::terminal(&headline(records))?),
    }
}

/// What is worth a screen: all families together, and the held-out split if there is one.
fn headline(records: &[Value]) -> Vec<Value> {
    let held_out = records.iter().any(|record| record["split"] == "heldout");
    let is_detail = |record: &&Value| {
        record.get("family").is_some_and(|family| family != "all")
            || (held_out && record["split"] == "fit")
    };
    records.iter().filter(|record| !is_detail(record)).cloned().collect()
}

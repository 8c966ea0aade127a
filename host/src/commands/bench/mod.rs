//! `bench`: a sweep of timed runs.
//!
//! Only `experts` and `bytes` know what a cell measures. The other modules order, run and record
//! any cell.

mod benchmark;
mod bytes;
mod cell;
mod experts;
mod flags;
mod history;
mod plugin_spec;
mod runner;
mod shard;
mod worker;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::json;

use self::benchmark::{Benchmark, Kind};
use self::cell::Cell;
use self::flags::Shared;
use self::history::History;
use self::runner::{Runner, Settings};
use self::shard::Shard;
use crate::cli::{BaselineFlag, DEFAULT_MODEL};
use crate::{jsonl, terminal};

const MAX_REPEATS: i64 = 1000;

#[derive(Args)]
#[group(skip)]
#[command(after_help = "Every combination is a cell: --capacity 12,16,24 --m 4,8 makes six.")]
#[command(mut_arg("max_tokens", |arg| arg.default_value("64")))]
pub struct Flags {
    /// The JSON Lines file to append to; runs that it holds already are not made again
    #[arg(long, value_name = "FILE", default_value = "results.jsonl")]
    out: PathBuf,
    /// A name for this sweep's records; under a new tag, every cell is measured again
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    tag: String,
    /// Rounds, each of which measures every cell once
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_REPEATS))]
    repeats: u32,
    /// Runs before a cell's measured ones in each round, recorded as warm-ups
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(0..=MAX_REPEATS))]
    warmup: u32,
    /// Take only every Nth cell, starting from the Ith; I counts from 1
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    shard: Shard,
    /// Try the cells that failed or ran out of memory again
    #[arg(long)]
    retry_failed: bool,
    /// List the cells and what is left of each, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a JSON record of each run
    #[arg(long)]
    json: bool,
    /// Be the process that measures one cell
    #[arg(long, hide = true)]
    worker: Option<Kind>,
    #[command(flatten)]
    baseline: BaselineFlag,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    experts: experts::Flags,
    #[command(flatten)]
    bytes: bytes::Flags,
}

pub fn execute(flags: &Flags) -> Result<()> {
    match flags.worker {
        Some(Kind::Experts | Kind::Quality) => return worker::serve(experts::measure),
        Some(Kind::Bytes) => return worker::serve(bytes::measure),
        None => {}
    }
    let mut sweep = benchmark(flags)?;
    let cells = flags.shard.select(sweep.cells(&flags.tag)?);
    let mut history = History::read(&flags.out, &cells)?;
    if flags.retry_failed {
        history.forget_failures();
    }
    if flags.dry_run {
        return cells.iter().try_for_each(|cell| list(cell, &history, flags));
    }
    if cells.is_empty() {
        terminal::note("this shard has no cells");
        return Ok(());
    }

    if flags.json {
        history.records().iter().try_for_each(terminal::print_json)?;
    }
    if cells.iter().all(|cell| history.runs_left(cell, flags.repeats) == 0) {
        let out = flags.out.display();
        terminal::note(&format!("{out} has this sweep already; give a new --tag to run it again"));
    } else {
        sweep.prepare()?;
        let settings =
            Settings { out: &flags.out, tag: &flags.tag, repeats: flags.repeats, json: flags.json };
        Runner::new(settings, &*sweep, &mut history)?.run(&cells)?;
    }
    if !flags.json {
        terminal::print(&titan_report::terminal(history.records(), &flags.baseline.options())?)?;
    }
    conclude(&cells, &history)
}

fn benchmark(flags: &Flags) -> Result<Box<dyn Benchmark + '_>> {
    let (Flags { shared, experts, bytes, .. }, warmups) = (flags, flags.warmup as usize);
    if bytes.given().is_none() && !shared.model.iter().any(|model| bytes::is_byte_model(model)) {
        return Ok(Box::new(experts::Sweep::new(shared, experts, warmups)?));
    }
    if let Some(flag) = experts.given().or(shared.plugins.lossy.then_some("--lossy")) {
        bail!("{flag} is for expert models, and this is a sweep of byte models");
    }
    ensure!(
        shared.model != [DEFAULT_MODEL],
        "{} is for byte models; name one, such as --model random:hnet_1stage_L",
        bytes.given().unwrap_or_default()
    );
    Ok(Box::new(bytes::Sweep::new(shared, bytes, warmups, &flags.out)?))
}

fn list(cell: &Cell, history: &History, flags: &Flags) -> Result<()> {
    let (left, failure) = (history.runs_left(cell, flags.repeats), history.failure(cell));
    if flags.json {
        let plan = json!({
            "version": jsonl::VERSION,
            "kind": "bench-cell",
            "cell": cell.id,
            "tag": flags.tag,
            "repeats": flags.repeats,
            "runs_left": left,
            "error": failure.map(|failure| &failure.error),
            "runs": cell.runs,
        });
        return terminal::print_json(&jsonl::merge([plan, cell.settings.clone()]));
    }
    let state = match (failure, left) {
        (Some(failure), _) if failure.is_out_of_memory => "out of memory".to_owned(),
        (Some(_), _) => "failed".to_owned(),
        (None, 0) => "done".to_owned(),
        (None, _) => format!("{left} runs left"),
    };
    terminal::print(&format!("{}  {}: {state}\n", cell.id, cell.label))
}

/// A job scheduler learns of failed cells from the exit status. A batch that does not fit is a
/// finding, and no reason to run the sweep again.
fn conclude(cells: &[Cell], history: &History) -> Result<()> {
    let failure = |cell| history.failure(cell).filter(|failure| !failure.is_out_of_memory);
    let failed: Vec<_> =
        cells.iter().filter_map(|cell| Some((&cell.label, &failure(cell)?.error))).collect();
    if let Some((label, error)) = failed.first() {
        bail!(
            "{} of {} cells failed (--retry-failed tries again); the first is {label}: {error}",
            failed.len(),
            cells.len()
        );
    }
    Ok(())
}

//! `simulate`: routing traces through the cache, with a model of the disk.

mod cells;
mod flags;
mod grid;
mod keys;
mod measure;
mod network;
mod plugin_time;
mod records;
mod timing;

use anyhow::Result;
use serde_json::Value;
use titan::internal::Watcher;
use titan_report::results::Appender;

use crate::terminal::{self, interrupt};
pub use cells::sweep;
pub use flags::Flags;

pub fn execute(flags: &Flags) -> Result<()> {
    let mut out = flags.out.as_deref().map(Appender::open).transpose()?;
    let watcher = flags.watch.then(|| Watcher::new(&flags.specs)).transpose()?;
    deliver(&simulate(flags)?, &mut out, flags)?;
    let Some(mut watcher) = watcher else { return Ok(()) };
    loop {
        terminal::note(&format!("watching {}; Ctrl-C stops", watcher.names()));
        watcher.wait(interrupt::check)?;
        match simulate(flags) {
            Ok(records) => deliver(&records, &mut out, flags)?,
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

fn deliver(records: &[Value], out: &mut Option<Appender>, flags: &Flags) -> Result<()> {
    if let Some(out) = out {
        records.iter().try_for_each(|record| out.append(record))?;
    }
    match flags.json {
        true => records.iter().try_for_each(terminal::print_json),
        false => terminal::print(&titan_report::terminal(
            &for_screen(records),
            &flags.baseline.options(),
        )?),
    }
}

/// The records to show as a table: all families together, and the held-out split if there is one.
fn for_screen(records: &[Value]) -> Vec<Value> {
    let held_out = records.iter().any(|record| record["split"] == "heldout");
    let is_detail = |record: &&Value| {
        record.get("family").is_some_and(|family| family != "all")
            || (held_out && record["split"] == "fit")
    };
    records.iter().filter(|record| !is_detail(record)).cloned().collect()
}

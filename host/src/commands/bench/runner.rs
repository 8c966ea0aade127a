//! Takes a sweep through its rounds, and records each run as it ends.

use std::path::Path;

use anyhow::{Error, Result};
use serde_json::{Value, json};
use titan_report::results::Appender;

use super::benchmark::Benchmark;
use super::cell::Cell;
use super::history::{History, OUT_OF_MEMORY};
use super::worker::{Exhausted, Worker};
use crate::jsonl;
use crate::terminal::{self, interrupt};

/// How to run and record a sweep, whatever it measures.
pub struct Settings<'a> {
    /// The results file.
    pub out: &'a Path,
    pub tag: &'a str,
    pub repeats: u32,
    /// Whether to print each record too.
    pub json: bool,
}

pub struct Runner<'a> {
    settings: Settings<'a>,
    benchmark: &'a dyn Benchmark,
    history: &'a mut History,
    out: Appender,
    left: usize,
}

impl<'a> Runner<'a> {
    pub fn new(
        settings: Settings<'a>,
        benchmark: &'a dyn Benchmark,
        history: &'a mut History,
    ) -> Result<Self> {
        Ok(Self { out: Appender::open(settings.out)?, settings, benchmark, history, left: 0 })
    }

    /// Each round visits every cell, so that a machine's drift falls on all of them alike.
    pub fn run(&mut self, cells: &[Cell]) -> Result<()> {
        let repeats = self.settings.repeats;
        self.left = cells.iter().map(|cell| self.history.runs_left(cell, repeats)).sum();
        let out = self.settings.out.display();
        terminal::note(&format!("{} cells, {} runs to append to {out}", cells.len(), self.left));
        for round in 0..repeats {
            for cell in cells {
                self.visit(cell, round)?;
            }
        }
        Ok(())
    }

    /// A run inherits the cache that those before it left. So a visit that was cut short starts
    /// over, and only the runs that the file lacks are kept.
    fn visit(&mut self, cell: &Cell, round: u32) -> Result<()> {
        let missing = self.history.missing(cell, round);
        let Some(&last) = missing.last() else { return Ok(()) };
        let mut worker = Worker::start(self.benchmark.kind(), &cell.job)?;
        for run in 0..=last {
            match worker.next_record() {
                Ok(_) if !missing.contains(&run) => {}
                Ok(measured) => self.succeed(cell, round, run, measured)?,
                Err(error) => {
                    interrupt::check()?;
                    return self.fail(cell, round, run, &error);
                }
            }
        }
        Ok(())
    }

    fn succeed(&mut self, cell: &Cell, round: u32, run: usize, measured: Value) -> Result<()> {
        let speed = self.benchmark.speed(&measured);
        self.keep(cell, round, run, [measured, json!({"status": "ok"})])?;
        self.left -= 1;
        terminal::note(&format!(
            "round {}/{}, run {}/{} of {}: {speed} ({} left)",
            round + 1,
            self.settings.repeats,
            run + 1,
            cell.runs.len(),
            cell.label,
            self.left
        ));
        Ok(())
    }

    fn fail(&mut self, cell: &Cell, round: u32, run: usize, error: &Error) -> Result<()> {
        let (status, verb) = match error.is::<Exhausted>() {
            true if self.benchmark.kind().may_outgrow_memory() => (OUT_OF_MEMORY, "does not fit"),
            _ => ("failed", "failed"),
        };
        let error = format!("{error:#}");
        tracing::warn!("{} {verb}: {error}", cell.label);
        self.left -= self.history.runs_left(cell, self.settings.repeats);
        let failure = json!({"status": status, "error": error});
        self.keep(cell, round, run, [cell.settings.clone(), failure])
    }

    fn keep(&mut self, cell: &Cell, round: u32, run: usize, outcome: [Value; 2]) -> Result<()> {
        let is_warmup = cell.runs[run]["warmup"] == true;
        let place = json!({
            "tag": self.settings.tag,
            "cell": cell.id,
            "round": round,
            "run": run,
            "repeat": if is_warmup { -1 } else { i64::from(round) },
        });
        let header = jsonl::header(self.benchmark.kind().of_records());
        let parts = [header.clone()].into_iter().chain(outcome);
        // The header comes again, to replace the worker's own command line.
        let parts = parts.chain([cell.runs[run].clone(), place, header]);
        let mut record = jsonl::merge(parts);
        self.benchmark.complete(&mut record);
        let record = Value::Object(record);
        self.out.append(&record)?;
        if self.settings.json {
            terminal::print_json(&record)?;
        }
        self.history.enter(record);
        Ok(())
    }
}

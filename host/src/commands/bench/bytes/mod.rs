//! The cells of byte models, and of the subword models that they are compared with.

mod bandwidth;
mod batch;
mod chunkers;
mod corpus;
mod flags;
mod job;
mod model_spec;
mod results;
mod stats;
mod trace;
mod workload;

use std::path::Path;

use anyhow::{Result, ensure};
use indicatif::BinaryBytes;
use serde_json::Value;
use titan::internal::system;

pub use self::flags::Flags;
pub use self::job::measure;
pub use self::model_spec::is_byte_model;

use self::bandwidth::Bandwidth;
use self::chunkers::StageChunkers;
use self::job::Job;
use self::model_spec::ModelSpec;
use self::workload::Workload;
use super::benchmark::{Benchmark, Kind};
use super::cell::{Cell, Grid};
use super::flags::Shared;
use crate::cli::{Backend, MAX_COUNT, ModelFlags};
use crate::jsonl::Record;
use crate::{load, plugins};

pub struct Sweep<'a> {
    shared: &'a Shared,
    flags: &'a Flags,
    results: &'a Path,
    models: Vec<ModelSpec>,
    warmups: usize,
    bandwidth: Bandwidth,
}

impl<'a> Sweep<'a> {
    pub fn new(
        shared: &'a Shared,
        flags: &'a Flags,
        warmups: usize,
        results: &'a Path,
    ) -> Result<Self> {
        ensure!(
            (1..=MAX_COUNT).contains(&(shared.generation.max_tokens as u64)),
            "--max-tokens must be from 1 to {MAX_COUNT}, since every row makes exactly that many"
        );
        let models = model_spec::all(&shared.model, flags.serial)?;
        let bandwidth = Bandwidth::new(flags.bandwidth);
        Ok(Self { shared, flags, results, models, warmups, bandwidth })
    }

    fn model_flags(&self, spec: &ModelSpec) -> ModelFlags {
        let subwords = self.flags.subwords.clone().filter(|_| spec.is_bolmo());
        ModelFlags { subwords, ..self.shared.model_flags(&spec.source) }
    }

    /// Each model with each chunker, or with its usual one if the sweep names none.
    fn pairings(&self) -> Result<Vec<(&ModelSpec, StageChunkers)>> {
        let sandbox = plugins::sandbox(self.shared.plugins.limits.resolve(None))?;
        let most = self.models.iter().map(|spec| spec.stages).max().unwrap_or(0);
        let mut choices = Vec::new();
        for given in &self.shared.plugins.specs {
            let stages = StageChunkers::load(&sandbox, given)?;
            ensure!(most > 0, "no model here has chunks for `{given}` to choose");
            ensure!(
                stages.stages() <= most,
                "`{given}` has chunkers for {} stages, and no model here has over {most}",
                stages.stages()
            );
            choices.push(stages);
        }
        let mut pairings = Vec::new();
        for spec in &self.models {
            if choices.is_empty() {
                pairings.push((spec, StageChunkers::usual(&sandbox, spec)?));
            }
            pairings.extend(choices.iter().map(|stages| (spec, stages.clone())));
        }
        Ok(pairings)
    }
}

impl Benchmark for Sweep<'_> {
    fn kind(&self) -> Kind {
        Kind::Bytes
    }

    fn cells(&self, tag: &str) -> Result<Vec<Cell>> {
        let Self { shared, flags, .. } = self;
        let mut grid = Grid::new(Job {
            spec: ModelSpec::default(),
            model: ModelFlags::default(),
            generation: shared.generation.clone(),
            chunkers: Vec::new(),
            workload: Workload::default(),
            rows: 1,
            warmups: self.warmups,
        });
        grid.vary(&self.pairings()?, |job, (spec, stages)| {
            (job.spec, job.chunkers) = ((*spec).clone(), stages.for_stages(spec.stages));
            job.model = self.model_flags(spec);
            let weights = spec.is_random.then(|| "random weights".to_owned());
            let words = [Some(spec.name.clone()), weights, chunkers::label(&job.chunkers)];
            Some(words.into_iter().flatten().collect::<Vec<_>>().join(", "))
        })?;
        grid.vary(&workload::all(flags, &shared.prompts, self.results)?, |job, workload| {
            job.workload = workload.clone();
            Some(workload.name.clone())
        })?;
        grid.vary(&flags.batch, |job, &rows| {
            job.rows = rows;
            Some(format!("batch {rows}"))
        })?;
        grid.vary(&shared.memory, |job, &bytes| {
            job.model.memory = Some(bytes);
            Some(BinaryBytes(bytes).to_string())
        })?;
        grid.vary(&shared.threads, |job, &threads| {
            job.model.threads = Some(threads);
            Some(format!("threads={threads}"))
        })?;
        grid.cells(tag)
    }

    /// Downloads the models here, so that a bad one is one error rather than a failure of every
    /// cell, and measures the memory while nothing else runs.
    fn prepare(&mut self) -> Result<()> {
        for spec in &self.models {
            let source = load::source(&spec.source, &load::options(&self.model_flags(spec)))?;
            ensure!(!source.has_experts(), model_spec::foreign(&spec.source));
            source.tokenizer()?;
        }
        if !matches!(self.shared.engine, Backend::Cuda) {
            let (given, usual) = (&self.shared.threads, [system::default_threads()]);
            for &threads in if given.is_empty() { &usual[..] } else { given } {
                self.bandwidth.measure(threads)?;
            }
        }
        Ok(())
    }

    fn complete(&self, record: &mut Record) {
        record.insert("repeat_idx".to_owned(), record["repeat"].clone());
        self.bandwidth.add_to(record);
    }

    fn speed(&self, record: &Value) -> String {
        match record["decode_bytes_per_sec"].as_f64() {
            Some(speed) => format!("{speed:.1} bytes/s"),
            None => format!("{:.1} tok/s", record["decode_units_per_sec"].as_f64().unwrap_or(0.0)),
        }
    }
}

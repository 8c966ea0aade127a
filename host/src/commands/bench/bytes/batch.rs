//! One timed batch: every row's prompt, then the same number of steps for each.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use titan_bytes::{Activity, Runner};
use titan_text::{Sampler, Sampling};

pub struct Plan<'a> {
    pub prompts: &'a [Vec<u32>],
    pub steps: usize,
    /// Whether the rows run one after another.
    pub is_serial: bool,
    pub sampling: Sampling,
    /// Ids that are never chosen, so that no row ends early and each step makes text.
    pub banned: &'a [usize],
}

#[derive(Default)]
pub struct Batch {
    pub rows: Vec<Row>,
    pub prefill_time: Duration,
    pub steps: Vec<Step>,
    pub total_time: Duration,
    pub peak_bytes: u64,
}

pub struct Row {
    pub prompt_ids: usize,
    pub generated: Vec<u32>,
    pub stages: Vec<Flags>,
}

/// Whether each position that a stage received is a boundary.
pub struct Flags {
    pub prefill: Vec<bool>,
    pub decode: Vec<bool>,
}

pub struct Step {
    /// From choosing the rows' ids to having their next logits.
    pub time: Duration,
    /// What each level of the model did: that of bytes, then each inner one.
    pub levels: Vec<Activity>,
}

impl Plan<'_> {
    pub fn run(&self, runner: &mut Runner) -> Result<Batch> {
        let (started, mut batch) = (Instant::now(), Batch::default());
        let rows = self.prompts.len();
        runner.reset(rows)?;
        runner.set_temperature(self.sampling.temperature, self.sampling.seed);
        // A row keeps its number either way, so that seeded chunkers cut it the same.
        let together = if self.is_serial { 1 } else { rows };
        for first in (0..rows).step_by(together) {
            self.advance(runner, first..first + together, &mut batch)?;
        }
        Ok(Batch { total_time: started.elapsed(), peak_bytes: runner.peak_memory(), ..batch })
    }

    /// The last id is fed too, so that n ids cost n steps.
    fn advance(&self, runner: &mut Runner, rows: Range<usize>, batch: &mut Batch) -> Result<()> {
        let sampler = |row: usize| {
            let seed = self.sampling.seed.wrapping_add(row as u64);
            Sampler::new(Sampling { seed, ..self.sampling })
        };
        let mut samplers = rows.clone().map(sampler).collect::<Result<Vec<_>>>()?;
        let mut generated = vec![Vec::new(); rows.len()];

        let prompts: Vec<_> = rows.clone().map(|row| (row, &self.prompts[row][..])).collect();
        let started = Instant::now();
        let mut logits = runner.prefill(&prompts)?;
        batch.prefill_time += started.elapsed();

        for _ in 0..self.steps {
            let (before, started) = (runner.activity().to_vec(), Instant::now());
            let mut chosen = Vec::with_capacity(rows.len());
            for (place, row) in rows.clone().enumerate() {
                let id = self.choose(&mut samplers[place], &mut logits[place])?;
                generated[place].push(id);
                chosen.push((row, id));
            }
            logits = runner.step(&chosen)?;
            let time = started.elapsed();
            let levels = runner.activity().iter().zip(&before).map(|(now, then)| Activity {
                passes: now.passes - then.passes,
                positions: now.positions - then.positions,
            });
            batch.steps.push(Step { time, levels: levels.collect() });
        }

        for (row, generated) in rows.zip(generated) {
            let prompt_ids = self.prompts[row].len();
            let stages = 0..runner.info().stages;
            let stages = stages.map(|stage| flags(runner, row, stage, prompt_ids)).collect();
            batch.rows.push(Row { prompt_ids, generated, stages });
            runner.clear(row)?;
        }
        Ok(())
    }

    fn choose(&self, sampler: &mut Sampler, logits: &mut [f32]) -> Result<u32> {
        self.banned.iter().for_each(|&id| logits[id] = f32::NEG_INFINITY);
        sampler.sample(logits)
    }
}

fn flags(runner: &Runner, row: usize, stage: usize, prompt_ids: usize) -> Flags {
    let cuts = runner.cuts(row, stage);
    let (prefill, decode) = cuts.split_at(cuts.partition_point(|cut| cut.index < prompt_ids));
    let [prefill, decode] =
        [prefill, decode].map(|cuts| cuts.iter().map(|cut| cut.boundary).collect());
    Flags { prefill, decode }
}

//! One timed batch: every row's prompt, then the same number of steps for each.

use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::izip;
use titan_runtime::{Activity, Feed, Input, Runtime, SequenceId};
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
    pub fn run(&self, runtime: &mut Runtime) -> Result<Batch> {
        let (started, mut batch) = (Instant::now(), Batch::default());
        runtime.reset();
        // A row's sequence has its number either way, so that seeded chunkers cut it the same.
        let sequences = self.prompts.iter().map(|_| runtime.open()).collect::<Result<Vec<_>>>()?;
        for together in sequences.chunks(if self.is_serial { 1 } else { sequences.len() }) {
            self.advance(runtime, together, &mut batch)?;
        }
        Ok(Batch { total_time: started.elapsed(), peak_bytes: runtime.peak_memory(), ..batch })
    }

    /// Runs the batch's next rows in these sequences. The last id is fed too, so that n ids cost n
    /// steps.
    fn advance(
        &self,
        runtime: &mut Runtime,
        sequences: &[SequenceId],
        batch: &mut Batch,
    ) -> Result<()> {
        let (mut prompts, mut samplers) = (Vec::new(), Vec::new());
        for (row, &sequence) in (batch.rows.len()..).zip(sequences) {
            let seed = self.sampling.seed.wrapping_add(row as u64);
            runtime.set_temperature(sequence, self.sampling.temperature, seed)?;
            samplers.push(Sampler::new(Sampling { seed, ..self.sampling })?);
            prompts.push((sequence, &self.prompts[row][..]));
        }
        let started = Instant::now();
        runtime.prefill(&prompts)?;
        batch.prefill_time += started.elapsed();

        let (mut generated, mut logits) = (vec![Vec::new(); sequences.len()], Vec::new());
        for step in 0..self.steps {
            let (before, started) = (runtime.activity().to_vec(), Instant::now());
            let mut inputs = Vec::with_capacity(sequences.len());
            for (&sequence, sampler, ids) in izip!(sequences, &mut samplers, &mut generated) {
                runtime.logits(sequence)?.clone_into(&mut logits);
                ids.push(self.choose(sampler, &mut logits)?);
                inputs.push(Input { sequence, tokens: &ids[step..], feed: Feed::Decode });
            }
            runtime.step(&inputs)?;
            let time = started.elapsed();
            let levels = runtime.activity().iter().zip(&before).map(|(now, then)| Activity {
                passes: now.passes - then.passes,
                positions: now.positions - then.positions,
            });
            batch.steps.push(Step { time, levels: levels.collect() });
        }

        for ((sequence, prompt), generated) in prompts.into_iter().zip(generated) {
            let stages = 0..runtime.model().shape.stages();
            let stages =
                stages.map(|stage| flags(runtime, sequence, stage, prompt.len())).collect();
            batch.rows.push(Row { prompt_ids: prompt.len(), generated, stages });
            runtime.clear(sequence)?;
        }
        Ok(())
    }

    fn choose(&self, sampler: &mut Sampler, logits: &mut [f32]) -> Result<u32> {
        self.banned.iter().for_each(|&id| logits[id] = f32::NEG_INFINITY);
        sampler.sample(logits)
    }
}

fn flags(runtime: &Runtime, sequence: SequenceId, stage: usize, prompt_ids: usize) -> Flags {
    let cuts = runtime.cuts(sequence, stage);
    let (prefill, decode) = cuts.split_at(cuts.partition_point(|cut| cut.index < prompt_ids));
    let [prefill, decode] =
        [prefill, decode].map(|cuts| cuts.iter().map(|cut| cut.boundary).collect());
    Flags { prefill, decode }
}

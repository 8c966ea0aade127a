//! `profile`: how long this machine takes for a model's steps, as `replay` wants it.

use std::collections::HashMap;
use std::iter::successors;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use titan::internal::batch::{Batch, BatchOptions, BatchSetup, Event};
use titan::{Engine, GenerationOptions, Prompt};
use titan_replay::{Measurements, Prompts};
use titan_runtime::KV_BLOCK;

use crate::cli::{MAX_COUNT, MAX_PARALLEL, ModelFlags, up_to};
use crate::load;
use crate::terminal::{self, interrupt};

/// The prompt of a request that is there to decode.
const SHORT_PROMPT: usize = 8;
/// The decode steps that are timed in a row.
const DECODE_STEPS: usize = 8;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// The profile to write, for `replay --profile`
    #[arg(long, value_name = "FILE", default_value = "profile.toml")]
    out: PathBuf,
    /// The most answers that are computed at once [default: as `serve` chooses]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_PARALLEL))]
    parallel: Option<usize>,
    /// The longest prompt to time, if it fits
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = up_to(MAX_COUNT))]
    longest: usize,
    /// How often to time each step
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = up_to(1000))]
    repeats: usize,
    #[command(flatten)]
    pub model: ModelFlags,
}

/// Times the steps of requests, as `serve` would run them.
struct Timer {
    engine: Engine,
    batch: Batch,
    prompts: Prompts,
    requests: usize,
    measurements: Measurements,
}

pub fn execute(flags: &Flags) -> Result<()> {
    titan_files::check(&flags.out)?;
    let mut options = load::options(&flags.model);
    // No prompt is repeated, but a cache that fills takes fresh memory, which costs a server time.
    let batching = BatchOptions { parallel: flags.parallel, ..BatchOptions::default() };
    let setup = BatchSetup::new(batching, &mut options)?;
    let engine = load::finish(load::open(&flags.model.source.model, &options)?, 1)?;
    let room = engine.longest_sequence()?.saturating_sub(DECODE_STEPS);
    ensure!(room >= SHORT_PROMPT, "the context is too short to time any steps");
    let batch = Batch::start(&engine, setup)?;
    let (sizes, longest) = (batch.sizes(), flags.longest.min(room));
    let prompts = Prompts { seed: 0, vocabulary: engine.vocabulary() as u32 };
    let mut timer = Timer { engine, batch, prompts, requests: 0, measurements: Default::default() };

    let doubling =
        |most: usize| successors(Some(1), move |&it| (it < most).then(|| most.min(2 * it)));
    let chunks =
        doubling(sizes.token_budget.min(longest)).filter(|&tokens| tokens > sizes.parallel);
    let decodes = doubling(sizes.parallel).map(|requests| (requests, SHORT_PROMPT, DECODE_STEPS));
    let runs: Vec<_> = decodes
        .chain(chunks.map(|tokens| (1, tokens, 0)))
        .chain([(1, longest, DECODE_STEPS)])
        .collect();
    let bar = terminal::count_bar("Timing", flags.repeats * runs.len(), "runs");
    // The first steps read experts that then stay.
    timer.run(1, sizes.token_budget.min(longest), DECODE_STEPS)?;
    timer.measurements = Measurements::default();
    for &(requests, prompt, decode_steps) in runs.iter().cycle().take(flags.repeats * runs.len()) {
        timer.run(requests, prompt, decode_steps)?;
        bar.inc(1);
    }
    drop(bar);

    let profile = timer.measurements.toml(sizes.block_bytes / KV_BLOCK as u64);
    titan_files::write(&flags.out, profile.as_bytes())?;
    terminal::note(&format!("wrote {}", flags.out.display()));
    Ok(())
}

impl Timer {
    /// Answers some prompts of one length together. It keeps the times of a lone request's chunks,
    /// and of the steps in which they all decode.
    fn run(&mut self, requests: usize, prompt: usize, decode_steps: usize) -> Result<()> {
        let mut options = GenerationOptions::default();
        (options.max_tokens, options.ignore_eos) = (1 + decode_steps, true);
        // How much of each one's prompt is still to be computed.
        let mut left = HashMap::new();
        for _ in 0..requests {
            self.requests += 1;
            let tokens: Vec<_> = self.prompts.unshared(self.requests).take(prompt).collect();
            let prepared = self.engine.tokenizer().prepare(Prompt::Tokens(&tokens), &options)?;
            left.insert(self.batch.submit(&prepared, &options)?, prompt);
        }
        while !left.is_empty() {
            let (start, before) = (Instant::now(), left.values().sum::<usize>());
            let step = self.batch.step_unless(&|_| interrupt::is_pending())?;
            interrupt::check()?;
            let ms = start.elapsed().as_secs_f64() * 1e3;
            for (request, event) in step.events {
                match event {
                    Event::Delta(delta) => left.insert(request, delta.prompt_left),
                    Event::End(outcome) => outcome.map(|_| left.remove(&request))?,
                };
            }
            let chunk = before - left.values().sum::<usize>();
            match (step.requests == requests, before) {
                (true, 0) => self.measurements.add_decodes(requests, prompt + decode_steps / 2, ms),
                (true, _) if requests == 1 => {
                    self.measurements.add_chunk(chunk, prompt - before, ms)
                }
                _ => {}
            }
        }
        Ok(())
    }
}

//! Answers the server's requests in one batch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use titan::internal::HasStatus;
use titan::internal::batch::{self, Batch, Ended};
use titan::{Engine, ErrorKind, Finish, Generation, GenerationOptions, Prepared};
use titan_runtime::KV_BLOCK;
use titan_server::{Answer, AnswerId, Blocks, Event, Executor, Question, Step, TooLong, Work};

use super::encoder::{self, Prompts};
use super::flags::Flags;
use super::meter::Meter;
use super::recorder::Recorder;
use super::request_log::RequestLog;
use crate::{jsonl, summary};

pub struct BatchExecutor<'a> {
    flags: &'a Flags,
    engine: Engine,
    prompts: Arc<Prompts>,
    batch: Batch,
    asked: HashMap<AnswerId, Asked>,
    recorder: Option<Recorder>,
    log: Option<RequestLog>,
    /// For the next answer without a seed, so that asking again gives another sample.
    next_seed: u64,
    /// What the answers that have ended found in the prefix cache.
    lookups: Blocks,
    meter: Meter,
    /// Why it cannot go on.
    fatal: Option<Error>,
}

/// An answer that has not ended.
pub struct Asked {
    prompt: Prepared,
    text: String,
    pub options: GenerationOptions,
    pub arrived: Instant,
    /// From its arrival.
    pub first_token: Option<Duration>,
}

impl<'a> BatchExecutor<'a> {
    pub fn new(
        flags: &'a Flags,
        engine: Engine,
        prompts: Arc<Prompts>,
        batch: Batch,
    ) -> Result<Self> {
        let start_log = |path| RequestLog::create(path, batch.sizes());
        Ok(Self {
            recorder: Recorder::start(&flags.recording, &engine)?,
            log: flags.recording.log_requests.as_deref().map(start_log).transpose()?,
            meter: Meter::new(&engine)?,
            flags,
            engine,
            prompts,
            batch,
            asked: HashMap::new(),
            next_seed: flags.generation.seed,
            lookups: Blocks::default(),
            fatal: None,
        })
    }

    pub fn finish(self) -> Result<()> {
        self.recorder.map_or(Ok(()), Recorder::finish)
    }

    fn with_seed(&mut self, options: &GenerationOptions) -> GenerationOptions {
        let mut options = options.clone();
        if options.seed.is_none() {
            options.seed = Some(self.next_seed);
            self.next_seed = self.next_seed.wrapping_add(1);
        }
        options
    }

    fn report(&self, options: &GenerationOptions, prompt: &str, run: &Generation) -> Result<()> {
        let units = summary::units(run.status().reads_bytes);
        tracing::info!(
            "prompt: {} {units}, {} cached | answer: {} {units}, {}",
            run.prompt_tokens,
            run.cached_tokens,
            run.tokens.len(),
            summary::costs(run.status(), &run.decode, &run.stats),
        );
        if !self.flags.json {
            return Ok(());
        }
        self.flags.print_record(jsonl::generation(options, prompt, run))
    }

    fn end(&mut self, id: AnswerId, outcome: titan::Result<Box<Ended>>) -> Result<Answer> {
        let asked = self.asked.remove(&id).context("the answer is unknown")?;
        let ended = outcome.map_err(|error| {
            self.recorder.iter_mut().for_each(Recorder::abandon_request);
            match error.kind() {
                ErrorKind::ContextFull | ErrorKind::OutOfMemory => {
                    Error::new(error).context(TooLong)
                }
                _ => error.into(),
            }
        })?;
        self.log.iter_mut().for_each(|log| log.write(&asked, &ended));
        let Ended { generation: run, reuse, .. } = *ended;
        if let Some(reuse) = reuse {
            self.lookups.looked_up += (run.prompt_tokens / KV_BLOCK) as u64;
            self.lookups.hits += reuse.hit_blocks as u64;
            self.lookups.store_hits += reuse.stored_blocks as u64;
        }
        self.recorder.iter_mut().for_each(|recorder| recorder.end_request(run.prefill.tokens));
        if run.finish != Finish::Cancelled {
            self.prompts.remember(&asked.prompt, &run);
        }
        if let Err(error) = self.report(&asked.options, &asked.text, &run) {
            self.fatal.get_or_insert(error);
        }
        Ok(Answer {
            finish: run.finish,
            stop_string: run.stop_string,
            tokens: run.tokens.len(),
            reasoning_tokens: run.reasoning_tokens,
            cached_tokens: run.cached_tokens,
        })
    }
}

impl Executor for BatchExecutor<'_> {
    fn parallel(&self) -> usize {
        self.batch.sizes().parallel
    }

    fn submit(
        &mut self,
        question: &Question,
        options: &GenerationOptions,
        arrived: Instant,
    ) -> Result<AnswerId> {
        let (prompt, options) = (encoder::prepared(question)?.clone(), self.with_seed(options));
        let id = self.batch.submit(&prompt, &options)?;
        let text = question.text.clone().filter(|_| self.flags.json).unwrap_or_default();
        self.asked.insert(id, Asked { prompt, text, options, arrived, first_token: None });
        Ok(id)
    }

    fn cancel(&mut self, answer: AnswerId) {
        self.batch.cancel(answer);
    }

    fn step(&mut self, is_abandoned: &dyn Fn(AnswerId) -> bool) -> Result<Step> {
        let batch::Step { requests, events, fatal } = self.batch.step_unless(is_abandoned)?;
        self.fatal = self.fatal.take().or(fatal.map(Error::from));
        let pass = |(id, event)| match event {
            batch::Event::Delta(delta) => {
                if let Some(asked) = self.asked.get_mut(&id).filter(|_| delta.token.is_some()) {
                    asked.first_token.get_or_insert(asked.arrived.elapsed());
                }
                (id, Event::Delta(delta))
            }
            batch::Event::End(outcome) => (id, Event::End(self.end(id, outcome))),
        };
        Ok(Step { batch_size: requests, events: events.into_iter().map(pass).collect() })
    }

    fn upkeep(&mut self) -> Result<()> {
        self.fatal.take().map_or(Ok(()), Err)?;
        self.recorder.iter_mut().filter(|_| self.asked.is_empty()).for_each(Recorder::upkeep);
        Ok(())
    }

    fn take_work(&mut self) -> Work {
        self.meter.read(&self.engine, &self.batch).unwrap_or_else(|error| {
            self.fatal.get_or_insert(error.into());
            Work::default()
        })
    }

    fn blocks(&self) -> Blocks {
        let counts = self.batch.counts();
        Blocks {
            capacity: self.batch.sizes().blocks,
            used: counts.scheduler.used_blocks,
            cached: counts.cached_blocks,
            cached_bytes: counts.cached_bytes,
            stored_bytes: counts.stored_bytes,
            evictions: counts.scheduler.evictions,
            preemptions: counts.scheduler.preemptions,
            ..self.lookups
        }
    }
}

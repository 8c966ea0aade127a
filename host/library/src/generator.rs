//! The generation loop, one step at a time, so that sessions can take turns on the engine's thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use titan_runtime::{ContextFull, OutOfMemory};
use titan_text::{Sampler, Sampling};

use crate::generation::{Finish, Generation};
use crate::model::{Model, SequenceId};
use crate::stats::{Phase, Stats};

/// What to generate.
pub struct Request {
    pub sequence: SequenceId,
    /// It is not empty, and the model has said that it fits.
    pub prompt: Vec<u32>,
    pub sampling: Sampling,
    pub stop_tokens: Vec<u32>,
    pub max_tokens: usize,
}

/// An answer in the making.
pub struct Generator {
    request: Request,
    start: Instant,
    cached_tokens: usize,
    tokens: Vec<u32>,
    token_times: Vec<Duration>,
    prefill: Phase,
    decode: Phase,
    /// The work of this answer's steps, without that of other sessions in between.
    stats: Stats,
    /// Set once there is nothing more to compute.
    finish: Option<Finish>,
}

impl Generator {
    /// Keeps what the sequence holds of the prompt. The model must be told of the answer's end.
    pub fn start(model: &mut Model, request: Request) -> Result<Self> {
        model.refresh_plugins();
        let (start, before) = (Instant::now(), model.stats());
        let cached_tokens =
            model.begin_answer(request.sequence, &request.prompt, request.sampling)?;
        let stats = model.stats().since(&before);
        Ok(Self {
            request,
            start,
            cached_tokens,
            tokens: Vec::new(),
            token_times: Vec::new(),
            prefill: Phase { stats: stats.clone(), ..Phase::default() },
            decode: Phase::default(),
            stats,
            finish: None,
        })
    }

    /// How many tokens of the prompt are still to be computed.
    pub fn prompt_left(&self) -> usize {
        self.request.prompt.len() - self.cached_tokens - self.prefill.tokens
    }

    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// Computes one chunk of the prompt or one token, and returns the token that follows, if any.
    pub fn step(&mut self, model: &mut Model, sampler: &mut Sampler) -> Result<Option<u32>> {
        // The totals as they would be now without this answer's earlier steps.
        let baseline = model.stats().since(&self.stats);
        let last = self.tokens.last().copied();
        let token = match last {
            None => self.prefill(model, sampler)?,
            Some(last) => self.decode(model, sampler, last)?,
        };
        self.stats = model.stats().since(&baseline);
        if last.is_none() {
            self.prefill.stats = self.stats.clone();
        }
        Ok(token.filter(|&token| self.accept(token)))
    }

    /// Ends the answer where it is. The caller fills in the text.
    pub fn conclude(self, model: &mut Model) -> Generation {
        let decode = Phase { stats: self.stats.since(&self.prefill.stats), ..self.decode };
        let generation = Generation {
            text: String::new(),
            tokens: self.tokens,
            finish: self.finish.unwrap_or(Finish::Cancelled),
            prompt_tokens: self.request.prompt.len(),
            cached_tokens: self.cached_tokens,
            prefill: self.prefill,
            decode,
            stats: self.stats,
            token_times: self.token_times,
            total_time: self.start.elapsed(),
            chunks: model.chunks(self.request.sequence),
            status: Arc::new(model.status()),
        };
        model.end_answer(self.request.sequence);
        generation
    }

    fn prefill(&mut self, model: &mut Model, sampler: &mut Sampler) -> Result<Option<u32>> {
        let (start, left) = (Instant::now(), self.prompt_left());
        let rest = &self.request.prompt[self.request.prompt.len() - left..];
        let chunk = &rest[..left.min(model.prefill_chunk())];
        let first = match chunk.len() == left {
            true => Some(sampler.sample(model.finish_prompt(self.request.sequence, chunk)?)?),
            false => model.prefill(self.request.sequence, chunk).map(|()| None)?,
        };
        self.prefill.tokens += chunk.len();
        self.prefill.time += start.elapsed();
        Ok(first)
    }

    fn decode(
        &mut self,
        model: &mut Model,
        sampler: &mut Sampler,
        last: u32,
    ) -> Result<Option<u32>> {
        let start = Instant::now();
        let token = match model.decode(self.request.sequence, last) {
            Ok(logits) => sampler.sample(logits)?,
            Err(error) => {
                self.finish = Some(match error {
                    _ if error.is::<ContextFull>() => Finish::Context,
                    _ if error.is::<OutOfMemory>() => Finish::Memory,
                    _ => return Err(error),
                });
                return Ok(None);
            }
        };
        self.decode.tokens += 1;
        self.decode.time += start.elapsed();
        Ok(Some(token))
    }

    /// Adds a token to the answer if there is room for one, and notes whether that ends it.
    fn accept(&mut self, token: u32) -> bool {
        let has_room = self.tokens.len() < self.request.max_tokens;
        if has_room {
            self.tokens.push(token);
            self.token_times.push(self.start.elapsed());
        }
        if has_room && self.request.stop_tokens.contains(&token) {
            self.finish = Some(Finish::Stop);
        } else if self.tokens.len() == self.request.max_tokens {
            self.finish = Some(Finish::Length);
        }
        has_room
    }
}

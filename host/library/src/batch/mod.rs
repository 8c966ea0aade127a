//! Many answers at once, in shared steps and over a shared prefix cache.
#![allow(missing_docs)]

mod answers;
mod setup;

use std::sync::Arc;

use titan_runtime::serving::{Counts, RequestId, Reuse, Sizes};
use titan_text::Sampler;

use crate::engine::Engine;
use crate::error::{Error, ErrorKind, OrKind, Result};
use crate::generation::{Delta, Generation, GenerationOptions};
use crate::generator::Generator;
use crate::handle::Handle;
use crate::prepared::Prepared;
use crate::running_step::{Report, RunningStep};
use crate::stats::{Fault, PluginStats};
use answers::Answers;
pub use setup::{BatchOptions, BatchSetup};

/// An engine's requests, which get the answers that they would get alone. It has the engine to
/// itself: no session may answer meanwhile.
pub struct Batch {
    handle: Arc<Handle>,
    sizes: Sizes,
    /// It goes to the engine's thread for each step. None after an error.
    answers: Option<Box<Answers>>,
    next_request: RequestId,
}

pub enum Event {
    Delta(Delta),
    /// A request's last event.
    End(Result<Box<Ended>>),
}

pub struct Ended {
    /// Its costs are those of every step that it was in.
    pub generation: Generation,
    /// None if it was cancelled while it waited.
    pub reuse: Option<Reuse>,
    /// A hash for each full block of its prompt and its answer.
    pub keys: Vec<u64>,
}

#[derive(Default)]
pub struct Step {
    /// How many requests it computed tokens of.
    pub requests: usize,
    pub events: Vec<(RequestId, Event)>,
    /// Why the engine cannot go on.
    pub fatal: Option<Error>,
}

impl Batch {
    /// `setup` is from before the engine was loaded.
    pub fn start(engine: &Engine, setup: BatchSetup) -> Result<Self> {
        let handle = engine.handle.clone();
        let (sizes, answers) = handle.call(|model| setup.start(model))?;
        Ok(Self { handle, sizes, answers: Some(Box::new(answers)), next_request: 0 })
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    /// Queues an answer. Ids count up from 0, and the seed is 0 unless `options` has one.
    pub fn submit(&mut self, prompt: &Prepared, options: &GenerationOptions) -> Result<RequestId> {
        Generator::check(&self.handle, prompt, options)?;
        let sampling = options.sampling(options.seed.unwrap_or(0));
        let sampler = Sampler::new(sampling).or_kind(ErrorKind::InvalidOptions)?;
        let generator = Generator::new(&self.handle, prompt.clone(), options, (sampling, sampler));
        let request = self.next_request;
        self.answers.as_mut().ok_or_else(stopped)?.arrivals.push((request, generator));
        self.next_request += 1;
        Ok(request)
    }

    /// Has the next step end an answer where it is.
    pub fn cancel(&mut self, request: RequestId) {
        self.answers.iter_mut().for_each(|answers| answers.cancelled.push(request));
    }

    /// Computes one step, which may be of no tokens. A long one is broken off once its request
    /// `is_abandoned`, which cancels that.
    pub fn step_unless(&mut self, is_abandoned: &dyn Fn(RequestId) -> bool) -> Result<Step> {
        let mut answers = self.answers.take().ok_or_else(stopped)?;
        let running =
            RunningStep::start(&self.handle.worker, |model| Ok((answers.step(model), answers)));
        loop {
            match running.wait()? {
                Report::Progress(progress) if is_abandoned(progress.request) => running.interrupt(),
                Report::Progress(_) => {}
                Report::Done((step, answers)) => {
                    self.answers = Some(answers);
                    return Ok(step);
                }
            }
        }
    }

    pub fn counts(&self) -> Counts {
        self.answers.as_ref().map(|answers| answers.batcher.counts()).unwrap_or_default()
    }

    /// The work and the faults of the pool's policy so far.
    pub fn policy(&self) -> (Vec<PluginStats>, Vec<Fault>) {
        let Some(answers) = &self.answers else { return Default::default() };
        (answers.policy.stats(), answers.batcher.faults().iter().map(Fault::of).collect())
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Other, "the engine has stopped")
}

impl Drop for Batch {
    fn drop(&mut self) {
        if let Some(answers) = self.answers.take() {
            self.handle.worker.send(move |model| answers.close(model));
        }
    }
}

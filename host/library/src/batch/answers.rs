//! A batch's part on the engine's thread: logits become tokens, and those go back into the batch.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use titan_runtime::serving::{Batcher, Prompt, RequestId};
use titan_runtime::{Interrupted, OutOfMemory, header_len};

use super::{Ended, Event, Step};
use crate::error::{Error, ErrorKind, OrKind};
use crate::generation::Delta;
use crate::generator::{Generator, Work};
use crate::model::Model;
use crate::plugins::Plugins;

pub struct Answers {
    pub batcher: Batcher,
    pub policy: Plugins,
    /// These two wait for the next step.
    pub arrivals: Vec<(RequestId, Generator)>,
    pub cancelled: Vec<RequestId>,
    generators: BTreeMap<RequestId, Generator>,
    chunker_swaps: u64,
    /// What the current step has to tell.
    step: Step,
}

impl Answers {
    pub fn new(model: &Model, batcher: Batcher, policy: Plugins) -> Self {
        let (arrivals, cancelled, generators, step) = Default::default();
        let chunker_swaps = model.chunker_swaps;
        Self { batcher, policy, arrivals, cancelled, generators, chunker_swaps, step }
    }

    pub fn step(&mut self, model: &mut Model) -> Step {
        model.refresh_plugins();
        if std::mem::replace(&mut self.chunker_swaps, model.chunker_swaps) != model.chunker_swaps {
            self.batcher.forget_checkpoints(&mut model.runtime);
        }
        for (request, mut generator) in std::mem::take(&mut self.arrivals) {
            let queued = self.queue(model, request, &mut generator);
            self.generators.insert(request, generator);
            if let Err(error) = queued {
                self.end(model, request, Err(error));
            }
        }
        for request in std::mem::take(&mut self.cancelled) {
            self.end(model, request, Ok(()));
        }
        if let Err(error) = self.compute(model).or_kind(ErrorKind::Other) {
            let requests: Vec<_> = self.generators.keys().copied().collect();
            requests.into_iter().for_each(|it| self.end(model, it, Err(error.clone().into())));
            self.step.fatal = Some(error);
        }
        model.is_batching = self.batcher.counts().scheduler.running > 0;
        std::mem::take(&mut self.step)
    }

    pub fn close(self, model: &mut Model) {
        self.batcher.close(&mut model.runtime);
        model.is_batching = false;
    }

    fn queue(
        &mut self,
        model: &mut Model,
        request: RequestId,
        generator: &mut Generator,
    ) -> Result<()> {
        if generator.is_scoring() && model.reads_bytes() {
            let mut score = |model: &mut Model| {
                let sequence = model.open()?;
                let scored = generator.score_apart(model, sequence);
                model.close(sequence);
                scored
            };
            match score(model) {
                Err(error) if error.is::<OutOfMemory>() => {
                    self.batcher.forget_checkpoints(&mut model.runtime);
                    score(model)?;
                }
                scored => scored?,
            }
        }
        let tokens = generator.prompt.tokens();
        let prompt = Prompt {
            header: if model.reads_bytes() { 1 } else { header_len(tokens, &generator.end_tokens) },
            tokens: tokens.to_vec(),
            is_scored: generator.is_scoring(),
            temperature: generator.sampling.temperature,
            seed: generator.sampling.seed,
        };
        self.batcher.submit(&model.runtime, request, prompt).context("the prompt is too long")
    }

    /// One request's failure ends that request alone. An error means that the engine is lost.
    fn compute(&mut self, model: &mut Model) -> Result<()> {
        let (work, mut unscorable) = (Work::begin(model), BTreeMap::new());
        let (vocabulary, input_ids) = (model.vocabulary(), model.input_ids());
        let step = self.batcher.step(&mut model.runtime, &mut |request, rows| {
            let generator = self.generators.get_mut(&request);
            if let Some(Err(error)) = generator.map(|it| it.score(rows, vocabulary, input_ids)) {
                unscorable.entry(request).or_insert(error);
            }
        })?;
        self.step.requests = step.fed.len();
        for &(request, tokens) in &step.fed {
            let is_ready = step.ready.contains(&request);
            let outcome = unscorable.remove(&request).map_or(Ok(()), Err);
            match outcome.and_then(|()| self.advance(model, &work, request, tokens, is_ready)) {
                Ok(true) => {}
                ended => self.end(model, request, ended.map(drop)),
            }
        }
        let Some(error) = step.error else { return Ok(()) };
        if error.is::<Interrupted>() {
            step.failed.iter().for_each(|&request| self.end(model, request, Ok(())));
            return Ok(());
        }
        self.fail(model, &step.failed, model.explain(error))
    }

    /// Returns whether the answer goes on.
    fn advance(
        &mut self,
        model: &Model,
        work: &Work,
        request: RequestId,
        tokens: usize,
        is_ready: bool,
    ) -> Result<bool> {
        let generator = self.generators.get_mut(&request).context("the request is unknown")?;
        generator.cached_tokens = self.batcher.reuse(request).unwrap_or_default().tokens;
        let ready = self.batcher.sequence(request).filter(|_| is_ready);
        let deltas = generator.advance(model, work, tokens, ready)?;
        if let Some(token) = generator.last_token().filter(|_| is_ready && !generator.has_ended()) {
            self.batcher.push(&model.runtime, request, token).or_else(|it| generator.absorb(it))?;
        }
        let goes_on = !generator.has_ended();
        self.tell(request, deltas);
        Ok(goes_on)
    }

    fn fail(
        &mut self,
        model: &mut Model,
        requests: &[RequestId],
        mut error: anyhow::Error,
    ) -> Result<()> {
        if let [request] = *requests
            && let Some(generator) = self.generators.get_mut(&request)
        {
            match generator.absorb(error) {
                Ok(()) => {
                    self.end(model, request, Ok(()));
                    return Ok(());
                }
                Err(same) => error = same,
            }
        }
        let error = Error::classify(&error, ErrorKind::Other);
        requests.iter().for_each(|&request| self.end(model, request, Err(error.clone().into())));
        match error.kind() {
            ErrorKind::OutOfMemory | ErrorKind::ContextFull => Ok(()),
            ErrorKind::PluginFault => Err(error.into()),
            _ => match model.probe() {
                Err(cause) if !cause.is::<OutOfMemory>() => Err(error.into()),
                _ => Ok(()),
            },
        }
    }

    fn end(&mut self, model: &mut Model, request: RequestId, outcome: Result<()>) {
        let Some(mut generator) = self.generators.remove(&request) else { return };
        let ended = outcome.and_then(|()| generator.flush()).map(|held_back| {
            self.tell(request, held_back);
            let (generation, _) = generator.conclude(model, self.batcher.sequence(request));
            let (reuse, keys) = (self.batcher.reuse(request), self.batcher.keys(request).to_vec());
            Box::new(Ended { generation, reuse, keys })
        });
        self.batcher.end(&mut model.runtime, request);
        self.step.events.push((request, Event::End(ended.or_kind(ErrorKind::Other))));
    }

    fn tell(&mut self, request: RequestId, deltas: Vec<Delta>) {
        self.step.events.extend(deltas.into_iter().map(|delta| (request, Event::Delta(delta))));
    }
}

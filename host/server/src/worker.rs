//! Keeps the executor supplied with answers, in order of arrival, and hands out what it computes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::answer::Usage;
use crate::error::Error;
use crate::queue::Job;
use crate::relay::Relay;
use crate::state::ServerState;
use crate::{Answer, AnswerId, Event, Executor, TooLong};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(100);

/// Returns when the queue closes, or when the engine cannot go on.
pub fn work(server: &ServerState, executor: &mut dyn Executor) -> anyhow::Result<()> {
    let mut worker = Worker { server, executor, requests: Vec::new() };
    while !(server.queue.is_closed() && worker.requests.is_empty()) {
        worker.executor.upkeep()?;
        if worker.requests.is_empty() {
            worker.report();
        }
        worker.submit_answers();
        if worker.answers() > 0 {
            worker.step()?;
        }
        worker.end_requests();
    }
    Ok(())
}

struct Worker<'a> {
    server: &'a ServerState,
    executor: &'a mut dyn Executor,
    /// Those that have left the queue, oldest first.
    requests: Vec<Running>,
}

/// A request, with an answer for each sample of each prompt.
struct Running {
    job: Job,
    /// How many of them have been submitted, and those that have not ended.
    submitted: usize,
    relays: BTreeMap<AnswerId, Relay>,
    has_text: bool,
    usage: Usage,
    /// What ends all of its answers, and what the metrics call that.
    failure: Option<(Error, &'static str)>,
}

impl Worker<'_> {
    fn answers(&self) -> usize {
        self.requests.iter().map(|request| request.relays.len()).sum()
    }

    fn submit_answers(&mut self) {
        while self.answers() < self.executor.parallel() {
            if let Some(newest) = self.requests.last_mut().filter(|it| it.has_unsubmitted()) {
                newest.submit(self.server, self.executor);
                continue;
            }
            let patience = if self.requests.is_empty() { UPKEEP_INTERVAL } else { Duration::ZERO };
            let Some(job) = self.server.queue.next(patience) else { break };
            self.requests.push(Running::new(job));
            self.server.metrics.running.set(self.requests.len() as i64);
        }
    }

    fn step(&mut self) -> anyhow::Result<()> {
        self.fail_abandoned();
        for request in self.requests.iter().filter(|request| request.failure.is_some()) {
            request.relays.keys().for_each(|&answer| self.executor.cancel(answer));
        }
        let step = self.executor.step(&|answer| {
            let mut requests = self.requests.iter();
            requests.any(|it| it.relays.contains_key(&answer) && it.is_abandoned(self.server))
        })?;
        if step.batch_size == 0 {
            // The step may have been broken off.
            self.fail_abandoned();
        }
        self.server.metrics.add_step(step.batch_size, self.executor.blocks());
        if step.events.iter().any(|(_, event)| matches!(event, Event::End(_))) {
            self.report();
        }
        for (answer, event) in step.events {
            let mut requests = self.requests.iter_mut();
            if let Some(request) = requests.find(|request| request.relays.contains_key(&answer)) {
                request.take(self.server, answer, event);
            }
        }
        Ok(())
    }

    fn fail_abandoned(&mut self) {
        for request in self.requests.iter_mut().filter(|it| it.is_abandoned(self.server)) {
            request.failure.get_or_insert((Error::shutting_down(), "cancelled"));
        }
    }

    fn end_requests(&mut self) {
        let is_over = |it: &mut Running| it.relays.is_empty() && !it.has_unsubmitted();
        let ended: Vec<_> = self.requests.extract_if(.., is_over).collect();
        // The metrics are updated before a client hears of its end, since it may read them.
        self.server.metrics.running.set(self.requests.len() as i64);
        for Running { job, usage, failure, .. } in ended {
            job.end(failure.map_or(Ok(usage), |(error, _)| Err(error)));
        }
    }

    fn report(&mut self) {
        self.server.metrics.add_work(self.executor.take_work());
        self.server.metrics.set_blocks(self.executor.blocks());
    }
}

impl Running {
    fn new(job: Job) -> Self {
        let usage = Usage { prompt: job.request.prompt_tokens(), ..Usage::default() };
        Self { job, submitted: 0, relays: BTreeMap::new(), has_text: false, usage, failure: None }
    }

    fn is_abandoned(&self, server: &ServerState) -> bool {
        self.job.is_abandoned() || server.queue.is_closed()
    }

    fn has_unsubmitted(&self) -> bool {
        let request = &self.job.request;
        self.failure.is_none() && self.submitted < request.prompts.len() * request.samples
    }

    fn submit(&mut self, server: &ServerState, executor: &mut dyn Executor) {
        let (request, index) = (&self.job.request, self.submitted);
        let mut options = request.options.clone();
        options.seed = options.seed.map(|it| it.wrapping_add((index % request.samples) as u64));
        let submitted = Relay::begin(server, &self.job, index).and_then(|relay| {
            let answer = executor.submit(request.question(index), &options, self.job.arrived);
            Ok((answer.map_err(for_client)?, relay))
        });
        self.submitted += 1;
        match submitted {
            Ok((answer, relay)) => drop(self.relays.insert(answer, relay)),
            Err(error) => {
                self.fail(error);
                server.metrics.finished("error");
            }
        }
    }

    fn take(&mut self, server: &ServerState, id: AnswerId, event: Event) {
        match event {
            Event::Delta(delta) => {
                let Some(relay) = self.relays.get_mut(&id).filter(|_| self.failure.is_none())
                else {
                    return;
                };
                match relay.pass(server, &self.job, delta) {
                    Ok(true) if !std::mem::replace(&mut self.has_text, true) => {
                        server
                            .metrics
                            .first_token
                            .observe(self.job.arrived.elapsed().as_secs_f64());
                    }
                    Ok(_) => {}
                    Err(error) => self.fail(error),
                }
            }
            Event::End(outcome) => {
                let Some(relay) = self.relays.remove(&id) else { return };
                let answer = outcome.map_err(|error| self.fail(for_client(error))).ok();
                answer.iter().for_each(|answer| self.count(server, relay.index, answer));
                if let Some((_, how)) = self.failure {
                    server.metrics.finished(how);
                } else if let Some(Err(error)) = answer.map(|it| relay.end(server, &self.job, &it))
                {
                    self.fail(error);
                }
            }
        }
    }

    fn count(&mut self, server: &ServerState, index: usize, answer: &Answer) {
        let request = &self.job.request;
        server.metrics.add_tokens(request.question(index).encoded.tokens().len(), answer);
        self.usage.cached +=
            if index.is_multiple_of(request.samples) { answer.cached_tokens } else { 0 };
        self.usage.answer += answer.tokens;
        self.usage.reasoning += answer.reasoning_tokens;
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert((error, "error"));
    }
}

fn for_client(error: anyhow::Error) -> Error {
    if error.is::<TooLong>() { Error::too_long(error) } else { Error::internal(error) }
}

//! Continuous batching: steps run back to back, each under one budget of tokens.

use std::collections::VecDeque;

use anyhow::Result;
use titan_hooks::Policy;

use super::pool::Pool;
use super::{Outcome, Sequence, Served, Server, Step};
use crate::StepTimes;
use crate::cost::Batch;
use crate::workload::Workload;

impl Server {
    /// Serves the whole workload. `watch` sees each step, and can end the run with an error.
    pub fn simulate(
        &self,
        workload: &Workload,
        times: &StepTimes,
        policy: Box<dyn Policy>,
        watch: &mut dyn FnMut(&Step) -> Result<()>,
    ) -> Result<Outcome> {
        let block_bytes = times.kv_bytes_per_token.saturating_mul(workload.block_tokens as u64);
        let pool = Pool::new(workload, policy, self.slots(workload)?, block_bytes)?;
        Scheduler::new(self, workload, times, pool).run(watch)
    }
}

struct Scheduler<'a> {
    server: &'a Server,
    workload: &'a Workload,
    times: &'a StepTimes,
    pool: Pool<'a>,
    now_ms: f64,
    /// Both are in order of arrival.
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
    /// How many requests have ever been admitted.
    admitted: usize,
    /// It has a `Served` for each request that has arrived.
    outcome: Outcome,
}

impl<'a> Scheduler<'a> {
    fn new(
        server: &'a Server,
        workload: &'a Workload,
        times: &'a StepTimes,
        pool: Pool<'a>,
    ) -> Self {
        let (waiting, running, outcome) = Default::default();
        Self { server, workload, times, pool, now_ms: 0.0, waiting, running, admitted: 0, outcome }
    }

    fn run(mut self, watch: &mut dyn FnMut(&Step) -> Result<()>) -> Result<Outcome> {
        let slots = self.pool.free;
        while self.take_arrivals() {
            let (mut batch, preemptions) = (Batch::default(), self.outcome.preemptions);
            self.schedule_running(&mut batch)?;
            if self.outcome.preemptions == preemptions {
                self.admit_waiting(&mut batch)?;
            }
            let step_ms = self.times.step_ms(&batch);
            watch(&Step {
                start_ms: self.now_ms,
                end_ms: self.now_ms + step_ms,
                tokens: batch.tokens,
                decodes: batch.decodes,
                running: self.running.len(),
                waiting: self.waiting.len(),
                used_slots: slots - self.pool.free,
            })?;
            self.now_ms += step_ms;
            self.count(&batch, step_ms);
            self.end_step();
        }
        Ok(Outcome { evictions: self.pool.evictions, ..self.outcome })
    }

    /// An idle server skips to the next arrival. False when there is none.
    fn take_arrivals(&mut self) -> bool {
        let to_come = self.workload.requests.iter().enumerate().skip(self.outcome.served.len());
        for (index, request) in to_come {
            let arrival_ms = request.arrival_ms;
            if self.is_idle() {
                self.now_ms = self.now_ms.max(arrival_ms);
            } else if arrival_ms > self.now_ms {
                break;
            }
            self.outcome.served.push(Served { arrival_ms, ..Served::default() });
            self.waiting.push_back(Sequence {
                request: index,
                tokens: request.prompt,
                computed: 0,
                scheduled: 0,
                slots: Vec::new(),
                queued_at_ms: arrival_ms,
            });
        }
        !self.is_idle()
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Where slots run out, the newest request gives up its own, even if it is the one that asks.
    fn schedule_running(&mut self, batch: &mut Batch) -> Result<()> {
        let mut index = 0;
        while let Some(sequence) = self.running.get_mut(index)
            && batch.tokens < self.server.token_budget
        {
            let budget = self.server.token_budget - batch.tokens;
            let count = budget.min(sequence.tokens - sequence.computed);
            if self.pool.extend(sequence, count)? {
                schedule(self.workload, sequence, count, batch);
                index += 1;
            } else if let Some(mut newest) = self.running.pop() {
                // It keeps its outputs, and will compute them again as part of its prompt.
                self.pool.preempt(&mut newest);
                self.waiting.push_front(Sequence { queued_at_ms: self.now_ms, ..newest });
                self.outcome.preemptions += 1;
            }
        }
        Ok(())
    }

    /// Nobody overtakes a request that gets no slots.
    fn admit_waiting(&mut self, batch: &mut Batch) -> Result<()> {
        while batch.tokens < self.server.token_budget
            && self.running.len() < self.server.topology.max_running as usize
            && let Some(sequence) = self.waiting.front_mut()
            && let Some(count) =
                self.pool.admit(sequence, self.server.token_budget - batch.tokens)?
        {
            let served = &mut self.outcome.served[sequence.request];
            if sequence.request == self.admitted {
                served.hit_blocks = sequence.computed / self.workload.block_tokens;
                self.admitted += 1;
            }
            if sequence.tokens == self.workload.requests[sequence.request].prompt {
                served.waiting_ms += self.now_ms - sequence.queued_at_ms;
            }
            schedule(self.workload, sequence, count, batch);
            self.running.extend(self.waiting.pop_front());
        }
        Ok(())
    }

    fn count(&mut self, batch: &Batch, step_ms: f64) {
        self.outcome.steps += 1;
        if batch.decodes > 0 {
            *self.outcome.decode_batches.entry(batch.decodes).or_default() += 1;
        }
        self.outcome.extrapolation.add(self.times, batch, step_ms);
    }

    fn end_step(&mut self) {
        self.running.retain_mut(|sequence| {
            sequence.computed += std::mem::take(&mut sequence.scheduled);
            if sequence.computed < sequence.tokens {
                return true;
            }
            sequence.tokens += 1;
            let request = &self.workload.requests[sequence.request];
            let (served, outputs) =
                (&mut self.outcome.served[sequence.request], sequence.tokens - request.prompt);
            if outputs == 1 {
                served.first_token_ms = self.now_ms;
            }
            let is_done = outputs == self.server.outputs(request);
            if is_done {
                served.last_token_ms = self.now_ms;
                self.pool.release(sequence);
            }
            !is_done
        });
    }
}

fn schedule(workload: &Workload, sequence: &mut Sequence, count: usize, batch: &mut Batch) {
    sequence.scheduled = count;
    let has_output = sequence.tokens > workload.requests[sequence.request].prompt;
    if has_output && sequence.computed + 1 == sequence.tokens {
        batch.add_decode(sequence.computed);
    } else {
        batch.add_chunk(count, sequence.computed);
    }
}

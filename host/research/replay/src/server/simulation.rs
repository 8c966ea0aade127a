//! Drives the server's scheduler with a clock in place of a model. A replica's steps run
//! back to back.

use anyhow::{Result, ensure};
use titan_cache::Slot;
use titan_cache::kv::{Driver, RequestId, Scheduler, Sequence, Settings};
use titan_hooks::Policy;

use super::balancer::{Balancer, MAX_REPLICAS, Routing};
use super::next_uses::NextUses;
use super::{MAX_SLOTS, Outcome, Served, Server, Step};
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
        self.simulate_replicas(workload, times, vec![policy], Routing::RoundRobin, watch)
    }

    /// The same on a replica for each policy. With several, no policy may ask about the future.
    pub fn simulate_replicas(
        &self,
        workload: &Workload,
        times: &StepTimes,
        policies: Vec<Box<dyn Policy>>,
        routing: Routing,
        watch: &mut dyn FnMut(&Step) -> Result<()>,
    ) -> Result<Outcome> {
        ensure!(
            (1..=MAX_REPLICAS).contains(&policies.len()),
            "expected 1 to {MAX_REPLICAS} replicas"
        );
        let block_bytes = times.kv_bytes_per_token.saturating_mul(workload.block_tokens as u64);
        let settings = Settings {
            blocks: self.slots(workload)?,
            block_tokens: workload.block_tokens,
            block_bytes: workload.logged.map_or(block_bytes, |server| server.block_bytes),
            token_budget: self.token_budget,
            max_running: self.topology.max_running as usize,
            strict: true,
        };
        let slots = settings.blocks * policies.len();
        ensure!(
            slots <= MAX_SLOTS,
            "the replicas could fill {slots} blocks; the limit is {MAX_SLOTS}"
        );
        let replica = |policy| {
            let scheduler = Scheduler::new(policy, settings)?;
            Ok(Replica { scheduler, inbox: Vec::new(), step_ends_ms: None })
        };
        let mut replicas = policies.into_iter().map(replica).collect::<Result<Vec<_>>>()?;
        let mut balancer = Balancer::new(routing, workload, settings.max_running);
        let mut run = Run::new(workload, replicas.len());
        loop {
            let step_ends = replicas.iter().filter_map(|replica| replica.step_ends_ms);
            let Some(now_ms) = step_ends.chain(run.next_arrival_ms()).reduce(f64::min) else {
                break;
            };
            run.now_ms = now_ms;
            for replica in &mut replicas {
                if replica.step_ends_ms.take_if(|ends| *ends <= now_ms).is_some() {
                    run.end_step(self, &mut replica.scheduler);
                }
            }
            run.take_arrivals(&mut balancer, &mut replicas);
            for replica in replicas.iter_mut().filter(|replica| replica.step_ends_ms.is_none()) {
                run.start_step(replica, times, watch)?;
            }
        }
        for counts in replicas.iter().map(|replica| replica.scheduler.counts()) {
            run.outcome.preemptions += counts.preemptions;
            run.outcome.evictions += counts.evictions;
        }
        Ok(run.outcome)
    }
}

struct Replica {
    scheduler: Scheduler,
    /// The requests that have arrived since its step began.
    inbox: Vec<RequestId>,
    /// None while it is idle.
    step_ends_ms: Option<f64>,
}

struct Run<'a> {
    workload: &'a Workload,
    next_uses: NextUses,
    now_ms: f64,
    /// For each replica, its unfinished requests.
    loads: Vec<usize>,
    /// For each request, whether it has ever been admitted.
    was_admitted: Vec<bool>,
    /// For each request that has arrived, when it last joined the queue.
    queued_at_ms: Vec<f64>,
    /// It has a `Served` for each of those.
    outcome: Outcome,
}

impl<'a> Run<'a> {
    fn new(workload: &'a Workload, replicas: usize) -> Self {
        Self {
            workload,
            next_uses: NextUses::new(workload),
            now_ms: 0.0,
            loads: vec![0; replicas],
            was_admitted: vec![false; workload.requests.len()],
            queued_at_ms: Vec::new(),
            outcome: Outcome::default(),
        }
    }

    fn next_arrival_ms(&self) -> Option<f64> {
        Some(self.workload.requests.get(self.outcome.served.len())?.arrival_ms)
    }

    fn take_arrivals(&mut self, balancer: &mut Balancer, replicas: &mut [Replica]) {
        while let Some(arrival_ms) = self.next_arrival_ms().filter(|&ms| ms <= self.now_ms) {
            let request = self.outcome.served.len();
            let replica = balancer.choose(self.workload, request, &self.loads);
            self.outcome.served.push(Served { arrival_ms, replica, ..Served::default() });
            self.queued_at_ms.push(arrival_ms);
            self.loads[replica] += 1;
            replicas[replica].inbox.push(request);
        }
    }

    fn start_step(
        &mut self,
        Replica { scheduler, inbox, step_ends_ms }: &mut Replica,
        times: &StepTimes,
        watch: &mut dyn FnMut(&Step) -> Result<()>,
    ) -> Result<()> {
        for request in inbox.drain(..) {
            scheduler.submit(request, self.workload.requests[request].prompt);
        }
        if scheduler.is_idle() {
            return Ok(());
        }
        scheduler.schedule(self)?;
        let (batch, counts) = (self.batch(scheduler.running()), scheduler.counts());
        let step_ms = times.step_ms(&batch);
        self.count(&batch);
        self.outcome.extrapolation.add(times, &batch, step_ms);
        watch(&Step {
            start_ms: self.now_ms,
            end_ms: *step_ends_ms.insert(self.now_ms + step_ms),
            tokens: batch.tokens,
            decodes: batch.decodes,
            running: counts.running,
            waiting: counts.waiting,
            used_slots: counts.used_blocks,
        })
    }

    fn batch(&self, running: &[Sequence]) -> Batch {
        let mut batch = Batch::default();
        for sequence in running.iter().filter(|sequence| sequence.scheduled > 0) {
            let has_output = sequence.tokens > self.workload.requests[sequence.request].prompt;
            if has_output && sequence.computed + 1 == sequence.tokens {
                batch.add_decode(sequence.computed);
            } else {
                batch.add_chunk(sequence.scheduled, sequence.computed);
            }
        }
        batch
    }

    fn count(&mut self, batch: &Batch) {
        self.outcome.steps += 1;
        if batch.decodes > 0 {
            *self.outcome.decode_batches.entry(batch.decodes).or_default() += 1;
        }
    }

    fn end_step(&mut self, server: &Server, scheduler: &mut Scheduler) {
        let mut ended = Vec::new();
        scheduler.end_step(|sequence| {
            let request = &self.workload.requests[sequence.request];
            let (served, outputs) =
                (&mut self.outcome.served[sequence.request], sequence.tokens - request.prompt);
            if outputs == 1 {
                served.first_token_ms = self.now_ms;
            }
            if outputs == server.outputs(request) {
                served.last_token_ms = self.now_ms;
                self.loads[served.replica] -= 1;
                ended.push(sequence.request);
            }
        });
        ended.into_iter().for_each(|request| scheduler.remove(self, request));
    }
}

impl Driver for Run<'_> {
    fn key(&self, request: RequestId, depth: usize) -> Option<u64> {
        self.workload.keys_of(request).get(depth).map(|&key| self.workload.policy_key(key))
    }

    fn next_use(&self, request: RequestId, depth: usize) -> Option<u64> {
        self.next_uses.next_use(*self.workload.keys_of(request).get(depth)?)
    }

    fn reusable(&mut self, waiting: &Sequence, hits: &[Slot], _: &[Sequence]) -> Option<usize> {
        let request = &self.workload.requests[waiting.request];
        Some(if request.is_scored && waiting.tokens == request.prompt { 0 } else { hits.len() })
    }

    fn admit(&mut self, sequence: &Sequence) -> Result<bool> {
        let served = &mut self.outcome.served[sequence.request];
        if !std::mem::replace(&mut self.was_admitted[sequence.request], true) {
            served.hit_blocks = sequence.slots.len();
        }
        if sequence.tokens == self.workload.requests[sequence.request].prompt {
            served.waiting_ms += self.now_ms - self.queued_at_ms[sequence.request];
        }
        self.next_uses.admit(self.workload, sequence.request);
        Ok(true)
    }

    fn preempt(&mut self, sequence: &Sequence) {
        self.queued_at_ms[sequence.request] = self.now_ms;
        self.next_uses.enqueue(self.workload, sequence.request, sequence.tokens);
    }
}

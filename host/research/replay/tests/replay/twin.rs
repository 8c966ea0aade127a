//! The rules of the pool and the scheduler once more, in the plainest way, with LRU built in.

use std::collections::VecDeque;

use titan_replay::{Served, Server, Step};

use crate::support::{BLOCK, Request};

#[derive(Default)]
pub struct Twin {
    pub served: Vec<Served>,
    pub steps: Vec<Step>,
    pub evictions: u64,
    pub preemptions: u64,
    /// Each slot's references, and the prefix that it holds.
    slots: Vec<(usize, Option<Vec<u64>>)>,
    free: VecDeque<usize>,
}

#[derive(Clone, Default)]
struct Job {
    index: usize,
    computed: usize,
    outputs: usize,
    slots: Vec<usize>,
    queued_at: f64,
    has_run: bool,
}

impl Twin {
    /// The requests are in order, and the first arrives at 0.
    pub fn run(requests: &[Request], server: Server) -> Self {
        let (slots, free) = (vec![(0, None); server.blocks], (0..server.blocks).collect());
        let mut twin = Self { slots, free, ..Self::default() };
        let (mut waiting, mut running, mut now) = (VecDeque::<Job>::new(), Vec::<Job>::new(), 0.0);
        let left = |job: &Job| requests[job.index].prompt + job.outputs - job.computed;
        while twin.served.len() < requests.len() || waiting.len() + running.len() > 0 {
            if waiting.len() + running.len() == 0 {
                now = requests[twin.served.len()].arrival_ms.max(now);
            }
            while let Some(next) = requests.get(twin.served.len()).filter(|r| r.arrival_ms <= now) {
                let (index, arrival_ms) = (twin.served.len(), next.arrival_ms);
                waiting.push_back(Job { index, queued_at: arrival_ms, ..Job::default() });
                twin.served.push(Served { arrival_ms, ..Served::default() });
            }

            let (mut budget, mut decodes, mut at, mut preempted) =
                (server.token_budget, 0, 0, false);
            while at < running.len() && budget > 0 {
                let job = &mut running[at];
                let (count, is_decode) = (left(job).min(budget), left(job) == 1 && job.outputs > 0);
                if twin.take(job, &requests[job.index], count) {
                    (budget, decodes, at) =
                        (budget - count, decodes + usize::from(is_decode), at + 1);
                } else {
                    let mut job = running.pop().unwrap();
                    twin.release(&mut job);
                    waiting.push_front(Job { computed: 0, queued_at: now, ..job });
                    (twin.preemptions, preempted) = (twin.preemptions + 1, true);
                }
            }
            while !preempted && budget > 0 && running.len() < server.topology.max_running as usize {
                let Some(mut job) = waiting.front().cloned() else { break };
                let request = &requests[job.index];
                let holder = |depth: usize| {
                    let prefix = &request.ids[..=depth];
                    twin.slots.iter().position(|slot| slot.1.as_deref() == Some(prefix))
                };
                let most = (request.prompt / BLOCK).min((left(&job) - 1) / BLOCK);
                job.slots = (0..most).map_while(holder).collect();
                job.computed = BLOCK * job.slots.len();
                let (hits, count) = (job.slots.len(), left(&job).min(budget));
                let is_decode = left(&job) == 1 && job.outputs > 0;
                if !twin.admit(&mut job, request, count) {
                    break;
                }
                let served = &mut twin.served[job.index];
                served.hit_blocks += if job.has_run { 0 } else { hits };
                served.waiting_ms += if job.outputs == 0 { now - job.queued_at } else { 0.0 };
                (budget, decodes) = (budget - count, decodes + usize::from(is_decode));
                waiting.pop_front();
                running.push(Job { has_run: true, ..job });
            }

            let (start_ms, tokens) = (now, server.token_budget - budget);
            now += 10.0 + tokens as f64;
            let used_slots = twin.slots.iter().filter(|slot| slot.0 > 0).count();
            assert_eq!(used_slots + twin.free.len(), server.blocks);
            let (queued, active) = (waiting.len(), running.len());
            twin.steps.push(Step {
                start_ms,
                end_ms: now,
                tokens,
                decodes,
                running: active,
                waiting: queued,
                used_slots,
            });
            running.retain_mut(|job| {
                if left(job) > 0 {
                    return true;
                }
                job.outputs += 1;
                let served = &mut twin.served[job.index];
                served.first_token_ms = if job.outputs == 1 { now } else { served.first_token_ms };
                served.last_token_ms = now;
                let is_done = server.prefill_only || job.outputs == requests[job.index].outputs;
                if is_done {
                    twin.release(job);
                }
                !is_done
            });
        }
        twin
    }

    fn admit(&mut self, job: &mut Job, request: &Request, count: usize) -> bool {
        let before = (self.slots.clone(), self.free.clone());
        job.slots.iter().for_each(|&slot| self.slots[slot].0 += 1);
        self.free.retain(|slot| !job.slots.contains(slot));
        let fits = self.take(job, request, count);
        if !fits {
            (self.slots, self.free) = before;
        }
        fits
    }

    fn take(&mut self, job: &mut Job, request: &Request, count: usize) -> bool {
        let lacking = (job.computed + count).div_ceil(BLOCK) - job.slots.len();
        if lacking > self.free.len() {
            return false;
        }
        for slot in self.free.drain(..lacking) {
            let (references, key) = std::mem::replace(&mut self.slots[slot], (1, None));
            assert_eq!(references, 0);
            self.evictions += u64::from(key.is_some());
            job.slots.push(slot);
        }
        job.computed += count;
        for depth in 0..job.computed.min(request.prompt) / BLOCK {
            self.slots[job.slots[depth]].1 = Some(request.ids[..=depth].to_vec());
        }
        true
    }

    fn release(&mut self, job: &mut Job) {
        while let Some(slot) = job.slots.pop() {
            self.slots[slot].0 -= 1;
            self.free.extend((self.slots[slot].0 == 0).then_some(slot));
        }
    }
}

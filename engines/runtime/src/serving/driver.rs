//! Carries out the scheduler's decisions on the runtime.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Error, Result};
use titan_cache::Slot;
use titan_cache::kv::{self, RequestId, Scheduler, Sequence};
use titan_models::Feed;
use titan_ops::{KV_BLOCK, OutOfMemory};

use super::ScoreSink;
use super::job::{Job, Reuse, Stop};
use super::prefix_cache::{PrefixCache, positions_of};
use super::restore::{Prefix, Source};
use crate::{Input, Interrupted, Runtime, SequenceId};

/// A checkpoint where two requests part is worth its step if it saves this many tokens.
const MIN_BRANCH_TOKENS: usize = 2 * KV_BLOCK;

pub struct Driver<'a> {
    runtime: &'a mut Runtime,
    jobs: &'a mut BTreeMap<RequestId, Job>,
    cache: &'a mut PrefixCache,
    /// Of the request that is to be admitted: its prefix, and the tokens that it shares with others.
    plan: (Prefix, usize),
    /// A request that could not be started.
    pub refusal: Option<(RequestId, Error)>,
}

/// One request's part of a step.
pub struct Piece {
    pub request: RequestId,
    pub positions: Range<usize>,
    sequence: SequenceId,
    feed: Feed,
}

impl<'a> Driver<'a> {
    pub fn new(
        runtime: &'a mut Runtime,
        jobs: &'a mut BTreeMap<RequestId, Job>,
        cache: &'a mut PrefixCache,
    ) -> Self {
        Self { runtime, jobs, cache, plan: Default::default(), refusal: None }
    }

    /// The scheduler counts only whole blocks as cached, so a sequence may have some of the tokens
    /// that it is given. Both then end each step where `replay` does.
    pub fn piece(&self, scheduled: &Sequence) -> Option<Piece> {
        let job = &self.jobs[&scheduled.request];
        let positions = self.len(job)..scheduled.computed + scheduled.scheduled;
        // A model with stages reads an answer only as it wrote it: after a whole prompt, by tokens.
        let ends = positions.end == job.tokens.len()
            || (self.runtime.has_stages() && positions.end >= job.prompt_len);
        let feed = match (job.unscored.is_empty(), ends) {
            (false, false) => Feed::Text,
            (false, true) => Feed::TextEnd,
            (true, false) => Feed::Prompt,
            (true, true) if positions.len() == 1 && positions.start >= job.prompt_len => {
                Feed::Decode
            }
            (true, true) => Feed::PromptEnd,
        };
        let sequence = job.sequence.filter(|_| !positions.is_empty())?;
        Some(Piece { request: scheduled.request, positions, sequence, feed })
    }

    /// `alone` is the request that has had the latest steps to itself, if there is one.
    pub fn run(
        &mut self,
        pieces: &[Piece],
        alone: &mut Option<RequestId>,
        sink: &mut ScoreSink,
    ) -> Result<()> {
        match pieces {
            [] => return Ok(()),
            [only] if *alone == Some(only.request) => {}
            // The experts' plugins follow one sequence at a time.
            [only] => {
                *alone = Some(only.request);
                self.runtime.experts.as_mut().map_or(Ok(()), |it| it.begin_sequence())?;
            }
            _ => *alone = None,
        }
        let tokens: Vec<_> = pieces
            .iter()
            .map(|it| self.jobs[&it.request].tokens[it.positions.clone()].to_vec())
            .collect();
        let input = |(piece, tokens): (&Piece, _)| Input {
            sequence: piece.sequence,
            tokens,
            feed: piece.feed,
        };
        let inputs: Vec<_> =
            pieces.iter().zip(tokens.iter().map(Vec::as_slice)).map(input).collect();
        let vocabulary = self.runtime.model.shape.vocabulary;
        let mut positions: Vec<_> = pieces.iter().map(|piece| piece.positions.start).collect();
        self.runtime.step_scoring(&inputs, &mut |id, rows| {
            let index =
                pieces.iter().position(|piece| piece.sequence == id).context("no request")?;
            let (request, position) = (pieces[index].request, &mut positions[index]);
            let job = self.jobs.get_mut(&request).context("no request")?;
            for logits in rows.chunks(vocabulary) {
                // After a preemption, some positions are computed a second time.
                if job.unscored.contains(position) {
                    job.unscored.start += 1;
                    sink(request, logits);
                }
                *position += 1;
            }
            Ok(())
        })
    }

    /// Whether a step was refused for its memory or interrupted, and left its sequences as they were.
    pub fn is_intact(&self, pieces: &[Piece], error: &Error) -> bool {
        let is_intact = |it: &Piece| self.runtime.tokens(it.sequence).len() == it.positions.start;
        (error.is::<OutOfMemory>() || error.is::<Interrupted>()) && pieces.iter().all(is_intact)
    }

    /// If the error is a lack of memory, gives up that much of the cache. False if that is empty.
    pub fn shed(&mut self, scheduler: &mut Scheduler, error: &Error) -> Result<bool> {
        let Some(shortage) = error.downcast_ref::<OutOfMemory>() else { return Ok(false) };
        let held = self.cache.held().bytes;
        let allowed =
            held.saturating_sub(shortage.needed.saturating_sub(shortage.available).max(1));
        while self.cache.held().bytes > allowed
            && (self.cache.checkpoints.drop_least_valuable(|_| true) || scheduler.evict(self)?)
        {
        }
        self.runtime.set_cached(self.cache.held());
        Ok(self.cache.held().bytes < held)
    }

    /// Takes a checkpoint if a running sequence has reached its next stop.
    pub fn pass_stop(&mut self, running: &Sequence) {
        let len = self.len(&self.jobs[&running.request]);
        let Some(job) = self.jobs.get_mut(&running.request) else { return };
        if let Some((stop, id)) = job.stops.pop_if(|stop| stop.len == len).zip(job.sequence) {
            warn_if_lost(self.cache.checkpoint(self.runtime, (job, id), running, stop));
        }
    }

    /// How many tokens a job's sequence has.
    fn len(&self, job: &Job) -> usize {
        job.sequence.map_or(0, |id| self.runtime.tokens(id).len())
    }

    /// Where each of these leading blocks is. None if one is still being computed.
    fn sources(&self, hits: &[Slot], running: &[Sequence]) -> Option<Vec<Source>> {
        let mut sources = Vec::new();
        for (depth, slot) in hits.iter().enumerate() {
            let holders = running.iter().filter(|other| other.slots.get(depth) == Some(slot));
            let holder = holders.map(|it| &self.jobs[&it.request]).max_by_key(|job| self.len(job));
            sources.push(match holder {
                Some(job) if self.len(job) < positions_of(depth).end => return None,
                Some(job) => Source::Running(job.sequence?),
                None if self.cache.blocks.contains_key(slot) => Source::Cached(*slot),
                None => break,
            });
        }
        Some(sources)
    }

    /// Where a sequence that starts with `len` tokens must stop for a checkpoint, the nearest last.
    fn stops(&self, job: &Job, len: usize, shared: usize) -> Vec<Stop> {
        if self.cache.hashing.is_none() || !self.runtime.needs_checkpoints() {
            return Vec::new();
        }
        let answer = Stop { len: job.answer_start, is_branch: false };
        let is_worth_it = shared >= len + MIN_BRANCH_TOKENS && shared < answer.len;
        let branch = is_worth_it.then_some(Stop { len: shared, is_branch: true });
        [answer].into_iter().chain(branch).filter(|stop| stop.len > len).collect()
    }
}

impl kv::Driver for Driver<'_> {
    fn key(&self, request: RequestId, depth: usize) -> Option<u64> {
        self.jobs[&request].keys.get(depth).copied()
    }

    fn reusable(
        &mut self,
        waiting: &Sequence,
        hits: &[Slot],
        running: &[Sequence],
    ) -> Option<usize> {
        let job = &self.jobs[&waiting.request];
        let limit = match job.unscored.is_empty() {
            false => job.unscored.start,
            true if self.runtime.has_stages() => job.prompt_len - 1,
            true => job.tokens.len() - 1,
        };
        let sources = self.sources(&hits[..hits.len().min(limit / KV_BLOCK)], running)?;
        let prefix = self.cache.find(self.runtime, job, limit, sources);
        // Several samples of one prompt wait for the first one's checkpoint.
        let will_help = |other: &Job| {
            let mut stops =
                other.stops.iter().filter(|it| (prefix.len + 1..=limit).contains(&it.len));
            stops.any(|stop| other.tokens[..stop.len] == job.tokens[..stop.len])
        };
        if running.iter().any(|other| will_help(&self.jobs[&other.request])) {
            return None;
        }
        self.plan = (prefix, hits.len() * KV_BLOCK);
        Some(self.plan.0.len / KV_BLOCK)
    }

    fn admit(&mut self, sequence: &Sequence) -> Result<bool> {
        let ((prefix, shared), request) = (std::mem::take(&mut self.plan), sequence.request);
        let id = match self.cache.restore(
            self.runtime,
            &self.jobs[&request],
            &prefix,
            &sequence.slots,
        ) {
            Ok(Some(id)) => id,
            outcome => {
                self.refusal = outcome.err().map(|error| (request, error));
                return Ok(false);
            }
        };
        self.runtime.entry_mut(id)?.request = request;
        let stops = self.stops(&self.jobs[&request], prefix.len, shared);
        let (hit_blocks, stored_blocks) = (sequence.slots.len(), prefix.stored_blocks());
        self.jobs.entry(request).and_modify(|job| {
            (job.sequence, job.stops) = (Some(id), stops);
            job.reuse.get_or_insert(Reuse { tokens: prefix.len, hit_blocks, stored_blocks });
        });
        Ok(true)
    }

    fn step_limit(&self, sequence: &Sequence) -> usize {
        let job = &self.jobs[&sequence.request];
        let (len, runtime) = (self.len(job), &*self.runtime);
        let limit = match job.stops.last() {
            Some(stop) => stop.len,
            None if runtime.has_stages() => job.prompt_len.max(len + 1),
            None => usize::MAX,
        };
        // The scheduler's budget may be that of a long step, which the memory must allow.
        job.sequence
            .map_or(limit, |id| limit.min(len + runtime.step_len(id, sequence.tokens - len)))
    }

    fn resumes_from_any_block(&self) -> bool {
        self.cache.hashing.is_some() && !self.runtime.needs_checkpoints()
    }

    fn preempt(&mut self, sequence: &Sequence) {
        tracing::debug!(request = sequence.request, tokens = sequence.computed, "preempted");
    }

    fn release(&mut self, sequence: &Sequence, cached: &[usize]) {
        let Some(job) = self.jobs.get_mut(&sequence.request) else { return };
        job.stops.clear();
        if let Some(id) = job.sequence.take() {
            warn_if_lost(self.cache.keep(self.runtime, (job, id), sequence, cached));
            self.runtime.close(id);
            self.runtime.set_cached(self.cache.held());
        }
    }

    fn evict(&mut self, slot: Slot) {
        if self.cache.blocks.remove(&slot).is_some() {
            self.runtime.set_cached(self.cache.held());
        }
    }
}

fn warn_if_lost(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("a prefix could not be cached, and will be computed again: {error:#}");
    }
}

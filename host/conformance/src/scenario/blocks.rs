//! A policy in a server's KV cache: requests that overlap in time and share prefixes.

use std::collections::VecDeque;

use anyhow::Result;
use titan_cache::{Block, BlockCache, Slot};
use titan_hooks::Signal;

use super::{Harness, Scenario};
use crate::noise;

const REQUESTS: usize = 80;
const CONVERSATIONS: usize = 6;
/// The most blocks in a prompt. Its answer takes one more.
const MAX_PROMPT_BLOCKS: usize = 5;
/// The first request never ends, and two others run beside it.
const MAX_RUNNING: usize = 3;
const CAPACITY: usize = MAX_RUNNING * (MAX_PROMPT_BLOCKS + 1);

pub struct Blocks;

fn prompt_blocks(request: usize) -> usize {
    1 + noise::below(MAX_PROMPT_BLOCKS, [0, request])
}

/// Every conversation starts with the same block.
fn key(request: usize, depth: usize) -> u64 {
    let conversation = noise::below(CONVERSATIONS, [1, request]);
    noise::bits([depth, if depth == 0 { 0 } else { conversation }])
}

fn block(request: usize, depth: usize) -> Block {
    let uses =
        |&later: &usize| depth < prompt_blocks(later) && key(later, depth) == key(request, depth);
    Block {
        key: Some(key(request, depth)),
        parent: depth.checked_sub(1).map(|depth| key(request, depth)),
        depth: depth as u32,
        next_use: (request + 1..REQUESTS).find(uses).map(|later| later as u64),
    }
}

/// Pins a prompt's blocks, cached or not, and an empty one for its answer.
fn admit(cache: &mut BlockCache, request: usize) -> Result<Vec<Slot>> {
    let (length, mut held) = (prompt_blocks(request), Vec::new());
    while held.len() < length
        && let Some(slot) =
            (0..CAPACITY).find(|&slot| cache.key(slot) == Some(key(request, held.len())))
    {
        cache.update(slot, block(request, held.len()));
        cache.hit(slot);
        held.push(slot);
    }
    let missing = (held.len()..length).map(|depth| block(request, depth));
    let answer = Block { key: None, next_use: None, ..block(request, length) };
    held.extend(cache.insert(&missing.chain([answer]).collect::<Vec<_>>())?);
    Ok(held)
}

fn finish(cache: &mut BlockCache, request: usize, mut held: Vec<Slot>) {
    match noise::below(3, [2, request]) {
        // The answer filled its block, which gains a key that another block may have too.
        0 => cache.update(held[held.len() - 1], block(request, held.len() - 1)),
        1 => held.pop().into_iter().for_each(|slot| cache.remove(slot)),
        _ => {}
    }
    held.into_iter().rev().for_each(|slot| cache.release(slot));
}

impl Scenario for Blocks {
    fn signals(&self, _: &[Signal]) -> Vec<Signal> {
        vec![Signal::Prefixes, Signal::Future]
    }

    fn size(&self) -> (usize, &'static str) {
        (REQUESTS, "request")
    }

    fn run(&self, harness: &Harness<'_>) -> Result<()> {
        let policy = harness.journal.policy(harness.instance.policy()?);
        let mut cache = BlockCache::new(policy, CAPACITY, 1 << 20)?;
        (harness.ready)()?;
        cache.begin_sequence()?;
        let mut running = VecDeque::new();
        for request in 0..REQUESTS {
            harness.journal.at(format!("request {request}"));
            running.push_back((request, admit(&mut cache, request)?));
            if running.len() == MAX_RUNNING
                && let Some((request, held)) = running.remove(1)
            {
                finish(&mut cache, request, held);
            }
        }
        Ok(())
    }
}

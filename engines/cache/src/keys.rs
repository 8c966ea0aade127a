//! A cache of plain keys, each of size 1: the setting of the literature on cache policies.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use titan_hooks::{Arrival, CacheShape, CacheView, EventKind, Fault, NoRouting, Policy, Residency};

use crate::evictor::Evictor;
use crate::faults::Faults;
use crate::slots::{Slot, Slots};

/// Events wait for the next eviction, or until there are this many.
const MAX_EVENTS: usize = 1024;
const NEVER: u32 = u32::MAX;

/// Keys in the order of their use.
pub struct KeyTrace {
    keys: Vec<u64>,
    /// For each use, the position of that key's next one.
    next_uses: Vec<u32>,
    distinct: usize,
}

impl KeyTrace {
    pub fn new(keys: Vec<u64>) -> Result<Self> {
        ensure!(!keys.is_empty(), "there are no keys");
        ensure!(keys.len() <= NEVER as usize, "there are more than {NEVER} keys");
        let mut soonest = FxHashMap::default();
        let mut next_uses = vec![NEVER; keys.len()];
        for (position, &key) in keys.iter().enumerate().rev() {
            next_uses[position] = soonest.insert(key, position as u32).unwrap_or(NEVER);
        }
        Ok(Self { keys, next_uses, distinct: soonest.len() })
    }
}

/// Replays a trace, starting empty and admitting every miss. A policy's fault is an error.
pub struct KeyCache<'a> {
    trace: &'a KeyTrace,
    pool: Pool,
    directory: FxHashMap<u64, Slot>,
    evictor: Evictor,
    faults: Faults,
    accesses: usize,
    misses: usize,
}

struct Pool {
    slots: Slots,
    /// For each slot, the position of its key's next use.
    next_uses: Vec<u32>,
}

impl<'a> KeyCache<'a> {
    /// The pool gets no more slots than the trace can fill.
    pub fn new(trace: &'a KeyTrace, policy: Box<dyn Policy>, capacity: usize) -> Result<Self> {
        ensure!(capacity > 0, "the capacity must be at least 1");
        let capacity = capacity.min(trace.distinct);
        let shape = CacheShape { pools: 1, capacity: capacity as u32, model: None };
        let (mut evictor, mut faults) = (Evictor::new(policy, shape)?, Faults::new(true));
        evictor.begin_sequence(&mut faults)?;
        Ok(Self {
            trace,
            pool: Pool { slots: Slots::new(1, capacity), next_uses: vec![NEVER; capacity] },
            directory: FxHashMap::default(),
            evictor,
            faults,
            accesses: 0,
            misses: 0,
        })
    }

    pub fn accesses(&self) -> usize {
        self.accesses
    }

    pub fn misses(&self) -> usize {
        self.misses
    }

    /// Uses up to `count` more keys, and returns whether any are left.
    pub fn replay(&mut self, count: usize) -> Result<bool, Fault> {
        let left = self.trace.keys.len() - self.accesses;
        for _ in 0..count.min(left) {
            self.access()?;
        }
        if count >= left {
            self.step(&[])?;
        }
        Ok(count < left)
    }

    fn access(&mut self) -> Result<(), Fault> {
        let key = self.trace.keys[self.accesses];
        let slot = match self.directory.get(&key) {
            Some(&slot) => {
                self.pool.slots.hit(slot);
                slot
            }
            None => self.admit(key)?,
        };
        self.pool.next_uses[slot] = self.trace.next_uses[self.accesses];
        self.pool.slots.release(slot);
        self.accesses += 1;
        if self.pool.slots.events(0).len() >= MAX_EVENTS {
            self.step(&[])?;
        }
        Ok(())
    }

    fn admit(&mut self, key: u64) -> Result<Slot, Fault> {
        if self.pool.slots.free(0) == 0 {
            self.step(&[Arrival { key: Some(key), guess: false }])?;
        }
        let slot = self.pool.slots.insert(0, Some(key), EventKind::Insert);
        self.directory.insert(key, slot);
        self.misses += 1;
        Ok(slot)
    }

    fn step(&mut self, arrivals: &[Arrival]) -> Result<(), Fault> {
        let Self { pool, evictor, faults, .. } = self;
        let victims = evictor.step(&pool.slots, 0, arrivals, pool, &NoRouting, faults)?;
        pool.slots.clear_events(0);
        for key in victims.iter().filter_map(|&victim| pool.slots.evict(victim)) {
            self.directory.remove(&key);
        }
        Ok(())
    }
}

impl Residency for Pool {}

impl CacheView for Pool {
    fn capacity(&self, pool: u32) -> u32 {
        self.slots.capacity(pool as usize) as u32
    }

    fn size(&self, entry: u64) -> Option<u64> {
        self.slots.find(entry).map(|_| 1)
    }

    fn next_use(&self, entry: u64) -> Option<u64> {
        let position = self.next_uses[self.slots.find(entry)?];
        (position != NEVER).then_some(position.into())
    }
}

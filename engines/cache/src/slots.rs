//! Pools of slots, and the log of events that their policy has yet to hear.

use std::collections::VecDeque;

use titan_hooks::{Event, EventKind};

/// A slot's index among all pools, which is also its entry's id for the policy.
pub type Slot = usize;

#[derive(Clone, Copy)]
struct Entry {
    key: Option<u64>,
    pins: u32,
    released_at: u64,
}

struct Pool {
    free: VecDeque<Slot>,
    retired: Vec<Slot>,
    evictable: usize,
    events: Vec<Event>,
}

pub(crate) struct Slots {
    entries: Vec<Option<Entry>>,
    pools: Vec<Pool>,
    per_pool: usize,
    releases: u64,
}

impl Slots {
    pub fn new(pools: usize, per_pool: usize) -> Self {
        let pool = |index: usize| Pool {
            free: (index * per_pool..(index + 1) * per_pool).collect(),
            retired: Vec::new(),
            evictable: 0,
            events: Vec::with_capacity(256),
        };
        Self {
            entries: vec![None; pools * per_pool],
            pools: (0..pools).map(pool).collect(),
            per_pool,
            releases: 0,
        }
    }

    pub fn pools(&self) -> usize {
        self.pools.len()
    }

    pub fn pool_of(&self, slot: Slot) -> usize {
        slot / self.per_pool
    }

    pub fn capacity(&self, pool: usize) -> usize {
        self.pools.get(pool).map_or(0, |pool| self.per_pool - pool.retired.len())
    }

    /// The slots that each pool started with, which it never exceeds.
    pub fn initial_capacity(&self) -> usize {
        self.per_pool
    }

    pub fn free(&self, pool: usize) -> usize {
        self.pools[pool].free.len()
    }

    /// How many entries could be inserted without releasing any.
    pub fn room(&self, pool: usize) -> usize {
        self.free(pool) + self.pools[pool].evictable
    }

    /// The slot of a live entry, from an id that may have come from a plugin.
    pub fn find(&self, entry: u64) -> Option<Slot> {
        let slot = usize::try_from(entry).ok()?;
        self.entries.get(slot)?.map(|_| slot)
    }

    pub fn key(&self, slot: Slot) -> Option<u64> {
        self.entries[slot]?.key
    }

    pub fn set_key(&mut self, slot: Slot, key: Option<u64>) {
        self.entry(slot).key = key;
    }

    pub fn is_pinned(&self, slot: Slot) -> bool {
        self.entries[slot].is_some_and(|entry| entry.pins > 0)
    }

    /// The pool's unpinned entries, each with the time of its last release.
    pub fn evictable(&self, pool: usize) -> impl Iterator<Item = (u64, Slot)> {
        (pool * self.per_pool..(pool + 1) * self.per_pool).filter_map(|slot| {
            self.entries[slot]
                .filter(|entry| entry.pins == 0)
                .map(|entry| (entry.released_at, slot))
        })
    }

    pub fn events(&self, pool: usize) -> &[Event] {
        &self.pools[pool].events
    }

    pub fn clear_events(&mut self, pool: usize) {
        self.pools[pool].events.clear();
    }

    /// Replaces the events with those that bring a new policy up to date: each entry's insert and
    /// release, least recent first. No entry may be pinned.
    pub fn replay_events(&mut self) {
        for pool in 0..self.pools() {
            self.clear_events(pool);
            let mut entries: Vec<_> = self.evictable(pool).collect();
            entries.sort_unstable();
            for (_, slot) in entries {
                self.log(slot, EventKind::Insert);
                self.log(slot, EventKind::Release);
            }
        }
    }

    /// Fills a free slot, which the caller has made sure of. The entry starts pinned.
    pub fn insert(&mut self, pool: usize, key: Option<u64>, kind: EventKind) -> Slot {
        let slot = self.pools[pool].free.pop_front().expect("room was made");
        self.entries[slot] = Some(Entry { key, pins: 1, released_at: 0 });
        self.log(slot, kind);
        slot
    }

    pub fn hit(&mut self, slot: Slot) {
        self.log(slot, EventKind::Hit);
        self.pin(slot);
    }

    pub fn pin(&mut self, slot: Slot) {
        let entry = self.entry(slot);
        entry.pins += 1;
        if entry.pins == 1 {
            self.pool(slot).evictable -= 1;
            self.log(slot, EventKind::Pin);
        }
    }

    pub fn release(&mut self, slot: Slot) {
        self.releases += 1;
        let now = self.releases;
        let entry = self.entry(slot);
        entry.pins -= 1;
        if entry.pins == 0 {
            entry.released_at = now;
            self.pool(slot).evictable += 1;
            self.log(slot, EventKind::Release);
        }
    }

    /// Drops an entry that the policy did not name.
    pub fn remove(&mut self, slot: Slot) -> Option<u64> {
        self.log(slot, EventKind::Remove);
        self.evict(slot)
    }

    /// Drops an entry and returns its key.
    pub fn evict(&mut self, slot: Slot) -> Option<u64> {
        let entry = self.entries[slot].take().expect("the slot is filled");
        let pool = self.pool(slot);
        pool.evictable -= usize::from(entry.pins == 0);
        pool.free.push_back(slot);
        entry.key
    }

    /// Takes a free slot out of use.
    pub fn retire(&mut self, pool: usize) -> Slot {
        let pool = &mut self.pools[pool];
        let slot = pool.free.pop_back().expect("room was made");
        pool.retired.push(slot);
        slot
    }

    /// Makes a retired slot free again, if the pool has one.
    pub fn reinstate(&mut self, pool: usize) -> Option<Slot> {
        let pool = &mut self.pools[pool];
        pool.retired.pop().inspect(|&slot| pool.free.push_back(slot))
    }

    fn entry(&mut self, slot: Slot) -> &mut Entry {
        self.entries[slot].as_mut().expect("the slot is filled")
    }

    fn pool(&mut self, slot: Slot) -> &mut Pool {
        &mut self.pools[slot / self.per_pool]
    }

    fn log(&mut self, slot: Slot, kind: EventKind) {
        let event = Event { kind, entry: slot as u64, key: self.key(slot) };
        self.pool(slot).events.push(event);
    }
}

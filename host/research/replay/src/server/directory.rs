//! Which slots hold which keys. Where several hold one, the lowest is hit.

use std::collections::BTreeSet;

use titan_cache::Slot;

use crate::workload::Key;

pub struct Directory {
    /// For each key.
    lowest: Vec<Option<u32>>,
    spares: BTreeSet<(Key, u32)>,
    /// For each slot.
    keys: Vec<Option<Key>>,
}

impl Directory {
    pub fn new(keys: usize, slots: usize) -> Self {
        Self { lowest: vec![None; keys], spares: BTreeSet::new(), keys: vec![None; slots] }
    }

    pub fn find(&self, key: Key) -> Option<Slot> {
        self.lowest[key as usize].map(|slot| slot as Slot)
    }

    pub fn key(&self, slot: Slot) -> Option<Key> {
        self.keys[slot]
    }

    /// The slot has no key.
    pub fn add(&mut self, key: Key, slot: Slot) {
        self.keys[slot] = Some(key);
        let (lowest, slot) = (&mut self.lowest[key as usize], slot as u32);
        self.spares.extend(lowest.map(|other| (key, other.max(slot))));
        *lowest = Some(lowest.map_or(slot, |other| other.min(slot)));
    }

    /// Returns the key that the slot had.
    pub fn clear(&mut self, slot: Slot) -> Option<Key> {
        let key = self.keys[slot].take()?;
        if !self.spares.remove(&(key, slot as u32)) {
            let heir = self.spares.range((key, 0)..=(key, u32::MAX)).next().copied();
            self.lowest[key as usize] =
                heir.and_then(|heir| self.spares.take(&heir)).map(|it| it.1);
        }
        Some(key)
    }
}

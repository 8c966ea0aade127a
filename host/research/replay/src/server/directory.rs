//! Which slots hold which keys. Where several hold one, the lowest is hit.

use std::collections::BTreeSet;

use titan_cache::Slot;

use crate::workload::Key;

pub struct Directory {
    /// For each key, the lowest slot that holds it.
    lowest: Vec<Option<u32>>,
    duplicates: BTreeSet<(Key, u32)>,
    /// The key in each slot.
    keys: Vec<Option<Key>>,
}

impl Directory {
    pub fn new(keys: usize, slots: usize) -> Self {
        Self { lowest: vec![None; keys], duplicates: BTreeSet::new(), keys: vec![None; slots] }
    }

    pub fn find(&self, key: Key) -> Option<Slot> {
        self.lowest[key as usize].map(|slot| slot as Slot)
    }

    pub fn key(&self, slot: Slot) -> Option<Key> {
        self.keys[slot]
    }

    /// Records a key for a slot that had none.
    pub fn add(&mut self, key: Key, slot: Slot) {
        self.keys[slot] = Some(key);
        let (lowest, slot) = (&mut self.lowest[key as usize], slot as u32);
        self.duplicates.extend(lowest.map(|other| (key, other.max(slot))));
        *lowest = Some(lowest.map_or(slot, |other| other.min(slot)));
    }

    /// Returns the key that the slot had.
    pub fn clear(&mut self, slot: Slot) -> Option<Key> {
        let key = self.keys[slot].take()?;
        if !self.duplicates.remove(&(key, slot as u32)) {
            let next_lowest = self.duplicates.range((key, 0)..=(key, u32::MAX)).next().copied();
            self.lowest[key as usize] = next_lowest
                .and_then(|next_lowest| self.duplicates.take(&next_lowest))
                .map(|it| it.1);
        }
        Some(key)
    }
}

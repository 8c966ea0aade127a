//! Which slot holds which expert, and the view of that which plugins get.

use titan_hooks::{CacheView, Guess, Residency, Routing};

use crate::guesses::StandingGuess;
use crate::slots::{Slot, Slots};

pub(super) struct Directory {
    experts: usize,
    by_key: Vec<Option<Slot>>,
}

impl Directory {
    pub fn new(layers: usize, experts: usize) -> Self {
        Self { experts, by_key: vec![None; layers * experts] }
    }

    pub fn key(&self, layer: usize, expert: usize) -> u64 {
        (layer * self.experts + expert) as u64
    }

    pub fn slot(&self, layer: usize, expert: usize) -> Option<Slot> {
        self.by_key[layer * self.experts + expert]
    }

    pub fn record(&mut self, key: u64, slot: Slot) {
        self.by_key[key as usize] = Some(slot);
    }

    pub fn forget(&mut self, key: Option<u64>) {
        if let Some(key) = key {
            self.by_key[key as usize] = None;
        }
    }
}

impl Residency for Directory {
    fn resident(&self, layer: u32, out: &mut Vec<u32>) {
        let slots = self.by_key.chunks(self.experts).nth(layer as usize).unwrap_or_default();
        out.extend((0..).zip(slots).filter_map(|(expert, slot)| slot.map(|_| expert)));
    }
}

pub(super) struct View<'a> {
    pub slots: &'a Slots,
    pub directory: &'a Directory,
    pub standing: &'a [Vec<StandingGuess>],
    pub routing: &'a dyn Routing,
    pub expert_bytes: u64,
}

impl View<'_> {
    fn layer_and_expert(&self, entry: u64) -> Option<(u32, u32)> {
        let key = self.slots.key(self.slots.find(entry)?)?;
        let experts = self.directory.experts as u64;
        Some(((key / experts) as u32, (key % experts) as u32))
    }
}

impl Residency for View<'_> {
    fn resident(&self, layer: u32, out: &mut Vec<u32>) {
        self.directory.resident(layer, out);
    }
}

impl CacheView for View<'_> {
    fn capacity(&self, pool: u32) -> u32 {
        self.slots.capacity(pool as usize) as u32
    }

    fn size(&self, entry: u64) -> Option<u64> {
        self.slots.find(entry).map(|_| self.expert_bytes)
    }

    fn layer(&self, entry: u64) -> Option<u32> {
        self.layer_and_expert(entry).map(|(layer, _)| layer)
    }

    fn guesses(&self, out: &mut Vec<Guess>) {
        out.extend(self.standing.iter().flatten().map(|standing| standing.guess));
    }

    fn next_use(&self, entry: u64) -> Option<u64> {
        let (layer, expert) = self.layer_and_expert(entry)?;
        self.routing.next_use(layer, expert)
    }
}

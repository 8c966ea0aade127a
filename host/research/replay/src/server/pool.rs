//! The reference-counted pool of KV blocks. The policy chooses among those with no reference.

use anyhow::Result;
use titan_cache::{Block, BlockCache, Slot};
use titan_hooks::Policy;

use super::directory::Directory;
use super::next_uses::NextUses;
use super::{Sequence, reusable_blocks};
use crate::workload::{Key, Workload};

pub struct Pool<'a> {
    workload: &'a Workload,
    cache: BlockCache,
    directory: Directory,
    next_uses: NextUses,
    /// Each slot's reference count.
    references: Vec<u32>,
    /// Slots with no reference.
    pub free: usize,
    /// How many full blocks were evicted. A block without a key does not count.
    pub evictions: u64,
}

impl<'a> Pool<'a> {
    pub fn new(
        workload: &'a Workload,
        policy: Box<dyn Policy>,
        slots: usize,
        block_bytes: u64,
    ) -> Result<Self> {
        let mut cache = BlockCache::new(policy, slots, block_bytes)?;
        cache.begin_sequence()?;
        Ok(Self {
            workload,
            cache,
            directory: Directory::new(workload.distinct_keys, slots),
            next_uses: NextUses::new(workload),
            references: vec![0; slots],
            free: slots,
            evictions: 0,
        })
    }

    /// Gives the first waiting sequence its cached prefix, and returns how many of the other
    /// tokens it can compute within `budget`. None, and no change, if their slots are lacking.
    pub fn admit(&mut self, sequence: &mut Sequence, budget: usize) -> Result<Option<usize>> {
        let (workload, request) = (self.workload, sequence.request);
        let (keys, block_tokens) = (workload.keys_of(request), workload.block_tokens);
        let reusable = keys.iter().take(reusable_blocks(sequence.tokens, block_tokens));
        let hits = || reusable.clone().map_while(|&key| self.directory.find(key));
        let (cached, revived) = hits().fold((0, 0), |(cached, revived), slot| {
            (cached + block_tokens, revived + usize::from(self.references[slot] == 0))
        });
        let count = budget.min(sequence.tokens - cached);
        if revived + count.div_ceil(block_tokens) > self.free {
            return Ok(None);
        }

        (sequence.slots, sequence.computed) = (hits().collect(), cached);
        self.next_uses.admit(workload, request);
        self.update_next_uses(request);
        for &slot in &sequence.slots {
            self.cache.hit(slot);
            self.references[slot] += 1;
        }
        self.free -= revived;
        Ok(self.extend(sequence, count)?.then_some(count))
    }

    /// Finds room for the next `count` tokens, and gives the blocks that they fill their keys.
    /// False, and no change, if there are too few slots.
    pub fn extend(&mut self, sequence: &mut Sequence, count: usize) -> Result<bool> {
        let (request, block_tokens) = (sequence.request, self.workload.block_tokens);
        let (held, end) = (sequence.slots.len(), sequence.computed + count);
        if end < held * block_tokens {
            return Ok(true);
        }
        let needed = end.div_ceil(block_tokens);
        if needed - held > self.free {
            return Ok(false);
        }
        let keys = self.workload.keys_of(request);
        let keys = &keys[..keys.len().min(end / block_tokens)];
        if needed > held {
            let block = |depth| self.block(request, depth, keys.get(depth).copied());
            for slot in self.cache.insert(&(held..needed).map(block).collect::<Vec<_>>())? {
                self.evictions += u64::from(self.directory.clear(slot).is_some());
                self.references[slot] = 1;
                sequence.slots.push(slot);
            }
            self.free -= needed - held;
        }
        for (depth, &key) in keys.iter().enumerate().skip(sequence.computed / block_tokens) {
            self.directory.add(key, sequence.slots[depth]);
            self.update_block(sequence.slots[depth], request, depth);
        }
        Ok(true)
    }

    /// Last block first, so that LRU gives up a prefix from its end.
    pub fn release(&mut self, sequence: &mut Sequence) {
        for (depth, slot) in sequence.slots.drain(..).enumerate().rev() {
            self.update_block(slot, sequence.request, depth);
            self.cache.release(slot);
            self.references[slot] -= 1;
            self.free += usize::from(self.references[slot] == 0);
        }
    }

    /// Releases a sequence that will be the next to be admitted.
    pub fn preempt(&mut self, sequence: &mut Sequence) {
        self.next_uses.enqueue(self.workload, sequence.request, sequence.tokens);
        self.update_next_uses(sequence.request);
        self.release(sequence);
    }

    /// Brings the next uses of a request's keys up to date, wherever they are cached.
    fn update_next_uses(&mut self, request: usize) {
        for (depth, &key) in self.workload.keys_of(request).iter().enumerate() {
            if let Some(slot) = self.directory.find(key) {
                self.update_block(slot, request, depth);
            }
        }
    }

    fn update_block(&mut self, slot: Slot, request: usize, depth: usize) {
        self.cache.update(slot, self.block(request, depth, self.directory.key(slot)));
    }

    fn block(&self, request: usize, depth: usize, key: Option<Key>) -> Block {
        let parent =
            depth.checked_sub(1).and_then(|depth| self.workload.keys_of(request).get(depth));
        Block {
            key: key.map(u64::from),
            parent: parent.copied().map(u64::from),
            depth: depth as u32,
            next_use: key.and_then(|key| self.next_uses.next_use(key)),
        }
    }
}

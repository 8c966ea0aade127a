//! Moving memory between the slots and the sequences, as those grow and are cut back.

use anyhow::{Context, Result};
use titan_ops::Backend;

use super::Experts;

impl Experts {
    pub fn slots(&self) -> usize {
        self.cache.capacity()
    }

    pub fn preload(&mut self, ops: &mut dyn Backend) -> Result<()> {
        self.settle(ops)?;
        self.cache.preload(&mut self.reader);
        self.reader.wait_until_idle()
    }

    /// Gives up all but `affordable` slots, for sequences of this many tokens in all.
    pub fn shrink_to(
        &mut self,
        ops: &mut dyn Backend,
        affordable: usize,
        tokens: usize,
    ) -> Result<()> {
        self.paid_tokens = self.paid_tokens.max(tokens);
        if affordable >= self.slots() {
            return Ok(());
        }
        // An error from here on leaves the cache and the reader at odds.
        self.layers_left = self.routes.layers();
        let mut slots = Vec::new();
        for _ in affordable..self.slots() {
            slots.push(self.cache.shrink(&mut self.reader)?.context("no slot can be given up")?);
            tracing::debug!(slots = self.slots(), "gave up a slot for the KV cache");
        }
        self.settle(ops)?;
        self.mapped = Some(false);
        slots.iter().try_for_each(|&slot| self.reader.retire(slot))?;
        if let Some(device) = ops.device_mut() {
            self.reader.detach(&device.slots_sharing_memory(&slots))?;
            self.reader.attach(device.give_up_slots(&slots)?)?;
        }
        self.layers_left = 0;
        Ok(())
    }

    /// Whether to take slots back now that the sequences have only this many tokens. After a short
    /// step back, the experts just read into them would soon be lost again.
    pub fn wants_slots_back(&self, ops: &dyn Backend, tokens: usize) -> bool {
        let can_grow = self.slots() < self.first_slots && ops.device().is_none();
        can_grow && 4 * tokens <= 3 * self.paid_tokens
    }

    /// Takes slots back, empty, up to `affordable`.
    pub fn grow_to(&mut self, affordable: usize, tokens: usize) {
        self.paid_tokens = tokens;
        while self.slots() < affordable.min(self.first_slots)
            && let Some(slot) = self.cache.grow()
        {
            self.reader.reinstate(slot);
        }
        tracing::debug!(slots = self.slots(), "took slots back from the KV cache");
    }

    /// Waits for the work that reads slots, so that they can be refilled.
    pub(super) fn settle(&mut self, ops: &mut dyn Backend) -> Result<()> {
        ops.device_mut().map_or(Ok(()), |device| device.settle())?;
        self.reader.release();
        Ok(())
    }
}

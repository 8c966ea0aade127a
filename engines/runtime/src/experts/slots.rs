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
        self.check_usable()?;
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
        self.toggle_on_device(ops, &slots)?;
        self.layers_left = 0;
        Ok(())
    }

    /// Whether to take slots back now that the sequences have only this many tokens. After a short
    /// step back, the experts just read into them would soon be lost again.
    pub fn wants_slots_back(&self, tokens: usize) -> bool {
        self.slots() < self.first_slots && 4 * tokens <= 3 * self.paid_tokens
    }

    /// Takes slots back, empty, up to `affordable`. An engine that has stopped stays as it is.
    pub fn grow_to(
        &mut self,
        ops: &mut dyn Backend,
        affordable: usize,
        tokens: usize,
    ) -> Result<()> {
        if self.check_usable().is_err() {
            return Ok(());
        }
        self.paid_tokens = tokens;
        let wanted = affordable.min(self.first_slots).saturating_sub(self.slots());
        let slots: Vec<_> = (0..wanted).map_while(|_| self.cache.grow()).collect();
        if slots.is_empty() {
            return Ok(());
        }
        self.layers_left = self.routes.layers();
        self.settle(ops)?;
        slots.iter().for_each(|&slot| self.reader.reinstate(slot));
        self.toggle_on_device(ops, &slots)?;
        (self.mapped, self.layers_left) = (None, 0);
        tracing::debug!(slots = self.slots(), "took slots back from the KV cache");
        Ok(())
    }

    /// Frees or brings back a device's memory for these slots, and reads again what had to move.
    fn toggle_on_device(&mut self, ops: &mut dyn Backend, slots: &[usize]) -> Result<()> {
        let Some(device) = ops.device_mut() else { return Ok(()) };
        self.reader.detach(&device.slots_sharing_memory(slots))?;
        self.reader.attach(device.toggle_slots(slots)?)
    }

    /// Waits for the work that reads slots, so that they can be refilled.
    pub(super) fn settle(&mut self, ops: &mut dyn Backend) -> Result<()> {
        ops.device_mut().map_or(Ok(()), |device| device.settle())?;
        self.reader.release();
        Ok(())
    }
}

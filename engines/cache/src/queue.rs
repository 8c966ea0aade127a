//! Which read goes next, on a real disk or a simulated one.

use std::collections::VecDeque;

use crate::Slot;

/// The most prefetches that may be queued or running. Each takes its slot when it is queued, so a
/// long queue evicts experts for reads that never happen.
const MAX_PREFETCHES_IN_FLIGHT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    pub slot: Slot,
    /// `layer * experts + expert`
    pub key: usize,
    pub guess: bool,
}

pub struct ReadQueue {
    waiting: VecDeque<Read>,
    running: Vec<Read>,
    eager: bool,
}

impl ReadQueue {
    /// An `eager` queue takes every guess, and starts it even while demand reads are running.
    pub fn new(slots: usize, eager: bool) -> Self {
        Self { waiting: VecDeque::with_capacity(slots), running: Vec::with_capacity(slots), eager }
    }

    pub fn push(&mut self, read: Read) {
        self.waiting.push_back(read);
    }

    pub fn start_next(&mut self) -> Option<Read> {
        let read = self.waiting.remove(self.next()?)?;
        self.running.push(read);
        Some(read)
    }

    pub fn can_start(&self) -> bool {
        self.next().is_some()
    }

    /// Reads that are needed now go first, and prefetches wait until there are none. A slot takes
    /// one read at a time.
    fn next(&self) -> Option<usize> {
        let demand = self.waiting.iter().any(|read| !read.guess)
            || (!self.eager && self.running.iter().any(|read| !read.guess));
        let is_free = |slot| self.running.iter().all(|read| read.slot != slot);
        self.waiting.iter().position(|read| read.guess != demand && is_free(read.slot))
    }

    pub fn finish(&mut self, slot: Slot) {
        self.running.retain(|read| read.slot != slot);
    }

    pub fn promote(&mut self, slot: Slot) {
        let reads = self.waiting.iter_mut().chain(&mut self.running);
        reads.filter(|read| read.slot == slot).for_each(|read| read.guess = false);
    }

    pub fn cancel(&mut self, slot: Slot) -> bool {
        let index = self.waiting.iter().position(|read| read.slot == slot);
        index.and_then(|index| self.waiting.remove(index)).is_some()
    }

    pub fn guesses_wanted(&self) -> usize {
        let guesses = self.running.iter().chain(&self.waiting).filter(|read| read.guess);
        if self.eager {
            usize::MAX
        } else {
            MAX_PREFETCHES_IN_FLIGHT.saturating_sub(guesses.count())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(slot: Slot, guess: bool) -> Read {
        Read { slot, key: slot, guess }
    }

    #[test]
    fn a_guess_waits_for_demand_unless_it_is_promoted() {
        let mut queue = ReadQueue::new(4, false);
        [read(0, true), read(1, true), read(2, false)]
            .into_iter()
            .for_each(|read| queue.push(read));
        assert_eq!(queue.start_next(), Some(read(2, false)));
        assert_eq!(queue.start_next(), None);
        queue.promote(1);
        assert_eq!(queue.start_next(), Some(read(1, false)));
        queue.finish(1);
        queue.finish(2);
        assert_eq!(queue.start_next(), Some(read(0, true)));
    }

    #[test]
    fn an_eager_guess_only_lets_demand_start_first() {
        let mut queue = ReadQueue::new(4, true);
        queue.push(read(0, true));
        queue.push(read(1, false));
        assert_eq!(
            [queue.start_next(), queue.start_next()],
            [Some(read(1, false)), Some(read(0, true))]
        );
    }

    #[test]
    fn a_started_read_cannot_be_cancelled_and_holds_up_the_next_into_its_slot() {
        let mut queue = ReadQueue::new(4, false);
        queue.push(read(0, true));
        queue.push(read(1, true));
        queue.start_next();
        assert!(!queue.cancel(0) && queue.cancel(1));
        queue.push(read(0, false));
        assert_eq!(queue.start_next(), None);
        queue.finish(0);
        assert_eq!(queue.start_next(), Some(read(0, false)));
    }
}

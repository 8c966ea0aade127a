//! Asks the policy what to evict and validates its answer. After a fault, it falls back to LRU.

use anyhow::{Context, Result, bail, ensure};
use titan_hooks::{Arrival, CacheShape, CacheView, Fault, Policy, Role, Routing};

use crate::faults::Faults;
use crate::slots::{Slot, Slots};

pub(crate) struct Evictor {
    /// None once it has faulted.
    policy: Option<Box<dyn Policy>>,
    answer: Vec<u64>,
    victims: Vec<Slot>,
    is_victim: Vec<bool>,
}

impl Evictor {
    pub fn new(mut policy: Box<dyn Policy>, shape: CacheShape) -> Result<Self> {
        policy.init(shape).with_context(|| format!("policy `{}` did not start", policy.name()))?;
        Ok(Self {
            policy: Some(policy),
            answer: Vec::with_capacity(256),
            victims: Vec::with_capacity(256),
            is_victim: vec![false; shape.pools as usize * shape.capacity as usize],
        })
    }

    pub fn begin_sequence(&mut self, faults: &mut Faults) -> Result<(), Fault> {
        let outcome = self.policy.as_mut().map_or(Ok(()), |policy| policy.begin_sequence());
        outcome.or_else(|cause| self.disable(&cause, faults))
    }

    /// Delivers the pool's events, and returns valid victims: one for each arrival, less any
    /// guesses that were declined. The pool must have that many unpinned entries.
    pub fn step(
        &mut self,
        slots: &Slots,
        pool: usize,
        arrivals: &[Arrival],
        view: &dyn CacheView,
        routing: &dyn Routing,
        faults: &mut Faults,
    ) -> Result<&[Slot], Fault> {
        self.answer.clear();
        self.victims.clear();
        if let Some(policy) = &mut self.policy {
            let outcome = policy
                .step(pool as u32, slots.events(pool), arrivals, view, routing, &mut self.answer)
                .and_then(|()| self.check_answer(slots, pool, arrivals));
            self.victims.iter().for_each(|&slot| self.is_victim[slot] = false);
            match outcome {
                Ok(()) => return Ok(&self.victims),
                Err(cause) => self.disable(&cause, faults)?,
            }
        }
        self.choose_least_recent(slots, pool, arrivals.len());
        Ok(&self.victims)
    }

    fn check_answer(&mut self, slots: &Slots, pool: usize, arrivals: &[Arrival]) -> Result<()> {
        let required = arrivals.iter().filter(|arrival| !arrival.guess).count();
        ensure!(
            (required..=arrivals.len()).contains(&self.answer.len()),
            "named {} victims for {} arrivals",
            self.answer.len(),
            arrivals.len()
        );
        for &entry in &self.answer {
            let Some(slot) = slots.find(entry).filter(|&slot| slots.pool_of(slot) == pool) else {
                bail!("named entry {entry}, which is not in pool {pool}");
            };
            ensure!(!slots.is_pinned(slot), "named entry {entry}, which is pinned");
            ensure!(!self.is_victim[slot], "named entry {entry} twice");
            self.is_victim[slot] = true;
            self.victims.push(slot);
        }
        Ok(())
    }

    fn choose_least_recent(&mut self, slots: &Slots, pool: usize, count: usize) {
        self.victims.clear();
        let mut last = None;
        for _ in 0..count {
            last = slots.evictable(pool).filter(|&candidate| Some(candidate) > last).min();
            self.victims.extend(last.map(|(_, slot)| slot));
        }
    }

    fn disable(&mut self, cause: &anyhow::Error, faults: &mut Faults) -> Result<(), Fault> {
        self.policy
            .take()
            .map_or(Ok(()), |policy| faults.report(Role::Policy, policy.name(), cause))
    }
}

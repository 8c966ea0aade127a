//! A policy in a cache of plain keys.

use anyhow::Result;
use titan_cache::{KeyCache, KeyTrace};
use titan_hooks::Signal;

use super::{Harness, Scenario};
use crate::noise;

const ACCESSES: usize = 300;

pub struct Keys {
    pub capacity: usize,
}

/// A few keys recur often, and a scan interrupts them. They take all 64 bits.
fn key(access: usize) -> u64 {
    match noise::below(6, [0, access]) * noise::below(6, [1, access]) {
        _ if (120..160).contains(&access) => access as u64,
        1 => 0,
        2 => u64::MAX,
        rank => noise::bits([rank]),
    }
}

impl Scenario for Keys {
    fn signals(&self, _: &[Signal]) -> Vec<Signal> {
        vec![Signal::Future]
    }

    fn size(&self) -> (usize, &'static str) {
        (ACCESSES, "access")
    }

    fn run(&self, harness: &Harness<'_>) -> Result<()> {
        let trace = KeyTrace::new((0..ACCESSES).map(key).collect())?;
        let policy = harness.journal.policy(harness.instance.policy()?);
        let mut cache = KeyCache::new(&trace, policy, self.capacity)?;
        (harness.ready)()?;
        for access in 0..ACCESSES {
            harness.journal.at(format!("access {access}"));
            cache.replay(1)?;
        }
        Ok(())
    }
}

//! The memory's speed, which limits how fast weights can be read.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;
use titan::internal::system::memory;
use titan_backends::selftest;

use super::stats::ratio;
use crate::jsonl::Record;

/// The free memory to ask for: twice what the measurement takes.
const ROOM_TO_MEASURE: u64 = 512 << 20;

/// In GB/s.
pub enum Bandwidth {
    /// The rate that the user gave.
    Given(f64),
    /// The CPU's measured rate for each number of threads.
    Measured(BTreeMap<u64, f64>),
}

impl Bandwidth {
    pub fn new(given: Option<f64>) -> Self {
        given.map_or(Self::Measured(BTreeMap::new()), Self::Given)
    }

    pub fn measure(&mut self, threads: usize) -> Result<()> {
        if let Self::Measured(rates) = self
            && memory::available().is_none_or(|available| available >= ROOM_TO_MEASURE)
        {
            rates.insert(threads as u64, selftest::memory_rate(threads)? / 1e9);
        }
        Ok(())
    }

    pub fn add_to(&self, record: &mut Record) {
        let field = |name| record.get(name).unwrap_or(&Value::Null);
        let Some(reached) = field("decode_gb_per_sec").as_f64() else { return };
        let limit = match self {
            Self::Given(rate) => Some(*rate),
            Self::Measured(rates) => (field("threads").as_u64())
                .and_then(|threads| rates.get(&threads).copied())
                .filter(|_| field("engine") == "cpu"),
        };
        let share = limit.and_then(|limit| ratio(reached, limit));
        record.insert("bandwidth_gb_per_sec".to_owned(), limit.into());
        record.insert("bandwidth_share".to_owned(), share.into());
    }
}

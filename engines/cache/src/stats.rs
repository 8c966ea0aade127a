use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

/// Cache hits and misses. Each distinct expert counts once in a layer and step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookups {
    pub hits: u64,
    pub misses: u64,
}

impl Lookups {
    pub fn total(self) -> u64 {
        self.hits + self.misses
    }

    /// Hits divided by lookups; none before the first lookup.
    pub fn hit_rate(self) -> Option<f64> {
        (self.total() > 0).then(|| self.hits as f64 / self.total() as f64)
    }

    fn zip(self, other: Self, f: fn(u64, u64) -> u64) -> Self {
        Self { hits: f(self.hits, other.hits), misses: f(self.misses, other.misses) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrefetchStats {
    /// Guesses that stood when their layer was routed, whether issued or not.
    pub guessed: u64,
    /// The guesses that the router then picked.
    pub correct: u64,
    /// The guesses that needed no read, because the expert was resident.
    pub resident: u64,
    /// Guesses given a slot and a read. Each ends as used, wasted or cancelled.
    pub issued: u64,
    pub used: u64,
    /// Prefetches that were used, but were still being read when picked.
    pub late: u64,
    /// Prefetches that were read, but not picked by the layer that they were for.
    pub wasted: u64,
    /// Prefetches that were withdrawn before their read began.
    pub cancelled: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheStats {
    pub prefill: Lookups,
    pub decode: Lookups,
    pub evictions: u64,
    pub prefetch: PrefetchStats,
}

impl CacheStats {
    /// Prefill and decode together.
    pub fn lookups(&self) -> Lookups {
        self.prefill.zip(self.decode, u64::add)
    }

    pub fn since(&self, earlier: &Self) -> Self {
        self.zip(earlier, u64::sub)
    }

    fn zip(&self, other: &Self, f: fn(u64, u64) -> u64) -> Self {
        let (a, b) = (self.prefetch, other.prefetch);
        Self {
            prefill: self.prefill.zip(other.prefill, f),
            decode: self.decode.zip(other.decode, f),
            evictions: f(self.evictions, other.evictions),
            prefetch: PrefetchStats {
                guessed: f(a.guessed, b.guessed),
                correct: f(a.correct, b.correct),
                resident: f(a.resident, b.resident),
                issued: f(a.issued, b.issued),
                used: f(a.used, b.used),
                late: f(a.late, b.late),
                wasted: f(a.wasted, b.wasted),
                cancelled: f(a.cancelled, b.cancelled),
            },
        }
    }
}

impl AddAssign for CacheStats {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(&other, u64::add);
    }
}

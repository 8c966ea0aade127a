use std::time::Duration;

use serde::{Deserialize, Serialize};
use titan_cache::CacheStats;
use titan_offload::Reads;

/// Where the runtime's thread spent its time. The parts do not overlap.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Times {
    /// Embedding, attention and routing.
    pub attention: Duration,
    /// The cache and its policy.
    pub cache: Duration,
    /// The predictor, and issuing its guesses.
    pub prefetch: Duration,
    /// Waiting for the disk with nothing to compute.
    pub stall: Duration,
    pub experts: Duration,
    pub logits: Duration,
    /// Sending to other ranks, and waiting for them with nothing to compute.
    pub network: Duration,
}

/// The bytes of rank 0's messages, which are all that there are.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
}

impl Traffic {
    pub fn total(self) -> u64 {
        self.sent + self.received
    }
}

/// Zero for a back end without a device.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct DeviceWork {
    /// How often the host waited for it.
    pub synchronisations: u64,
    /// Layers that it routed by itself, since every expert was resident.
    pub layers: u64,
    /// The hits of those layers when decoding, which the cache's figures include.
    pub hits: u64,
}

/// Totals since the runtime was made. The cache and the reads cover all ranks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    pub cache: CacheStats,
    pub reads: Reads,
    pub times: Times,
    pub device: DeviceWork,
    pub traffic: Traffic,
}

impl Stats {
    pub(crate) fn with_follower(mut self, follower: Self) -> Self {
        self.cache += follower.cache;
        self.reads.count += follower.reads.count;
        self.reads.bytes += follower.reads.bytes;
        self.reads.time += follower.reads.time;
        self
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let (now, then) = (self.times, earlier.times);
        Self {
            cache: self.cache.since(&earlier.cache),
            reads: self.reads.since(&earlier.reads),
            device: DeviceWork {
                synchronisations: self.device.synchronisations - earlier.device.synchronisations,
                layers: self.device.layers - earlier.device.layers,
                hits: self.device.hits - earlier.device.hits,
            },
            times: Times {
                attention: now.attention - then.attention,
                cache: now.cache - then.cache,
                prefetch: now.prefetch - then.prefetch,
                stall: now.stall - then.stall,
                experts: now.experts - then.experts,
                logits: now.logits - then.logits,
                network: now.network - then.network,
            },
            traffic: Traffic {
                sent: self.traffic.sent - earlier.traffic.sent,
                received: self.traffic.received - earlier.traffic.received,
            },
        }
    }
}

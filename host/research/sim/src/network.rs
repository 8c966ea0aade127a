//! A model of the network between ranks.

/// A switch, with the same full-duplex link to each rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network {
    pub ranks: usize,
    pub gigabits_per_second: f64,
    /// The time that an empty message takes, one way.
    pub latency_ms: f64,
}

impl Network {
    pub const ALONE: Self = Self { ranks: 1, gigabits_per_second: f64::INFINITY, latency_ms: 0.0 };

    /// The share of an Ethernet frame that is TCP's payload.
    const PAYLOAD: f64 = 1448.0 / 1538.0;

    /// How long these bytes occupy a link.
    pub(crate) fn wire_ms(&self, bytes: u64) -> f64 {
        bytes as f64 * 8.0 / (self.gigabits_per_second * 1e6 * Self::PAYLOAD)
    }
}

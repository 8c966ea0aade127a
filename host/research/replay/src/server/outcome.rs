use std::collections::BTreeMap;

use crate::cost::Extrapolation;

/// What became of one request. Times are simulated, from the trace's first arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Served {
    pub arrival_ms: f64,
    /// Its time in the queue before its first token. A later preemption shows between its tokens.
    pub waiting_ms: f64,
    pub first_token_ms: f64,
    pub last_token_ms: f64,
    /// The blocks that it found in the prefix cache when it was first admitted.
    pub hit_blocks: usize,
    pub replica: usize,
}

/// One forward pass, as it was scheduled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub start_ms: f64,
    pub end_ms: f64,
    pub tokens: usize,
    pub decodes: usize,
    pub running: usize,
    pub waiting: usize,
    /// Slots with a reference.
    pub used_slots: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// Every request, in order of arrival.
    pub served: Vec<Served>,
    pub steps: u64,
    /// For each number of decodes above 0, the steps that had it.
    pub decode_batches: BTreeMap<usize, u64>,
    pub preemptions: u64,
    /// How many full blocks were evicted. A block without a key does not count.
    pub evictions: u64,
    pub extrapolation: Extrapolation,
}

use anyhow::Result;

use crate::{Guess, ModelShape, Residency, Routing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    pub pools: u32,
    /// Slots in each pool.
    pub capacity: u32,
    /// The model, when the entries are its experts.
    pub model: Option<ModelShape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Insert,
    Prefetch,
    Hit,
    Pin,
    Release,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub entry: u64,
    pub key: Option<u64>,
}

/// An expert or a block that needs a slot in a full pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub key: Option<u64>,
    pub guess: bool,
}

/// What a policy may ask about the cache during a step. Arguments come from the plugin and may be
/// anything.
pub trait CacheView: Residency {
    fn capacity(&self, pool: u32) -> u32;

    fn size(&self, entry: u64) -> Option<u64>;

    fn layer(&self, _entry: u64) -> Option<u32> {
        None
    }

    fn parent(&self, _entry: u64) -> Option<u64> {
        None
    }

    fn depth(&self, _entry: u64) -> Option<u32> {
        None
    }

    /// Appends the predictor's current guesses, for the layers that are yet to be routed.
    fn guesses(&self, _out: &mut Vec<Guess>) {}

    fn next_use(&self, _entry: u64) -> Option<u64> {
        None
    }
}

/// Chooses what a cache evicts. An error is a fault, and the caller names the plugin.
pub trait Policy: Send {
    fn name(&self) -> &str;

    fn init(&mut self, shape: CacheShape) -> Result<()>;

    fn begin_sequence(&mut self) -> Result<()>;

    /// Takes in `events`, then appends one victim for each arrival. The caller checks them.
    fn step(
        &mut self,
        pool: u32,
        events: &[Event],
        arrivals: &[Arrival],
        cache: &dyn CacheView,
        routing: &dyn Routing,
        victims: &mut Vec<u64>,
    ) -> Result<()>;
}

use wasmtime::ResourceLimiter;

use crate::text::byte_size;
use crate::violation::violation;

/// The largest component, fitted state included.
pub(crate) const MAX_FILE_BYTES: usize = 256 << 20;

/// What a plugin may spend. A unit of fuel is about one WebAssembly instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub fuel_per_call: u64,
    /// Added to a call's fuel for each event, arrival, position or byte that it is given.
    pub fuel_per_item: u64,
    /// The fuel for starting, and for each of `describe`, `init`, `load` and `save`.
    pub setup_fuel: u64,
    /// The limit on all of an instance's memories and tables together.
    pub memory_bytes: usize,
    /// Lowers `memory_bytes` to this much more than the memory that a component starts with.
    pub growth_bytes: usize,
    pub fit_fuel: u64,
    /// Replaces `memory_bytes` once an instance is being fitted.
    pub fit_memory_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            fuel_per_call: 500_000_000,
            fuel_per_item: 1_000_000,
            setup_fuel: 5_000_000_000,
            memory_bytes: 256 << 20,
            growth_bytes: usize::MAX,
            fit_fuel: 5_000_000_000_000,
            fit_memory_bytes: 2 << 30,
        }
    }
}

/// What one call may spend.
#[derive(Clone, Copy)]
pub(crate) struct CallBudget {
    pub fuel: u64,
    /// The most that the host copies out of the guest at once.
    pub answer_bytes: usize,
    /// Whether calls of this kind are too frequent to time each one.
    pub frequent: bool,
}

/// A long step gets a call's fuel for each this many of its tokens, as it would in steps of the
/// usual size.
const TOKENS_PER_CALL: usize = 256;
const ANSWER_BYTES: usize = 1 << 20;
/// The size of a victim or a decision.
const ANSWER_BYTES_PER_ITEM: usize = 8;

impl Limits {
    /// The memory limit of a component that starts with `initial_bytes`.
    pub fn memory_for(&self, initial_bytes: usize) -> usize {
        self.memory_bytes.min(initial_bytes.saturating_add(self.growth_bytes))
    }

    /// For a call that is given `items` things, and may read the routing of this many `tokens`.
    pub(crate) fn call(&self, items: usize, tokens: usize) -> CallBudget {
        let steps = tokens.div_ceil(TOKENS_PER_CALL).max(1) as u64;
        let item_fuel = self.fuel_per_item.saturating_mul(items as u64);
        CallBudget {
            fuel: self.fuel_per_call.saturating_mul(steps).saturating_add(item_fuel),
            answer_bytes: ANSWER_BYTES + ANSWER_BYTES_PER_ITEM * items,
            frequent: true,
        }
    }

    pub(crate) fn setup(&self) -> CallBudget {
        CallBudget { fuel: self.setup_fuel, answer_bytes: ANSWER_BYTES, frequent: false }
    }

    pub(crate) fn save(&self) -> CallBudget {
        CallBudget { answer_bytes: MAX_FILE_BYTES, ..self.setup() }
    }

    pub(crate) fn fit(&self) -> CallBudget {
        CallBudget { fuel: self.fit_fuel, ..self.setup() }
    }
}

/// One limit over all of a guest's memories and tables; wasmtime's own limits each one apart.
pub(crate) struct MemoryLimit {
    pub limit: usize,
    used: usize,
}

impl MemoryLimit {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.limit {
            return Err(violation(format!("grew past its {} of memory", byte_size(self.limit))));
        }
        Ok(true)
    }
}

// Every failed growth is a fault, so `used` never has to be given back.
impl ResourceLimiter for MemoryLimit {
    fn memory_growing(
        &mut self,
        now: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(to - now)
    }

    fn table_growing(&mut self, now: usize, to: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow((to - now).saturating_mul(size_of::<usize>()))
    }

    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        Err(violation(format!("could not grow its memory: {error}")))
    }

    fn table_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        Err(violation(format!("could not grow a table: {error}")))
    }

    fn instances(&self) -> usize {
        128
    }

    fn tables(&self) -> usize {
        128
    }

    fn memories(&self) -> usize {
        16
    }
}

//! The host's state for one guest, and the fuel that its imports cost.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use titan_hooks::ModelShape;
use wasmtime::component::LinkerInstance;
use wasmtime::{Result, StoreContextMut, Trap};

use crate::limits::MemoryLimit;
use crate::log::Log;
use crate::{Parameters, Signal};

pub type Interface<'a> = LinkerInstance<'a, Host>;

/// Fuel for leaving the guest and coming back.
const CALL_FUEL: usize = 400;
/// Fuel for escaping and writing a line, on top of its bytes.
pub const LOG_FUEL: usize = 20_000;
/// Fuel for producing and copying one element of a list.
pub const ELEMENT_FUEL: usize = 8;

/// What the imports can reach between calls.
pub struct Host {
    pub log: Log,
    pub wasi: Wasi,
    pub memory: MemoryLimit,
    pub parameters: Parameters,
    pub signals: Vec<Signal>,
    pub model: Option<ModelShape>,
}

/// The made-up clock and the seeded randomness that WASI gives a guest.
pub struct Wasi {
    pub nanoseconds: u64,
    pub random: ChaCha8Rng,
}

impl Wasi {
    pub fn new() -> Self {
        Self { nanoseconds: 0, random: ChaCha8Rng::seed_from_u64(0) }
    }

    pub fn advance(&mut self, nanoseconds: u64) -> u64 {
        self.nanoseconds = self.nanoseconds.saturating_add(nanoseconds);
        self.nanoseconds
    }
}

/// Takes the fuel for one call to an import, and for its `work`, or traps if too little is left.
pub fn charge(store: &mut StoreContextMut<Host>, work: usize) -> Result<()> {
    let left = store.get_fuel()?.checked_sub(CALL_FUEL.saturating_add(work) as u64);
    store.set_fuel(left.unwrap_or(0))?;
    left.map(drop).ok_or_else(|| Trap::OutOfFuel.into())
}

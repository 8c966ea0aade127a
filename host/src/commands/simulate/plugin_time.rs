//! What each plugin's own work adds to the simulated time.
//!
//! A component pays for its fuel, which is the same on every run. A native plugin has none, and
//! pays the time that its calls really take.

use std::collections::BTreeMap;

use anyhow::Result;
use titan_sandbox::Instance;
use titan_sim::{Network, Workload};

use super::grid::{Key, PluginSet};
use super::timing::{Store, TimingWithSource};
use crate::sweep::Candidate;

/// About one instruction in each cycle.
const ASSUMED_NS: f64 = 0.3;
const TIMED_TOKENS: usize = 48;

#[derive(Clone, Copy)]
pub enum Price {
    NanosecondsPerFuel(f64),
    RealTime,
}

impl Price {
    /// The milliseconds that an instance owes so far.
    pub fn of(self, instance: &Instance) -> f64 {
        match self {
            Self::NanosecondsPerFuel(ns) => instance.usage().fuel as f64 * ns / 1e6,
            Self::RealTime => instance.usage().time.as_secs_f64() * 1e3,
        }
    }
}

/// By label. A plugin that has none costs nothing.
pub type Prices = BTreeMap<String, Price>;

/// For the plugins of `keys`. Beside measured times, a component's price is measured too, since
/// one unit of fuel takes several times as long in some code as in other.
pub fn prices(
    plugins: &PluginSet,
    keys: impl Iterator<Item = Key>,
    workload: &Workload<'_>,
    timing: &TimingWithSource,
) -> Result<Prices> {
    let mut prices = Prices::new();
    for key in keys {
        for candidate in plugins.candidates_of(key) {
            if prices.contains_key(&candidate.label) {
                continue;
            }
            let price = match timing.fuel_ns {
                Some(0.0) => Price::NanosecondsPerFuel(0.0),
                _ if !candidate.plugin.is_sandboxed() => Price::RealTime,
                Some(given) => Price::NanosecondsPerFuel(given),
                None if !timing.is_measured => Price::NanosecondsPerFuel(ASSUMED_NS),
                None => {
                    Price::NanosecondsPerFuel(measured(plugins, key, candidate, workload, timing)?)
                }
            };
            prices.insert(candidate.label.clone(), price);
        }
    }
    Ok(prices)
}

/// It is kept, so that later runs give the same figures.
fn measured(
    plugins: &PluginSet,
    key: Key,
    Candidate { label, plugin, .. }: &Candidate,
    workload: &Workload<'_>,
    timing: &TimingWithSource,
) -> Result<f64> {
    let store = Store::of((plugin.sha256(), plugin.parameters()))?;
    if let Some(ns) = store.read::<f64>().filter(|&ns| ns >= 0.0 && !timing.is_fresh) {
        return Ok(ns);
    }
    let start = workload.first_tokens(TIMED_TOKENS);
    let milliseconds = |price| {
        let prices = Prices::from([(label.clone(), price)]);
        let outcome = plugins.run(key, &start, Network::ALONE, false, timing.timing, &prices)?;
        anyhow::Ok(outcome.all.plugin_ms)
    };
    let ns = milliseconds(Price::RealTime)? / milliseconds(Price::NanosecondsPerFuel(1.0))?;
    store.write(if ns.is_finite() { ns } else { ASSUMED_NS })
}

//! The bundled plugins, as the committed components behave in the sandbox.

mod baselines;
mod caches;
mod edges;
mod learned;
mod lfu_decay;
mod lookahead;
mod lru;
mod miss_counts;
mod policies;
mod probe;
mod rebuilt;
mod scenario;
mod snapshots;
mod textbook;
mod training;
mod transition;

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use titan_hooks::{ModelShape, Policy, Predictor};
use titan_sandbox::{Instance, Limits, Plugin, Sandbox, Signal, Spec};

static SANDBOX: LazyLock<Sandbox> =
    LazyLock::new(|| Sandbox::new(None, Limits::default()).unwrap());

fn plugin(spec: &str) -> Plugin {
    static LOADED: LazyLock<Mutex<HashMap<String, Plugin>>> = LazyLock::new(Mutex::default);
    let load = || {
        let spec: Spec = spec.parse().unwrap();
        let plugin = SANDBOX.load(&spec).unwrap();
        match spec.file() {
            Some(_) => plugin,
            None => rebuilt::counterpart(&SANDBOX, &plugin).unwrap_or(plugin),
        }
    };
    // One plugin that fails to load should not fail the tests of all the others.
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    loaded.entry(spec.into()).or_insert_with(load).clone()
}

fn instance(spec: &str) -> Instance {
    plugin(spec).instantiate(Signal::LIVE_EXPERTS).unwrap()
}

fn simulated(spec: &str) -> Instance {
    plugin(spec).instantiate(&[Signal::LIVE_EXPERTS, &[Signal::Future]].concat()).unwrap()
}

fn policy(spec: &str) -> Box<dyn Policy> {
    simulated(spec).policy().unwrap()
}

fn predictor(spec: &str, model: ModelShape, guesses_per_layer: u32) -> Box<dyn Predictor> {
    let mut predictor = instance(spec).predictor().unwrap();
    predictor.init(model, guesses_per_layer).unwrap();
    predictor
}

#[track_caller]
fn assert_fails<T>(outcome: anyhow::Result<T>, cause: &str) {
    let message = format!("{:#}", outcome.err().expect("it should fail"));
    assert!(message.contains(cause), "`{message}` should contain `{cause}`");
}

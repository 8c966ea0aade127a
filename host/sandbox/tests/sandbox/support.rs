use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;
use titan_hooks::{
    CacheShape, CacheView, Guess, ModelShape, Policy, Predictor, Residency, Routing,
};
use titan_sandbox::{Instance, Limits, Plugin, Sandbox, Signal};
use titan_testkit::Builder;

pub const MODEL: ModelShape =
    ModelShape { layers: 4, experts: 8, top_k: 2, hidden_size: 1024, vocabulary: 100 };
pub const CACHE: CacheShape = CacheShape { pools: 4, capacity: 3, model: Some(MODEL) };

/// Little fuel, so that endless loops end at once.
pub fn limits() -> Limits {
    Limits { fuel_per_call: 10_000_000, setup_fuel: 100_000_000, ..Limits::default() }
}

/// A sandbox, and a folder for plugin files.
pub struct Bench {
    pub folder: TempDir,
    pub sandbox: Sandbox,
}

impl Bench {
    pub fn new() -> Self {
        Self::with(limits())
    }

    pub fn with(limits: Limits) -> Self {
        Self { folder: TempDir::new().unwrap(), sandbox: Sandbox::new(None, limits).unwrap() }
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Loads a spec whose file is in the folder.
    pub fn open(&self, spec: &str) -> Result<Plugin> {
        self.sandbox.load(&format!("{}/{spec}", self.folder.path().display()).parse()?)
    }

    pub fn load(&self, bytes: &[u8]) -> Result<Plugin> {
        self.write("mine.wasm", bytes);
        self.open("mine.wasm")
    }

    pub fn start(&self, plugin: &Builder) -> Instance {
        start(&self.load(&plugin.build()).unwrap())
    }
}

pub fn start(plugin: &Plugin) -> Instance {
    plugin.instantiate(Signal::LIVE_EXPERTS).unwrap()
}

pub fn policy(instance: &Instance) -> Box<dyn Policy> {
    let mut policy = instance.policy().unwrap();
    policy.init(CACHE).unwrap();
    policy
}

pub fn predictor(instance: &Instance) -> Box<dyn Predictor> {
    let mut predictor = instance.predictor().unwrap();
    predictor.init(MODEL, 2).unwrap();
    predictor
}

pub fn step(policy: &mut dyn Policy) -> Result<Vec<u64>> {
    let mut victims = Vec::new();
    policy.step(0, &[], &[], &FakeEngine, &FakeEngine, &mut victims).map(|()| victims)
}

pub fn predict(predictor: &mut dyn Predictor) -> Result<Vec<Guess>> {
    let mut guesses = Vec::new();
    predictor.predict(&FakeEngine, &FakeEngine, &mut guesses).map(|()| guesses)
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, fragments: &[&str]) {
    let Err(error) = result else { panic!("succeeded, but should fail with {fragments:?}") };
    let message = format!("{error:#}");
    assert!(fragments.iter().all(|part| message.contains(part)), "{fragments:?} in {message:?}");
    assert!(!message.contains(char::is_control), "not one plain line: {message:?}");
}

/// Answers that show which function was called, and with what.
pub struct FakeEngine;

impl Routing for FakeEngine {
    fn position(&self) -> u32 {
        17
    }

    fn layer(&self) -> Option<u32> {
        Some(2)
    }

    fn tokens(&self) -> &[u32] {
        &[41, 42]
    }

    fn picks(&self, layer: u32) -> &[u32] {
        if layer == 2 { &[6, 1] } else { &[] }
    }

    fn probabilities(&self, layer: u32, out: &mut Vec<f32>) {
        out.extend([0.25, layer as f32]);
    }

    fn lookahead(&self, layer: u32, out: &mut Vec<f32>) {
        out.extend([-1.0, layer as f32]);
    }

    fn hidden(&self, out: &mut Vec<f32>) {
        out.extend([0.5, 1.5]);
    }

    fn future_picks(&self, ahead: u32, layer: u32) -> &[u32] {
        if (ahead, layer) == (5, 3) { &[7, 0] } else { &[] }
    }
}

impl Residency for FakeEngine {
    fn resident(&self, layer: u32, out: &mut Vec<u32>) {
        out.extend([layer, 5]);
    }
}

impl CacheView for FakeEngine {
    fn capacity(&self, pool: u32) -> u32 {
        pool + 10
    }

    fn size(&self, entry: u64) -> Option<u64> {
        Some(entry + 100)
    }

    fn layer(&self, entry: u64) -> Option<u32> {
        Some(entry as u32 + 200)
    }

    fn parent(&self, entry: u64) -> Option<u64> {
        Some(entry + 300)
    }

    fn depth(&self, entry: u64) -> Option<u32> {
        Some(entry as u32 + 400)
    }

    fn guesses(&self, out: &mut Vec<Guess>) {
        out.push(Guess { layer: 3, expert: 4, score: 0.5 });
    }

    fn next_use(&self, entry: u64) -> Option<u64> {
        Some(entry + 500)
    }
}

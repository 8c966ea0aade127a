use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use safetensors::SafeTensors;
use tempfile::TempDir;
use titan_cache::Pooling;
use titan_checkpoint::{NoProgress, Quant};
use titan_cpu::{CpuBackend, CpuSettings};
use titan_mlx::{MlxBackend, Precision};
use titan_models::Model;
use titan_ops::{Backend, Manifest};
use titan_runtime::{Options, Runtime, SequenceId};

use crate::hooks::Hooks;

/// MLX counts memory for the whole process, so the tests take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn fixtures_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures")
}

pub struct Fixture {
    pub name: String,
    pub model: Model,
    pub tokens: Vec<u32>,
    pub logits: Vec<f32>,
}

impl Fixture {
    pub fn open(name: &str) -> Self {
        let dir = fixtures_dir().join(name);
        let bytes = std::fs::read(dir.join("expected.safetensors")).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap();
        let data = |name| tensors.tensor(name).unwrap().data();
        let ids = data("input_ids").as_chunks().0.iter();
        Self {
            name: name.to_owned(),
            model: Model::open(&dir).unwrap(),
            tokens: ids.map(|&id| i64::from_le_bytes(id) as u32).collect(),
            logits: data("logits").as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)).collect(),
        }
    }

    /// Quantised to 8 bits, with f16 scales. It lasts as long as the folder.
    pub fn packed(name: &str) -> (Self, TempDir) {
        // Beside the build, since a temporary folder may be in memory and refuse direct reads.
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (source, pack) = (fixtures_dir().join(name), dir.path().join("pack"));
        titan_models::pack(&source, Quant::Q8, &pack, &mut NoProgress).unwrap();
        (Self { model: Model::open(&pack).unwrap(), ..Self::open(name) }, dir)
    }

    /// Every checkpoint that has experts and reference logits.
    pub fn all() -> Vec<Self> {
        let dirs = fixtures_dir().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let config = |dir: &Path| std::fs::read_to_string(dir.join("config.json"));
        let dirs = dirs
            .filter(|dir| config(dir).is_ok_and(|config| config.contains("experts")))
            .filter(|dir| dir.join("expected.safetensors").exists());
        let all: Vec<_> =
            dirs.map(|dir| Self::open(dir.file_name().unwrap().to_str().unwrap())).collect();
        assert!(all.len() >= 21, "fixtures are missing");
        all
    }

    pub fn manifest_mut(&mut self) -> &mut Manifest {
        Arc::make_mut(&mut self.model.manifest)
    }

    pub fn backend(&self, precision: Precision) -> MlxBackend {
        MlxBackend::new(self.model.manifest.clone(), precision).unwrap()
    }

    pub fn runtime(
        &self,
        backend: impl Backend + 'static,
        hooks: Hooks,
        options: Options,
    ) -> Runtime {
        let (options, plugins) = (Options { strict: true, ..options }, Some(hooks.plugins()));
        Runtime::new(&self.model, Box::new(backend), plugins, &options, &mut NoProgress).unwrap()
    }

    /// In f32, under LRU.
    pub fn on_mlx(&self, options: Options) -> Runtime {
        self.runtime(self.backend(Precision::F32), Hooks::Lru, options)
    }

    /// The reference for what no fixture has logits of.
    pub fn on_cpu(&self) -> Runtime {
        let settings = CpuSettings { f32_arithmetic: true, ..CpuSettings::with_threads(1) };
        let backend = CpuBackend::new(self.model.manifest.clone(), settings).unwrap();
        self.runtime(backend, Hooks::Lru, Options::default())
    }

    /// The logits of every position: two chunks of a prompt, and then one token at a time.
    pub fn run(&self, runtime: &mut Runtime) -> Vec<f32> {
        let sequence = runtime.open().unwrap();
        let mut logits = score(runtime, sequence, &self.tokens[..26], 13);
        logits.extend(decode(runtime, sequence, &self.tokens[26..]));
        logits
    }
}

/// The logits of every position, in steps of `step` tokens.
pub fn score(runtime: &mut Runtime, sequence: SequenceId, tokens: &[u32], step: usize) -> Vec<f32> {
    let mut logits = Vec::new();
    let sink = &mut |_, rows: &[f32]| {
        logits.extend_from_slice(rows);
        Ok(())
    };
    runtime.score(&[(sequence, tokens)], step, sink).unwrap();
    logits
}

/// The logits after each token.
pub fn decode(runtime: &mut Runtime, sequence: SequenceId, tokens: &[u32]) -> Vec<f32> {
    tokens.iter().flat_map(|&token| runtime.decode(sequence, token).unwrap().to_vec()).collect()
}

/// Tokens that every fixture has, different for each seed.
pub fn text(seed: usize, len: usize) -> Vec<u32> {
    (0..len)
        .map(|position| ((position * position + 37 * seed + seed * position) % 97) as u32)
        .collect()
}

/// It is NaN if any logit is.
pub fn largest_difference(logits: &[f32], others: &[f32]) -> f32 {
    assert_eq!(logits.len(), others.len());
    logits.iter().zip(others).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

#[track_caller]
pub fn assert_close(logits: &[f32], expected: &[f32], what: &str) {
    let error = largest_difference(logits, expected);
    assert!(error < 1e-3, "{what}: the largest error is {error:.1e}");
}

pub fn capacity(slots: usize) -> Options {
    Options { capacity: Some(slots), ..Options::default() }
}

/// Every guess is read at once.
pub fn eager(slots: usize, pooling: Pooling) -> Options {
    let mut options = Options { pooling, ..capacity(slots) };
    options.reader.eager_guesses = true;
    options
}

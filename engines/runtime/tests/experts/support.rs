use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use safetensors::SafeTensors;
use tempfile::TempDir;
use titan_cache::{Plugins, StandIn};
use titan_checkpoint::NoProgress;
use titan_cpu::{CpuBackend, CpuSettings};
use titan_hooks::*;
use titan_models::Model;
use titan_runtime::{Options, Runtime, SequenceId};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

pub fn open(name: &str) -> Model {
    Model::open(&fixture(name)).unwrap()
}

pub fn copy_of(name: &str, parent: &Path) -> TempDir {
    let dir = tempfile::tempdir_in(parent).unwrap();
    for file in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    dir
}

/// The prompt, and the reference's logits for it.
pub fn expected(name: &str) -> (Vec<u32>, Vec<f32>) {
    let bytes = fs::read(fixture(name).join("expected.safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let data = |name| file.tensor(name).unwrap().data();
    let ids = data("input_ids").as_chunks().0.iter().map(|&id| i64::from_le_bytes(id) as u32);
    (ids.collect(), bytemuck::pod_collect_to_vec(data("logits")))
}

/// Checks that looking ahead to the current layer gives its picks, and that the next layer can be
/// looked at. It guesses those picks for the next layer.
struct Control(Vec<f32>, u32);

impl Predictor for Control {
    fn name(&self) -> &str {
        "control"
    }

    fn init(&mut self, model: ModelShape, _guesses_per_layer: u32) -> Result<()> {
        self.0.reserve(2 * model.experts as usize);
        self.1 = model.layers;
        Ok(())
    }

    fn begin_sequence(&mut self) -> Result<()> {
        Ok(())
    }

    fn predict(
        &mut self,
        routing: &dyn Routing,
        _: &dyn Residency,
        guesses: &mut Vec<Guess>,
    ) -> Result<()> {
        ensure!(routing.tokens().len() == 1, "it was promised one token");
        let Some(layer) = routing.layer() else { return Ok(()) };
        self.0.clear();
        routing.lookahead(layer, &mut self.0);
        for (rank, &expert) in routing.picks(layer).iter().enumerate() {
            let better = self.0.iter().filter(|&&logit| logit > self.0[expert as usize]).count();
            ensure!(better == rank, "lookahead ranks pick {rank} at {better}");
            guesses.push(Guess { layer: (layer + 1) % self.1.min(2), expert, score: 1.0 });
        }
        let experts = self.0.len();
        routing.lookahead(layer + 1, &mut self.0);
        let is_last = layer + 1 == self.1;
        ensure!(is_last || self.0.len() == 2 * experts, "the next layer cannot be seen");
        Ok(())
    }
}

/// With no sequence yet.
pub fn load(model: &Model, options: Options) -> Result<Runtime> {
    load_with(model, CpuSettings::with_threads(2), options)
}

pub fn load_with(model: &Model, settings: CpuSettings, options: Options) -> Result<Runtime> {
    let predictor = Some(Box::new(Control(Vec::new(), 0)) as _);
    let plugins = Plugins::exact(Box::new(StandIn::default()), predictor);
    let backend = Box::new(CpuBackend::new(model.manifest.clone(), settings)?);
    Runtime::new(
        model,
        backend,
        Some(plugins),
        &Options { strict: true, ..options },
        &mut NoProgress,
    )
}

/// With one empty sequence.
pub fn start(model: &Model, options: Options) -> (Runtime, SequenceId) {
    let mut runtime = load(model, options).unwrap();
    let id = runtime.open().unwrap();
    (runtime, id)
}

pub fn capacity(slots: usize) -> Options {
    Options { capacity: Some(slots), ..Options::default() }
}

/// The logits of every position, feeding `chunk` tokens at a time. One at a time, it decodes.
pub fn logits_in(runtime: &mut Runtime, id: SequenceId, ids: &[u32], chunk: usize) -> Vec<f32> {
    let mut all = Vec::new();
    if chunk == 1 {
        ids.iter().for_each(|&token| all.extend(runtime.decode(id, token).unwrap()));
        return all;
    }
    let mut keep = |_, rows: &[f32]| {
        all.extend(rows);
        Ok(())
    };
    runtime.score(&[(id, ids)], chunk, &mut keep).unwrap();
    all
}

pub fn logits(model: &Model, ids: &[u32], chunk: usize, options: Options) -> Vec<f32> {
    let (mut runtime, id) = start(model, options);
    logits_in(&mut runtime, id, ids, chunk)
}

pub fn bits(logits: &[f32]) -> Vec<u32> {
    logits.iter().map(|logit| logit.to_bits()).collect()
}

pub fn largest_error(ours: &[f32], theirs: &[f32]) -> f32 {
    assert_eq!(ours.len(), theirs.len());
    let errors = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs());
    errors.max_by(f32::total_cmp).unwrap()
}

pub fn token(position: usize) -> u32 {
    (position * position % 251) as u32
}

/// Tokens that every fixture has, and that differ for each `seed`.
pub fn text(seed: usize, len: usize) -> Vec<u32> {
    (0..len).map(|at| 4 + token(at + 37 * seed) % 60).collect()
}

/// Leaves a file of weights without its experts.
pub fn cut_short(path: &Path) {
    fs::File::options().write(true).open(path).unwrap().set_len(5000).unwrap();
}

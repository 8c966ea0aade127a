use std::fs;

use safetensors::SafeTensors;
use tempfile::TempDir;
use titan::{Backend, Engine, GenerationOptions, Options, Quant};

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
pub const TINY: &str = "granite-tiny";

/// Options with a cache of their own, for the stored weights on the CPU.
pub struct Setup {
    pub options: Options,
    pub folder: TempDir,
}

impl Setup {
    pub fn new() -> Self {
        let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
        options.cache = Some(folder.path().join("cache"));
        (options.backend, options.quant) = (Some(Backend::Cpu), Some(Quant::None));
        options.threads = Some(1);
        Self { options, folder }
    }

    pub fn with(change: impl FnOnce(&mut Options)) -> Self {
        let mut setup = Self::new();
        change(&mut setup.options);
        setup
    }

    pub fn load(&self, fixture: &str) -> titan::Result<Engine> {
        Engine::load(&path(fixture), &self.options)
    }
}

pub fn path(fixture: &str) -> String {
    format!("{FIXTURES}/{fixture}")
}

/// Greedy, and exactly this many tokens.
pub fn exactly(tokens: usize) -> GenerationOptions {
    let mut options = GenerationOptions::default();
    (options.max_tokens, options.ignore_eos) = (tokens, true);
    options
}

/// The values of a tensor in a safetensors file.
pub fn tensor<T: bytemuck::Pod>(file: &str, name: &str) -> Vec<T> {
    let bytes = fs::read(file).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    bytemuck::pod_collect_to_vec(file.tensor(name).unwrap().data())
}

/// What transformers wrote about the tiny Granite.
pub fn expected<T: bytemuck::Pod>(name: &str) -> Vec<T> {
    tensor(&path("granite-tiny/expected.safetensors"), name)
}

pub fn expected_ids(name: &str) -> Vec<u32> {
    expected::<i64>(name).into_iter().map(|id| id as u32).collect()
}

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use titan_checkpoint::Progress;

pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";
pub const SHARDS: [&str; 2] =
    ["granite-q4_k_m-00001-of-00002.gguf", "granite-q4_k_m-00002-of-00002.gguf"];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

pub fn gguf_fixture(name: &str) -> PathBuf {
    fixture("gguf").join(name)
}

pub fn tiny() -> PathBuf {
    fixture("granite-tiny")
}

pub fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, phrases: &[&str]) {
    let message = format!("{:#}", result.unwrap_err());
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}\nlacks {phrases:?}");
}

/// Tensors as the safetensors library reads and writes them.
pub type Stored = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

pub fn load(path: &Path) -> Stored {
    let bytes = fs::read(path).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let owned = |view: TensorView| (view.dtype(), view.shape().to_vec(), view.data().to_vec());
    file.iter().map(|(name, view)| (name.to_owned(), owned(view))).collect()
}

#[derive(Debug, Default)]
pub struct Task {
    pub label: String,
    pub total: u64,
    pub done: u64,
    pub finished: bool,
}

/// Records tasks, and lets `on_advance` cancel or hold up the current one.
pub struct Watcher<F> {
    pub tasks: Vec<Task>,
    on_advance: F,
}

pub fn watch<F: FnMut(&Task) -> Result<()>>(on_advance: F) -> Watcher<F> {
    Watcher { tasks: Vec::new(), on_advance }
}

impl<F: FnMut(&Task) -> Result<()>> Progress for Watcher<F> {
    fn start(&mut self, label: &str, total: u64) {
        self.tasks.push(Task { label: label.into(), total, ..Task::default() });
    }

    fn advance(&mut self, bytes: u64) -> Result<()> {
        let task = self.tasks.last_mut().filter(|task| !task.finished).expect("a running task");
        task.done += bytes;
        (self.on_advance)(task)
    }

    fn finish(&mut self) {
        self.tasks.last_mut().unwrap().finished = true;
    }
}

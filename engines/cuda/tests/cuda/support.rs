use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use safetensors::{Dtype, SafeTensors};
use titan_checkpoint::NoProgress;
use titan_cpu::{CpuBackend, CpuSettings};
use titan_cuda::{CudaBackend, Driver};
use titan_hooks::{Chunker, Decision, Position, PositionView, StageShape};
use titan_models::Model;
use titan_ops::{Backend, Precision};
use titan_runtime::{Feed, Input, Options, Runtime, SequenceId, StageChunker};

use crate::emulator::Emulator;

pub const BYTE_MODELS: [&str; 4] = ["hnet-1stage", "hnet-2stage", "bolmo", "bolmo-sliding"];
/// The most involved fixture of each family.
pub const FAMILIES: [&str; 3] = ["hnet-2stage", "bolmo-sliding", "gpt-neox"];

pub fn folder(fixture: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(fixture)
}

pub fn model(fixture: &str) -> Model {
    Model::open(&folder(fixture)).unwrap()
}

/// The real one in a build with the `cuda` feature.
pub fn gpu() -> Box<dyn Driver> {
    if cfg!(feature = "cuda") { titan_cuda::open().unwrap() } else { Box::new(Emulator::default()) }
}

fn start(model: &Model, backend: impl Backend + 'static) -> Result<Runtime> {
    Runtime::new(model, Box::new(backend), None, &Options::default(), &mut NoProgress)
}

pub fn load_on(driver: Box<dyn Driver>, fixture: &str, precision: Precision) -> Result<Runtime> {
    let model = model(fixture);
    start(&model, CudaBackend::new(driver, model.manifest.clone(), precision)?)
}

pub fn on_gpu(fixture: &str, precision: Precision) -> Runtime {
    load_on(gpu(), fixture, precision).unwrap()
}

pub fn on_cpu(fixture: &str, precision: Precision) -> Runtime {
    let (model, settings) =
        (model(fixture), CpuSettings { precision, ..CpuSettings::with_threads(1) });
    start(&model, CpuBackend::new(model.manifest.clone(), settings).unwrap()).unwrap()
}

pub fn open<const N: usize>(runtime: &mut Runtime) -> [SequenceId; N] {
    [(); N].map(|()| runtime.open().unwrap())
}

pub fn message<T>(result: Result<T>) -> String {
    format!("{:#}", result.err().expect("it should fail"))
}

/// A fixture's `expected.safetensors`.
pub struct Expected(Vec<u8>);

impl Expected {
    pub fn of(fixture: &str) -> Self {
        Self(std::fs::read(folder(fixture).join("expected.safetensors")).unwrap())
    }

    /// A tensor of any type, flat.
    pub fn floats(&self, name: &str) -> Vec<f32> {
        let tensor = SafeTensors::deserialize(&self.0).unwrap().tensor(name).expect(name);
        let data = tensor.data();
        match tensor.dtype() {
            Dtype::F32 => bytemuck::pod_collect_to_vec(data),
            Dtype::I64 => {
                data.as_chunks().0.iter().map(|&it| i64::from_le_bytes(it) as f32).collect()
            }
            _ => data.iter().map(|&byte| f32::from(byte as i8)).collect(),
        }
    }

    pub fn ids(&self, name: &str) -> Vec<u32> {
        self.floats(name).into_iter().map(|id| id as u32).collect()
    }
}

/// The largest difference, which is not a number if any value is not.
pub fn distance(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap_or(0.0)
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    let distance = distance(found, expected);
    assert!(distance <= tolerance, "{what} is off by {distance}");
}

pub fn argmax(logits: &[f32]) -> u32 {
    (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32
}

/// Without the ids that must not be generated.
pub fn finite(logits: &[Vec<f32>]) -> Vec<f32> {
    logits.concat().into_iter().filter(|&logit| logit != f32::NEG_INFINITY).collect()
}

/// Of every position of `ids`, as the whole of a sequence.
pub fn all_logits(runtime: &mut Runtime, id: SequenceId, ids: &[u32]) -> Vec<f32> {
    let mut all = Vec::new();
    let mut keep = |_, block: &[f32]| {
        all.extend(block);
        Ok(())
    };
    runtime.clear(id).unwrap();
    runtime.score(&[(id, ids)], usize::MAX, &mut keep).unwrap();
    all
}

/// Appends `prompt` to a sequence and goes on greedily. Gives the logits that each id was chosen from.
pub fn generate(
    runtime: &mut Runtime,
    id: SequenceId,
    prompt: &[u32],
    count: usize,
) -> Vec<Vec<f32>> {
    runtime.prefill(&[(id, prompt)]).unwrap();
    let mut logits = vec![runtime.logits(id).unwrap().to_vec()];
    while logits.len() < count {
        logits.push(runtime.decode(id, argmax(logits.last().unwrap())).unwrap().to_vec());
    }
    logits
}

/// Decodes one id of each sequence in one step, and gives their logits.
pub fn decode_together(runtime: &mut Runtime, ids: &[(SequenceId, u32)]) -> Vec<Vec<f32>> {
    let inputs = ids.iter().map(|(sequence, id)| Input {
        sequence: *sequence,
        tokens: std::slice::from_ref(id),
        feed: Feed::Decode,
    });
    step(runtime, &inputs.collect::<Vec<_>>())
}

/// Gives the logits of the inputs that have any.
pub fn step(runtime: &mut Runtime, inputs: &[Input<'_>]) -> Vec<Vec<f32>> {
    runtime.step(inputs).unwrap();
    let ended = inputs.iter().filter(|input| !input.feed.is_open());
    ended.map(|input| runtime.logits(input.sequence).unwrap().to_vec()).collect()
}

/// Ids of `len` letters and spaces, after the start id if the model has one.
pub fn prompt(fixture: &str, seed: usize, len: usize) -> Vec<u32> {
    let letter = |at: usize| b"etaoin shrdlu cmf"[((at + 31 * seed).pow(3) % 1009) % 17];
    let text: Vec<_> = (0..len).map(letter).collect();
    match model(fixture).family.alphabet {
        Some(alphabet) => alphabet.encode(&text),
        None => text.into_iter().map(u32::from).collect(),
    }
}

/// Gives every stage boundaries that rounding cannot move.
pub fn cut_in_thirds(runtime: &mut Runtime) {
    let thirds =
        |stage| StageChunker { stage, chunker: Box::new(Thirds::default()), needs: Vec::new() };
    runtime.set_chunkers((0..runtime.model().shape.stages()).map(thirds).collect(), true).unwrap();
}

/// Starts a chunk at every third position. It holds how many each sequence has had.
#[derive(Default)]
struct Thirds(HashMap<u32, usize>);

impl Chunker for Thirds {
    fn name(&self) -> &str {
        "thirds"
    }

    fn init(&mut self, _shape: StageShape) -> Result<()> {
        Ok(())
    }

    fn begin_sequence(&mut self, sequence: u32) -> Result<()> {
        self.0.insert(sequence, 0);
        Ok(())
    }

    fn decide(
        &mut self,
        sequence: u32,
        _bytes: &[u8],
        positions: &[Position],
        _view: &dyn PositionView,
        decisions: &mut Vec<Decision>,
    ) -> Result<()> {
        let count = self.0.get_mut(&sequence).expect("the sequence has begun");
        for _ in positions {
            decisions.push(Decision { starts_chunk: count.is_multiple_of(3), weight: 0.75 });
            *count += 1;
        }
        Ok(())
    }
}

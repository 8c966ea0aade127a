use std::path::{Path, PathBuf};

use anyhow::Result;
use safetensors::{Dtype, SafeTensors};
use titan_checkpoint::NoProgress;
use titan_cpu::{CpuBackend, CpuSettings};
use titan_hooks::{Chunker, Decision, Position, PositionView, Signal, StageShape};
use titan_models::Model;
use titan_ops::Precision;
use titan_runtime::{Feed, Input, Options, Runtime, SequenceId, StageChunker};

/// The sequence that [`start`] opens.
pub const FIRST: SequenceId = SequenceId(0);
pub const BYTE_MODELS: [&str; 4] = ["hnet-1stage", "hnet-2stage", "bolmo", "bolmo-sliding"];
/// The most involved fixture of each family.
pub const FAMILIES: [&str; 3] = ["hnet-2stage", "bolmo-sliding", "gpt-neox"];

/// The path starts at the crate's folder, so that the CUDA tests can be carried to another machine.
pub fn folder(fixture: &str) -> PathBuf {
    Path::new("../../tests/fixtures").join(fixture)
}

pub fn find(path: &Path) -> Result<Model> {
    Model::find(path.to_str().unwrap(), &mut NoProgress)
}

pub fn model(fixture: &str) -> Model {
    find(&folder(fixture)).unwrap()
}

pub fn settings(precision: Precision) -> CpuSettings {
    CpuSettings { precision, ..CpuSettings::with_threads(1) }
}

/// A runtime with one empty sequence.
pub fn start(model: &Model, settings: CpuSettings, options: &Options) -> Result<Runtime> {
    let backend = Box::new(CpuBackend::new(model.manifest.clone(), settings)?);
    let mut runtime = Runtime::new(model, backend, None, options, &mut NoProgress)?;
    runtime.open()?;
    Ok(runtime)
}

pub fn load_with(fixture: &str, settings: CpuSettings) -> Runtime {
    start(&model(fixture), settings, &Options::default()).unwrap()
}

pub fn load(fixture: &str) -> Runtime {
    load_with(fixture, settings(Precision::Full))
}

/// Replaces every sequence with this many empty ones.
pub fn reopen(runtime: &mut Runtime, count: usize) -> Result<Vec<SequenceId>> {
    runtime.reset();
    (0..count).map(|_| runtime.open()).collect()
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

/// Scores a whole text in the first sequence, which it empties first.
pub fn all_logits(runtime: &mut Runtime, ids: &[u32]) -> Vec<f32> {
    try_all_logits(runtime, ids).unwrap()
}

pub fn try_all_logits(runtime: &mut Runtime, ids: &[u32]) -> Result<Vec<f32>> {
    let mut all = Vec::new();
    runtime.begin_sequence(FIRST)?;
    runtime.score(&[(FIRST, ids)], usize::MAX, &mut |_, block| {
        all.extend(block);
        Ok(())
    })?;
    Ok(all)
}

/// Decodes one id in each of some sequences, in one step.
pub fn decode_together(runtime: &mut Runtime, chosen: &[(SequenceId, u32)]) -> Result<()> {
    let inputs = chosen.iter().map(|(sequence, id)| Input {
        sequence: *sequence,
        tokens: std::slice::from_ref(id),
        feed: Feed::Decode,
    });
    runtime.step(&inputs.collect::<Vec<_>>())
}

/// Appends `prompt` to the first sequence and goes on greedily. Gives the logits that each id was
/// chosen from.
pub fn generate(runtime: &mut Runtime, prompt: &[u32], count: usize) -> Vec<Vec<f32>> {
    runtime.prefill(&[(FIRST, prompt)]).unwrap();
    let mut logits = vec![runtime.logits(FIRST).unwrap().to_vec()];
    while logits.len() < count {
        logits.push(runtime.decode(FIRST, argmax(logits.last().unwrap())).unwrap().to_vec());
    }
    logits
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

/// What a [`Rule`] knows when it decides a position.
pub struct Seen<'a> {
    /// All that the sequence's calls have brought.
    pub text: &'a [u8],
    pub position: Position,
    pub hidden: &'a [f32],
    /// Positions of the sequence before this one.
    pub count: usize,
}

/// A chunker from a function. No answer leaves the list of decisions short.
struct Rule<F> {
    answer: F,
    sequences: std::collections::HashMap<u32, (Vec<u8>, usize)>,
}

pub fn rule(
    stage: usize,
    needs: &[Signal],
    answer: impl FnMut(Seen<'_>) -> Option<Decision> + Send + 'static,
) -> StageChunker {
    let chunker = Box::new(Rule { answer, sequences: Default::default() });
    StageChunker { stage, chunker, needs: needs.into() }
}

pub fn starts(starts_chunk: bool) -> Option<Decision> {
    Some(Decision { starts_chunk, weight: 0.75 })
}

impl<F: FnMut(Seen<'_>) -> Option<Decision> + Send> Chunker for Rule<F> {
    fn name(&self) -> &str {
        "rule"
    }

    fn init(&mut self, _shape: StageShape) -> Result<()> {
        Ok(())
    }

    fn begin_sequence(&mut self, sequence: u32) -> Result<()> {
        self.sequences.insert(sequence, Default::default());
        Ok(())
    }

    fn decide(
        &mut self,
        sequence: u32,
        bytes: &[u8],
        positions: &[Position],
        view: &dyn PositionView,
        decisions: &mut Vec<Decision>,
    ) -> Result<()> {
        let (text, count) = self.sequences.get_mut(&sequence).expect("the sequence has begun");
        text.extend(bytes);
        for (index, &position) in (0..).zip(positions) {
            let mut hidden = Vec::new();
            view.hidden(index, &mut hidden);
            decisions.extend((self.answer)(Seen {
                text,
                position,
                hidden: &hidden,
                count: *count,
            }));
            *count += 1;
        }
        Ok(())
    }
}

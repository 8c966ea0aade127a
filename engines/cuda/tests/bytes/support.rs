use std::path::{Path, PathBuf};

use anyhow::Result;
use safetensors::{Dtype, SafeTensors};
use titan_bytes::{Options, Precision, Runner, Source, StageChunker};
use titan_checkpoint::NoProgress;
use titan_hooks::{Chunker, Decision, Position, PositionView, Signal, StageShape};

pub const BYTE_MODELS: [&str; 4] = ["hnet-1stage", "hnet-2stage", "bolmo", "bolmo-sliding"];
/// The most involved fixture of each family.
pub const FAMILIES: [&str; 3] = ["hnet-2stage", "bolmo-sliding", "gpt-neox"];

pub fn folder(fixture: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(fixture)
}

pub fn find(path: &Path) -> Result<Source> {
    Ok(Source::find(path.to_str().unwrap(), &mut NoProgress)?.expect("it is of a known family"))
}

pub fn source(fixture: &str) -> Source {
    find(&folder(fixture)).unwrap()
}

pub fn options(precision: Precision) -> Options {
    Options { precision, threads: 1, ..Options::default() }
}

pub fn load_with(fixture: &str, options: &Options) -> Runner {
    Runner::load(&source(fixture), options, &mut NoProgress).unwrap()
}

pub fn load(fixture: &str) -> Runner {
    load_with(fixture, &options(Precision::Full))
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

pub fn all_logits(runner: &mut Runner, ids: &[u32]) -> Vec<f32> {
    let mut all = Vec::new();
    let mut keep = |block: &[f32]| {
        all.extend(block);
        Ok(())
    };
    runner.score(ids, &mut keep).unwrap();
    all
}

/// Appends `prompt` to row 0 and goes on greedily. Gives the logits that each id was chosen from.
pub fn generate(runner: &mut Runner, prompt: &[u32], count: usize) -> Vec<Vec<f32>> {
    let mut logits = runner.prefill(&[(0, prompt)]).unwrap();
    while logits.len() < count {
        logits.extend(runner.step(&[(0, argmax(logits.last().unwrap()))]).unwrap());
    }
    logits
}

/// Ids of `len` letters and spaces, after the start id if the model has one.
pub fn prompt(fixture: &str, seed: usize, len: usize) -> Vec<u32> {
    let letter = |at: usize| b"etaoin shrdlu cmf"[((at + 31 * seed).pow(3) % 1009) % 17];
    let text: Vec<_> = (0..len).map(letter).collect();
    match source(fixture).alphabet() {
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

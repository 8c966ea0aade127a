//! A damaged checkpoint is refused or is sound; it never causes a panic or a huge allocation.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::tempdir;
use titan_checkpoint::{Encoding, NoProgress, Quant};
use titan_models::{Model, pack};
use titan_ops::Attention;

use crate::allocation::largest_during;
use crate::support::*;

const ROUNDS: usize = 500;
/// A header or JSON file may be as long as the file that holds it, and those are shorter than this.
const MAX_ALLOCATION: usize = 2 << 20;

/// Replaces one value, at any depth, with an awkward one.
fn mutate_value(value: &mut Value, rng: &mut ChaCha8Rng) {
    let mut children: Vec<_> = match value {
        Value::Object(map) => map.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && rng.random_bool(0.9) {
        let child = rng.random_range(0..children.len());
        return mutate_value(children[child], rng);
    }
    let near = value.as_u64().unwrap_or(2);
    let numbers =
        [0, 1, near + 1, near / 2, near * 2, 1 << 16, 1 << 20, 1 << 32, 1 << 63, u64::MAX];
    let others = json!([null, -1, 0.5, 1e300, true, "", "U32", "F32", "F4", [], [0], {}]);
    *value = match rng.random() {
        true => (*numbers.choose(rng).unwrap()).into(),
        false => others.as_array().unwrap().choose(rng).unwrap().clone(),
    };
}

fn mutate(original: &[u8], rng: &mut ChaCha8Rng) -> Vec<u8> {
    if rng.random_bool(0.7) {
        let mut value = serde_json::from_slice(original).unwrap();
        mutate_value(&mut value, rng);
        return value.to_string().into_bytes();
    }
    let mut bytes = original.to_vec();
    let at = rng.random_range(0..bytes.len());
    match rng.random_range(0..3) {
        0 => bytes[at] = rng.random(),
        1 => bytes[at] = rng.random_range(b'0'..=b'9'),
        _ => bytes.truncate(at),
    }
    bytes
}

/// Whether the model opens. If it does, it must be all that `Matrix` promises.
fn opens_soundly(dir: &Path) -> bool {
    let (model, largest) = largest_during(|| Model::open(dir));
    assert!(largest < MAX_ALLOCATION, "allocated {largest} bytes");
    let Ok(model) = model else { return false };
    for Attention { rope, .. } in model.manifest.attention_layers() {
        assert!(rope.frequencies.iter().chain([&rope.scale]).all(|value| value.is_finite()));
    }
    let lens: Vec<_> =
        model.manifest.files().iter().map(|path| path.metadata().unwrap().len()).collect();
    for matrix in matrices(&model) {
        let count = matrix.rows * matrix.cols;
        let expected = match matrix.encoding {
            Encoding::Float(float) | Encoding::Transposed(float) => [count * float.bytes(), 0, 0],
            Encoding::Affine { bits, group, scales } => {
                [count * bits / 8, count / group * scales.bytes(), count / group * scales.bytes()]
            }
            Encoding::Mxfp4 => [count / 2, count / 32, 0],
            Encoding::Ggml(kind) => [count / kind.block().0 * kind.block().1, 0, 0],
        };
        assert_eq!(matrix.ranges().map(|range| range.len as usize), expected);
        assert!(matrix.ranges().iter().all(|range| range.offset + range.len <= lens[range.file]));
    }
    true
}

fn run(dir: &Path, mut damage: impl FnMut(&mut ChaCha8Rng)) {
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    let refusals = (0..ROUNDS).filter(|_| {
        damage(&mut rng);
        !opens_soundly(dir)
    });
    assert!(refusals.count() > ROUNDS / 4, "the mutations are too mild");
}

fn run_on_json(dir: &Path, name: &str) {
    let original = fs::read(dir.join(name)).unwrap();
    run(dir, |rng| fs::write(dir.join(name), mutate(&original, rng)).unwrap());
}

fn run_on_header(dir: &Path) {
    let original = fs::read(dir.join(WEIGHTS)).unwrap();
    let len = u64::from_le_bytes(original[..8].try_into().unwrap());
    let (json, data) = original[8..].split_at(len as usize);
    let file = File::create(dir.join(WEIGHTS)).unwrap();
    run(dir, |rng| {
        let json = mutate(json, rng);
        let flipped_bit = if rng.random_bool(0.15) { 1 << rng.random_range(0..64) } else { 0 };
        let prefix = (json.len() as u64 ^ flipped_bit).to_le_bytes();
        file.write_all_at(&[&prefix, &json[..]].concat(), 0).unwrap();
        file.set_len((8 + json.len() + data.len()) as u64).unwrap();
    });
}

#[test]
fn config() {
    run_on_json(copy_of(&tiny()).path(), "config.json");
}

#[test]
fn header() {
    run_on_header(copy_of(&tiny()).path());
}

#[test]
fn every_family_and_layout() {
    for name in [
        "olmoe",
        "mixtral-fused",
        "qwen2-moe-fused",
        "qwen3-moe-mlx-mixed",
        "gpt-oss",
        "gpt-oss-mxfp4",
        "gpt-oss-mlx-mxfp4",
    ] {
        run_on_json(copy_of(&fixture(name)).path(), "config.json");
        run_on_header(copy_of(&fixture(name)).path());
    }
}

#[test]
fn index() {
    let dir = copy_of(&tiny());
    shard(dir.path());
    run_on_json(dir.path(), INDEX);
}

#[test]
fn packed_config_and_header() {
    let dir = tempdir().unwrap();
    pack(&tiny(), Quant::Q4, dir.path(), &mut NoProgress).unwrap();
    run_on_json(copy_of(dir.path()).path(), "config.json");
    run_on_header(dir.path());
}

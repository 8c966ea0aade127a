//! Every family and layout against transformers and mlx-lm. `tools/make_fixtures.py` writes them.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::tempdir;
use titan_cache::Pooling;
use titan_checkpoint::{NoProgress, Quant};
use titan_models::{Model, pack};
use titan_runtime::Options;

use crate::support::*;

const BY_TRANSFORMERS: [&str; 12] = [
    "granite-tiny",
    "granite-fused",
    "olmoe",
    "olmoe-fused",
    "qwen2-moe",
    "qwen2-moe-fused",
    "qwen3-moe",
    "qwen3-moe-fused",
    "mixtral",
    "mixtral-fused",
    "gpt-oss",
    "gpt-oss-mxfp4",
];
const BY_MLX: [&str; 9] = [
    "granite-mlx",
    "olmoe-mlx",
    "olmoe-mlx-unequal",
    "qwen2-moe-mlx",
    "qwen3-moe-mlx",
    "qwen3-moe-mlx-mixed",
    "mixtral-mlx",
    "gpt-oss-mlx",
    "gpt-oss-mlx-mxfp4",
];

/// The relative error of a position's logits that we put down to rounding. Quantised weights meet
/// activations of 8 bits, which costs each product about 0.6%.
const ROUNDING: f32 = 0.04;

fn at_once(dir: &Path, ids: &[u32]) -> Vec<f32> {
    logits(&Model::open(dir).unwrap(), ids, ids.len(), Options::default())
}

/// The greatest error among the positions, relative to the length of their logits.
fn relative_error(name: &str, dir: &Path) -> f32 {
    let (ids, theirs) = expected(name);
    let (ours, vocabulary) = (at_once(dir, &ids), theirs.len() / ids.len());
    assert_eq!(ours.len(), theirs.len());
    let errors = ours.chunks(vocabulary).zip(theirs.chunks(vocabulary)).map(|(ours, theirs)| {
        let error: f32 = ours.iter().zip(theirs).map(|(a, b)| (a - b).powi(2)).sum();
        (error / theirs.iter().map(|logit| logit * logit).sum::<f32>()).sqrt()
    });
    let worst = errors.map(f32::abs).max_by(f32::total_cmp).unwrap();
    println!("{name}: relative error {worst:.1e}");
    worst
}

fn is_quantised(name: &str) -> bool {
    open(name).manifest.is_quantised()
}

#[test]
fn unquantised_logits_are_those_of_transformers() {
    for name in BY_TRANSFORMERS.into_iter().filter(|name| !is_quantised(name)) {
        let (ids, theirs) = expected(name);
        let ours = at_once(&fixture(name), &ids);
        let worst = largest_error(&ours, &theirs);
        println!("{name}: greatest error {worst:.1e}");
        assert!(worst < 1e-3, "{name} is off by {worst}");
    }
}

#[test]
fn quantised_logits_are_those_of_the_reference_but_for_rounding() {
    for name in BY_MLX.into_iter().chain(["gpt-oss-mxfp4"]) {
        assert!(is_quantised(name) && relative_error(name, &fixture(name)) < ROUNDING, "{name}");
    }
}

#[test]
fn an_8_bit_pack_stays_close_to_its_source() {
    // The first, `granite-tiny`, has picks near enough to a tie for quantising to change them.
    for name in BY_TRANSFORMERS.into_iter().skip(1).filter(|name| !is_quantised(name)) {
        let dir = tempdir().unwrap();
        pack(&fixture(name), Quant::Q8, dir.path(), &mut NoProgress).unwrap();
        assert!(relative_error(name, dir.path()) < 1.5 * ROUNDING, "{name}");
    }
}

#[test]
fn logits_are_identical_at_every_capacity_and_however_the_tokens_are_fed() {
    for name in BY_TRANSFORMERS.into_iter().chain(BY_MLX) {
        let (dir, ids) = (fixture(name), expected(name).0);
        let reference = bits(&at_once(&dir, &ids));
        for (capacity, pooling, chunk, direct_io) in [
            (2, Pooling::Layer, ids.len(), false),
            (2, Pooling::Global, 1, false),
            (3, Pooling::Layer, 1, true),
            (4, Pooling::Global, 6, true),
        ] {
            let capacity = Some(capacity);
            let options = Options { capacity, pooling, direct_io, ..Options::default() };
            assert!(
                bits(&logits(&open(name), &ids, chunk, options.clone())) == reference,
                "{name}, {options:?}"
            );
        }
    }
}

#[test]
fn short_prompts_and_those_at_the_edge_of_a_chunk_work() {
    for name in ["olmoe-mlx-unequal", "gpt-oss"] {
        let (dir, ids) = (fixture(name), expected(name).0);
        let reference = bits(&at_once(&dir, &ids));
        for (len, row) in (1..=33).zip(reference.chunks(reference.len() / ids.len())) {
            let options = Options { capacity: Some(2), prefill_chunk: 16, ..Options::default() };
            let (mut runtime, id) = start(&open(name), options);
            runtime.prefill(&[(id, &ids[..len])]).unwrap();
            assert!(bits(runtime.logits(id).unwrap()) == row, "{name}, {len} tokens");
        }
    }
}

#[test]
fn a_transformers_4_config_gives_the_same_logits() {
    for name in BY_TRANSFORMERS {
        let dir = copy_of(name, &std::env::temp_dir());
        let path = dir.path().join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let mut rope = config.as_object_mut().unwrap().remove("rope_parameters").unwrap();
        config["rope_theta"] = rope.as_object_mut().unwrap().remove("rope_theta").unwrap();
        config["rope_scaling"] = if rope["rope_type"] == "yarn" { rope } else { Value::Null };
        fs::write(path, config.to_string()).unwrap();
        let ids = expected(name).0;
        assert!(at_once(dir.path(), &ids) == at_once(&fixture(name), &ids), "{name}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_model_on_tmpfs_runs_when_direct_reads_are_asked_for() {
    let (dir, ids) = (copy_of("olmoe-mlx", Path::new("/dev/shm")), expected("olmoe-mlx").0);
    let options = Options { capacity: Some(2), direct_io: true, ..Options::default() };
    assert!(
        logits(&Model::open(dir.path()).unwrap(), &ids, 8, options)
            == at_once(&fixture("olmoe-mlx"), &ids)
    );
}

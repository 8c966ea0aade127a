//! Files from llama.cpp's converter and quantiser, against transformers' logits for their sources.

use std::sync::Arc;

use titan_cache::Pooling;
use titan_checkpoint::{Encoding, Ggml};
use titan_models::Model;
use titan_ops::Activation;
use titan_runtime::Options;

use crate::support::{self, expected};

fn open(name: &str) -> Model {
    support::open(&format!("gguf/{name}.gguf"))
}

/// Our logits for the prompt of the fixture `source`, and transformers'.
fn logits(model: &Model, source: &str, options: Options) -> [Vec<f32>; 2] {
    let (ids, theirs) = expected(source);
    let ours = support::logits(model, &ids, 1, options);
    assert_eq!(ours.len(), theirs.len());
    [ours, theirs]
}

/// The size of the difference, as a fraction of the size of the reference.
fn relative_error([ours, theirs]: &[Vec<f32>; 2]) -> f32 {
    let error: f32 = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs()).sum();
    error / theirs.iter().map(|logit| logit.abs()).sum::<f32>()
}

#[test]
fn every_family_matches_transformers() {
    let whole = ["granite-fused", "olmoe", "qwen2-moe", "qwen3-moe", "gpt-oss"];
    let whole = whole.map(|name| (name, name, usize::MAX));
    // This Mixtral, unlike the published ones, has a window of 11, which a GGUF does not record.
    let mixtrals = ["mixtral", "mixtral-per-expert"].map(|name| (name, "mixtral", 11));
    for (name, source, positions) in whole.into_iter().chain(mixtrals) {
        let model = open(name);
        let [ours, theirs] = logits(&model, source, Options::default());
        let compared = positions.saturating_mul(model.shape.vocabulary);
        for (ours, theirs) in ours.iter().zip(theirs).take(compared) {
            assert!((ours - theirs).abs() < 1e-3, "{name}: {ours} is not {theirs}");
        }
    }
}

#[test]
fn mxfp4_experts_run() {
    let mut model = open("gpt-oss-mxfp4");
    assert_eq!(model.experts()[0][0].down.weight.encoding, Encoding::Ggml(Ggml::Mxfp4));
    // This fixture's limit is not gpt-oss's 7, and a GGUF does not record it.
    for layer in &mut Arc::make_mut(&mut model.manifest).expert_layers {
        layer.activation = Activation::Clamped { alpha: 1.702, limit: 5.0 };
    }
    let error = relative_error(&logits(&model, "gpt-oss-mxfp4", Options::default()));
    assert!(error < 0.02, "{error}");
}

#[test]
fn split_files_with_experts_of_unequal_size_give_the_same_logits_in_any_cache() {
    let model = open("granite-q4_k_m-00002-of-00002");
    let size = |layer: usize| model.experts()[layer][0].down.weight.data.len;
    assert!(size(0) < size(2));

    let resident = logits(&model, "granite-tiny", Options::default());
    let error = relative_error(&resident);
    // Five bits flip some picks in so small a model. Unrelated logits would give about 1.4.
    assert!(error < 0.4, "{error}");
    for (pooling, direct_io) in [(Pooling::Layer, false), (Pooling::Global, true)] {
        let options = Options { capacity: Some(2), pooling, direct_io, ..Options::default() };
        assert!(logits(&model, "granite-tiny", options) == resident);
    }
}

//! Checkpoints as people have them, sound and not.

use std::fs;
use std::path::Path;

use anyhow::Result;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;
use titan_checkpoint::{Source, Tensors, WeightReader};
use titan_ops::Precision;
use titan_runtime::{Options, Runtime};

use crate::support::*;
use crate::upstream::check;

fn copy(fixture: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(folder(fixture)).unwrap().flatten().filter(|it| it.path().is_file()) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

fn open(path: &Path) -> Result<Runtime> {
    let subwords = Some(folder("bolmo/subword-tokenizer"));
    start(&find(path)?, settings(Precision::Full), &Options { subwords, ..Options::default() })
}

fn set(folder: &Path, key: &str, value: Value) {
    let path = folder.join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    *key.split('.').fold(&mut config, |block, key| &mut block[key]) = value;
    fs::write(path, config.to_string()).unwrap();
}

#[test]
fn a_config_that_does_not_fit_is_refused_with_the_file_and_the_cause() {
    let (hnet, bolmo, neox) = ("hnet-2stage", "bolmo-sliding", "gpt-neox");
    let layout = |inner: &str| json!(["m2", ["T1m1", [inner], "m1T1"], "m1"]);
    for (fixture, key, value, cause) in [
        (hnet, "arch_layout", layout("T2"), "has no tensor `backbone.main_network.main_network."),
        (hnet, "arch_layout", layout("t1"), "mlp.fc1.weight\" that its config has no place for"),
        (hnet, "arch_layout", layout("T99999999999"), "up to 1024 layers"),
        (hnet, "arch_layout", layout("x1"), "not runs such as"),
        (hnet, "arch_layout", json!(["m2", "m1"]), "not [encoder, stage, decoder]"),
        (hnet, "d_model", json!([32, 64]), "`d_model` has no entry for stage 2"),
        (hnet, "d_model", json!([64, 32, 72]), "narrower"),
        (
            hnet,
            "ssm_cfg.d_state",
            json!(16),
            "has shape [80, 1, 4], and the config needs [96, 1, 4]",
        ),
        (hnet, "attn_cfg.rotary_emb_dim", json!([16, 16, 26]), "not whole pairs"),
        (hnet, "attn_cfg.num_heads", json!([1, 0, 3]), "`attn_cfg.num_heads` has 0"),
        (bolmo, "use_head_qk_norm", json!(true), "`use_head_qk_norm` is true"),
        (bolmo, "boundary_predictor_lookahead", json!(0), "`boundary_predictor_lookahead` is 0"),
        (bolmo, "text_config.hidden_size", json!(32), "it has a `text_config`"),
        (bolmo, "tokenizer_config.special_tokens_first", json!(false), "first` is false"),
        (bolmo, "rms_norm_eps", json!(null), "`rms_norm_eps` is missing"),
        (bolmo, "num_key_value_heads", json!(1), "`num_key_value_heads` is 1"),
        (bolmo, "sliding_window", json!(null), "`sliding_window` is null"),
        (bolmo, "num_hidden_layers", json!(3), "`layer_types` is not a list of 3"),
        (bolmo, "num_local_decoder_layers", json!(3), "layers.3."),
        (bolmo, "intermediate_size", json!(1 << 20), "and the config needs [1048576, 32]"),
        (neox, "hidden_act", json!("relu"), "`hidden_act` is \"relu\""),
        (neox, "num_attention_heads", json!(5), "not 5 heads"),
        (neox, "rope_parameters.rope_type", json!("linear"), "is \"linear\""),
    ] {
        let copy = copy(fixture);
        set(copy.path(), key, value);
        let error = message(open(copy.path()));
        assert!(error.contains(cause) && error.contains(copy.path().to_str().unwrap()), "{error}");
        assert_eq!(error.starts_with("cannot use "), error.contains("config.json: "), "{error}");
    }
}

#[test]
fn an_hnet_finds_its_config_beside_it_or_by_its_published_name() {
    let copy = copy("hnet-1stage");
    let rename = |from, to| fs::rename(copy.path().join(from), copy.path().join(to)).unwrap();
    check(&mut open(&copy.path().join("model.pt")).unwrap(), "hnet-1stage");
    rename("config.json", "model.json");
    check(&mut open(copy.path()).unwrap(), "hnet-1stage");
    rename("model.pt", "other.pt");
    assert!(message(open(copy.path())).contains("other.json or"));
    rename("other.pt", "hnet_2stage_XL.pt");
    assert!(message(open(copy.path())).contains("the config needs [256, 1024]"));
    assert_eq!(find(Path::new("random:hnet_2stage_XL")).unwrap().shape.stages(), 2);
}

#[test]
fn a_tied_hnet_is_one_whose_head_is_a_copy_of_its_embeddings() {
    let tensors = Tensors::open_torch(&folder("hnet-1stage/model.pt")).unwrap();
    let reader = WeightReader::open(&[Source::File(tensors.files[0].clone())], false).unwrap();
    let [tied, copied] = [true, false].map(|is_tied| {
        let copy = copy("hnet-1stage");
        fs::remove_file(copy.path().join("model.pt")).unwrap();
        set(copy.path(), "tie_embeddings", is_tied.into());
        let kept = tensors.iter().filter(|(name, _)| !is_tied || *name != "lm_head.weight");
        let data: Vec<_> = kept
            .map(|(name, _)| (name, tensors.get(&name.replace("lm_head", "embeddings")).unwrap()))
            .map(|(name, tensor)| (name, &tensor.shape, reader.read_tensor(tensor).unwrap()))
            .collect();
        let views = data.iter().map(|(name, shape, data)| {
            (*name, TensorView::new(Dtype::F32, shape.to_vec(), data).unwrap())
        });
        safetensors::serialize_to_file(views, None, &copy.path().join("model.safetensors"))
            .unwrap();
        all_logits(&mut open(copy.path()).unwrap(), &prompt("hnet-1stage", 0, 9))
    });
    assert!(tied == copied);
}

#[test]
fn projections_that_are_fused_may_differ_in_type() {
    const NAME: &str = "model.layers.0.self_attn.k_proj.weight";
    let file = fs::read(folder("bolmo/model.safetensors")).unwrap();
    let stored = SafeTensors::deserialize(&file).unwrap();
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(stored.tensor(NAME).unwrap().data());
    let narrow: Vec<_> = values.into_iter().map(half::f16::from_f32).collect();
    let wide: Vec<_> = narrow.iter().map(|value| value.to_f32()).collect();
    let with = |dtype, data: &[u8]| {
        let mut tensors = stored.tensors();
        let (_, view) = tensors.iter_mut().find(|(name, _)| name == NAME).unwrap();
        *view = TensorView::new(dtype, view.shape().into(), data).unwrap();
        let copy = copy("bolmo");
        safetensors::serialize_to_file(tensors, None, &copy.path().join("model.safetensors"))
            .unwrap();
        open(copy.path()).map(|mut runtime| all_logits(&mut runtime, &prompt("bolmo", 0, 9)))
    };
    let (narrow, wide) = (bytemuck::cast_slice(&narrow), bytemuck::cast_slice(&wide));
    assert!(with(Dtype::F16, narrow).unwrap() == with(Dtype::F32, wide).unwrap());
    assert!(message(with(Dtype::I32, wide)).contains("k_proj.weight` is I32"));
}

#[test]
fn a_router_that_gives_nan_is_an_error() {
    for (fixture, file, router) in [
        ("hnet-1stage", "model.pt", "backbone.routing_module"),
        ("bolmo", "model.safetensors", "model.local_encoder.boundary_predictor_module"),
    ] {
        let copy = copy(fixture);
        let (path, name) = (copy.path().join(file), format!("{router}.q_proj_layer.weight"));
        let mut bytes = fs::read(&path).unwrap();
        let offset = match SafeTensors::read_metadata(&bytes) {
            Ok((header, tensors)) => 8 + header + tensors.info(&name).unwrap().data_offsets.0,
            Err(_) => Tensors::open_torch(&path).unwrap().get(&name).unwrap().range.offset as usize,
        };
        bytes[offset..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
        fs::remove_file(&path).unwrap();
        fs::write(path, bytes).unwrap();
        let error = message(open(copy.path()).unwrap().prefill(&[(FIRST, &prompt(fixture, 0, 9))]));
        assert!(error.contains("boundary probabilities hold NaN"), "{fixture}: {error}");
    }
}

#[test]
fn a_subword_tokenizer_must_exist_and_fit() {
    let copy = copy("bolmo");
    let load = || start(&find(copy.path())?, settings(Precision::Full), &Options::default());
    assert!(message(load()).contains("cannot get the subword tokenizer"));
    set(copy.path(), "tokenizer_config.original_identifier", json!("."));
    fs::write(copy.path().join("tokenizer.json"), r#"{"model": {"vocab": {"a": 400}}}"#).unwrap();
    assert!(message(load()).contains("has id 400, and the model has only 400"));
    fs::write(copy.path().join("tokenizer.json"), r#"{"model": {"vocab": {"a": 199}}}"#).unwrap();
    assert!(message(load()).contains("has 200 subwords, so it is not the tokenizer"));
}

#[test]
fn other_models_are_not_taken_for_byte_models() {
    for other in ["olmoe", "gguf/olmoe.gguf"] {
        let family = model(other).family;
        assert_eq!((family.name, family.alphabet), ("olmoe", None));
    }
}

use std::fs::{self, File};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::SystemTime;

use anyhow::bail;
use half::bf16;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use safetensors::Dtype;
use serde_json::json;
use tempfile::{TempDir, tempdir};
use titan_checkpoint::{Encoding, Float, NoProgress, Quant};
use titan_models::{Model, pack, packed};

use crate::support::*;

fn pack_of(source: &Path, quant: Quant) -> TempDir {
    let dir = tempdir().unwrap();
    pack(source, quant, dir.path(), &mut NoProgress).unwrap();
    dir
}

fn affine(bits: usize, group: usize) -> Encoding {
    Encoding::Affine { bits, group, scales: Float::F16 }
}

fn assert_faithful(source: &Path, pack: &Path) {
    let model = Model::open(pack).unwrap();
    assert_eq!(model.settings(), Model::open(source).unwrap().settings());
    let originals = all_weights(source);
    assert_eq!(matrices(&model).count(), originals.len());
    for (matrix, original) in matrices(&model).zip(originals) {
        let restored = weights(&model, matrix);
        let error: f32 = restored.iter().zip(&original).map(|(a, b)| (a - b).powi(2)).sum();
        let relative = (error / original.iter().map(|w| w * w).sum::<f32>()).sqrt();
        let allowed = match matrix.encoding {
            Encoding::Affine { bits: 4, .. } => 0.09,
            Encoding::Affine { .. } => 0.006,
            _ => 0.0,
        };
        assert!(relative <= allowed, "{matrix:?} is off by {relative}");
    }
    for expert in model.experts().iter().flatten() {
        let ranges = expert.matrices().flat_map(|matrix| matrix.ranges()).collect::<Vec<_>>();
        let ranges: Vec<_> = ranges.into_iter().filter(|range| range.len > 0).collect();
        assert_eq!(ranges[0].offset % 4096, 0);
        assert!(ranges.windows(2).all(|pair| pair[0].offset + pair[0].len == pair[1].offset));
    }
}

#[test]
fn a_pack_is_a_close_aligned_and_self_contained_copy() {
    for (quant, bits) in [(Quant::Q4, 4), (Quant::Q8, 8)] {
        let dir = pack_of(&tiny(), quant);
        assert_faithful(&tiny(), dir.path());
        let model = Model::open(dir.path()).unwrap();
        assert!(model.manifest.is_quantised());
        assert_eq!(embedding(&model).encoding, affine(8, 64));
        assert_eq!(
            [attention(&model, 1)[1].encoding, model.experts()[1][3].down.weight.encoding],
            [affine(bits, 64); 2]
        );
        assert_eq!(router(&model, 1).encoding, Encoding::Float(Float::Bf16));

        let stored = load(&dir.path().join(WEIGHTS));
        let (dtype, shape, _) = &stored["model.layers.1.block_sparse_moe.experts.3.up_proj.weight"];
        assert_eq!((*dtype, &shape[..]), (Dtype::U32, &[64, 128 * bits / 32][..]));
        for name in ["tokenizer.json", "tokenizer_config.json", "generation_config.json"] {
            assert_eq!(
                fs::read(dir.path().join(name)).unwrap(),
                fs::read(tiny().join(name)).unwrap()
            );
        }
        let again = pack(dir.path(), quant, tempdir().unwrap().path(), &mut NoProgress);
        assert_fails(again, &["already quantised"]);
    }
}

#[test]
fn every_family_and_layout_packs() {
    for family in ["olmoe", "qwen2-moe", "qwen3-moe", "mixtral"] {
        for source in [fixture(family), fixture(&format!("{family}-fused"))] {
            assert_faithful(&source, pack_of(&source, Quant::Q4).path());
        }
    }
    for source in [fixture("granite-fused"), fixture("gpt-oss")] {
        assert_faithful(&source, pack_of(&source, Quant::Q4).path());
    }
}

#[test]
fn transposed_experts_pack_across_several_jobs_and_without_a_group() {
    const WIDTH: usize = 4100;
    let source = copy_of(&fixture("gpt-oss"));
    configure(source.path(), json!({"intermediate_size": WIDTH}));
    let mut stored = load(&source.path().join(WEIGHTS));
    let mut rng = ChaCha8Rng::seed_from_u64(4);
    for (name, (_, shape, data)) in &mut stored {
        match name.rsplit('.').next().unwrap() {
            "gate_up_proj" | "gate_up_proj_bias" => *shape.last_mut().unwrap() = 2 * WIDTH,
            "down_proj" => shape[1] = WIDTH,
            _ => continue,
        }
        let random = |_| bf16::from_f32(rng.random_range(-1.0..1.0)).to_le_bytes();
        *data = (0..shape.iter().product()).flat_map(random).collect();
    }
    save(&source.path().join(WEIGHTS), &stored);
    assert_faithful(source.path(), pack_of(source.path(), Quant::Q4).path());
}

#[test]
fn awkward_shapes_get_smaller_groups_or_stay_as_they_are() {
    // Rows of 96 and 50; an untied head; a vocabulary that takes several jobs; shards.
    let source = copy_of(&tiny());
    let sizes =
        json!({"hidden_size": 96, "head_dim": 32, "intermediate_size": 50, "vocab_size": 6001});
    configure(source.path(), sizes);
    configure(source.path(), json!({"tie_word_embeddings": false}));
    let mut stored = load(&tiny().join(WEIGHTS));
    stored.insert("lm_head.weight".into(), stored["model.embed_tokens.weight"].clone());
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    for (name, (_, shape, data)) in &mut stored {
        *shape = match name.rsplit('.').nth(1).unwrap() {
            "embed_tokens" | "lm_head" => vec![6001, 96],
            "input_linear" => vec![8, 100, 96],
            "output_linear" => vec![8, 96, 50],
            "o_proj" => vec![96, 128],
            _ => [&shape[..shape.len() - 1], &[96]].concat(),
        };
        let random = |_| bf16::from_f32(rng.random_range(-1.0..1.0)).to_le_bytes();
        *data = (0..shape.iter().product()).flat_map(random).collect();
    }
    save(&source.path().join(WEIGHTS), &stored);
    shard(source.path());

    let dir = pack_of(source.path(), Quant::Q4);
    assert_faithful(source.path(), dir.path());
    let model = Model::open(dir.path()).unwrap();
    let ([.., output], expert) = (attention(&model, 0), model.experts()[0][0]);
    assert_eq!(head(&model).unwrap().encoding, affine(8, 32));
    assert_eq!(output.encoding, affine(4, 64));
    assert_eq!(expert.gate.weight.encoding, affine(4, 32));
    assert_eq!(expert.down.weight.encoding, Encoding::Float(Float::Bf16));
}

#[test]
fn unsupported_quantisation_and_later_versions_are_refused() {
    let dir = pack_of(&tiny(), Quant::Q8);
    let module = "model.layers.1.self_attn.v_proj";
    for (settings, phrase) in [
        (json!({"bits": 7}), "7-bit"),
        (json!({"group_size": 16}), "groups of 16"),
        (json!({"mode": "mxfp8"}), "mxfp8"),
        (json!({"bits": 4}), "the config implies"),
    ] {
        configure(
            dir.path(),
            json!({"quantization": {"bits": 8, "group_size": 64, module: settings}}),
        );
        assert_fails(Model::open(dir.path()), &[WEIGHTS, module, phrase]);
    }

    let mut bytes = fs::read(dir.path().join(WEIGHTS)).unwrap();
    let key = b"\"titan_pack\":\"";
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[at + key.len()] = b'9';
    fs::write(dir.path().join(WEIGHTS), bytes).unwrap();
    assert_fails(Model::open(dir.path()), &[WEIGHTS, "version \"9\""]);
}

#[test]
fn only_an_earlier_pack_is_overwritten() {
    let dir = pack_of(&tiny(), Quant::Q4);
    pack(&tiny(), Quant::Q8, dir.path(), &mut NoProgress).unwrap();
    assert_eq!(attention(&Model::open(dir.path()).unwrap(), 0)[1].encoding, affine(8, 64));

    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    let original = copy_of(&tiny());
    fs::remove_file(original.path().join("expected.safetensors")).unwrap();
    for dir in [dir.path(), original.path()] {
        let before = (names(dir), all_weights(dir));
        assert_fails(pack(&tiny(), Quant::Q4, dir, &mut NoProgress), &["other than a pack"]);
        assert!((names(dir), all_weights(dir)) == before);
    }
}

#[test]
fn a_failed_or_cancelled_pack_leaves_nothing() {
    let cache = tempdir().unwrap();
    let mut cancel = watch(|_| bail!("cancelled"));
    assert_fails(packed(&tiny(), Quant::Q4, cache.path(), &mut cancel), &["cancelled"]);
    assert!(cancel.tasks[0].finished);

    let source = copy_of(&tiny());
    let mut stored = load(&tiny().join(WEIGHTS));
    let (_, _, data) = stored.get_mut("model.layers.2.self_attn.q_proj.weight").unwrap();
    data[10..12].copy_from_slice(&bf16::NAN.to_le_bytes());
    save(&source.path().join(WEIGHTS), &stored);
    let result = packed(source.path(), Quant::Q4, cache.path(), &mut NoProgress);
    assert_fails(result, &["model.layers.2.self_attn.q_proj", "not a number"]);
    assert_eq!(names(cache.path()), [""; 0]);
}

#[test]
fn the_cache_packs_again_only_when_it_must() {
    let (source, cache) = (copy_of(&tiny()), tempdir().unwrap());
    let get = |quant| {
        let mut watcher = watch(|_| Ok(()));
        let dir = packed(source.path(), quant, cache.path(), &mut watcher).unwrap();
        assert!(watcher.tasks.iter().all(|task| task.finished && task.done == task.total));
        (dir, watcher.tasks.len())
    };
    let (first, tasks) = get(Quant::Q4);
    assert_eq!(tasks, 1);
    assert_eq!(get(Quant::Q4), (first.clone(), 0));
    assert_ne!(get(Quant::Q8).0, first);

    let whole = fs::read(first.join(WEIGHTS)).unwrap();
    fs::write(first.join(WEIGHTS), &whole[..whole.len() - 1]).unwrap();
    assert_eq!(get(Quant::Q4), (first.clone(), 1));
    assert!(fs::read(first.join(WEIGHTS)).unwrap() == whole, "packing is not repeatable");

    for name in [WEIGHTS, "config.json", "tokenizer_config.json"] {
        let file = File::options().append(true).open(source.path().join(name)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(get(Quant::Q4).1, 1, "{name}");
    }
}

#[test]
fn two_packs_at_once_do_the_work_once() {
    let cache = tempdir().unwrap();
    let cache = cache.path();
    let (is_waiting, waiting) = mpsc::channel();
    thread::scope(|scope| {
        let mut second = None;
        // The second starts while the first is at work, which then holds on until the second waits.
        let mut first = watch(|_| {
            if second.is_none() {
                let is_waiting = is_waiting.clone();
                second = Some(scope.spawn(move || {
                    let mut watcher = watch(|_| Ok(is_waiting.send(())?));
                    (packed(&tiny(), Quant::Q4, cache, &mut watcher).unwrap(), watcher.tasks)
                }));
                waiting.recv()?;
            }
            Ok(())
        });
        let dir = packed(&tiny(), Quant::Q4, cache, &mut first).unwrap();
        let (same_dir, tasks) = second.unwrap().join().unwrap();
        assert_eq!(dir, same_dir);
        assert!(tasks.len() == 1 && tasks[0].label.starts_with("Waiting"), "{tasks:?}");
        assert_faithful(&tiny(), &dir);
    });
    assert_eq!(names(cache).len(), 1);
}

#[test]
fn what_a_kill_leaves_is_not_trusted_and_is_removed() {
    fn copy_tree(from: &Path, to: &Path) {
        if from.is_dir() {
            fs::create_dir_all(to).unwrap();
            names(from).iter().for_each(|name| copy_tree(&from.join(name), &to.join(name)));
        } else {
            fs::copy(from, to).unwrap();
        }
    }

    for next in [Quant::Q4, Quant::Q8] {
        // A copy taken in mid-pack is what a kill at that moment would leave.
        let (cache, killed) = (tempdir().unwrap(), tempdir().unwrap());
        let mut kill = watch(|_| {
            copy_tree(cache.path(), killed.path());
            bail!("killed")
        });
        assert_fails(packed(&tiny(), Quant::Q4, cache.path(), &mut kill), &["killed"]);
        assert!(!names(killed.path()).is_empty());

        let dir = packed(&tiny(), next, killed.path(), &mut NoProgress).unwrap();
        assert_faithful(&tiny(), &dir);
        assert_eq!(names(killed.path()).len(), 1);
    }
}

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::TensorView;
use serde_json::Value;
use tempfile::{TempDir, tempdir};
use titan_checkpoint::{ByteRange, Encoding, Float, Matrix};
use titan_models::Model;
use titan_ops::{MatrixId, Usage};

pub use crate::files::*;

pub fn copy_of(source: &Path) -> TempDir {
    let dir = tempdir().unwrap();
    for name in names(source) {
        fs::copy(source.join(&name), dir.path().join(&name)).unwrap();
    }
    dir
}

/// Overwrites top-level keys of `config.json`.
pub fn configure(dir: &Path, changes: Value) {
    let path = dir.join("config.json");
    let mut config = read_json(&path);
    for (key, value) in changes.as_object().unwrap() {
        config[key] = value.clone();
    }
    fs::write(path, config.to_string()).unwrap();
}

pub fn save(path: &Path, tensors: &Stored) {
    let views = tensors.iter().map(|(name, (dtype, shape, data))| {
        (name, TensorView::new(*dtype, shape.clone(), data).unwrap())
    });
    fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

/// Replaces a folder's single file with two shards and an index.
pub fn shard(dir: &Path) {
    let mut first = load(&dir.join(WEIGHTS));
    let second = first.split_off("model.layers.1.input");
    let mut weight_map = BTreeMap::new();
    for (file, tensors) in [("model-1.safetensors", &first), ("model-2.safetensors", &second)] {
        save(&dir.join(file), tensors);
        weight_map.extend(tensors.keys().map(|name| (name, file)));
    }
    fs::write(dir.join(INDEX), serde_json::json!({"weight_map": weight_map}).to_string()).unwrap();
    fs::remove_file(dir.join(WEIGHTS)).unwrap();
}

pub fn bytes(model: &Model, range: ByteRange) -> Vec<u8> {
    use std::os::unix::fs::FileExt;
    let mut bytes = vec![0; range.len as usize];
    let file = fs::File::open(&model.manifest.files()[range.file]).unwrap();
    file.read_exact_at(&mut bytes, range.offset).unwrap();
    bytes
}

pub fn floats(bytes: &[u8], float: Float) -> Vec<f32> {
    let decode = |bytes: &[u8]| match float {
        Float::F32 => f32::from_le_bytes(bytes.try_into().unwrap()),
        Float::F16 => f16::from_le_bytes(bytes.try_into().unwrap()).to_f32(),
        Float::Bf16 => bf16::from_le_bytes(bytes.try_into().unwrap()).to_f32(),
    };
    bytes.chunks(float.bytes()).map(decode).collect()
}

pub fn weights(model: &Model, matrix: Matrix) -> Vec<f32> {
    let [data, scales, biases] = matrix.ranges().map(|range| bytes(model, range));
    match matrix.encoding {
        Encoding::Float(float) => floats(&data, float),
        Encoding::Transposed(float) => {
            let (stored, Matrix { rows, cols, .. }) = (floats(&data, float), matrix);
            (0..rows * cols).map(|i| stored[i % cols * rows + i / cols]).collect()
        }
        Encoding::Affine { bits: bits @ (4 | 8), group, scales: float } => {
            let (scales, biases) = (floats(&scales, float), floats(&biases, float));
            let level = |i: usize| (u32::from(data[i * bits / 8]) >> (i * bits % 8)) % (1 << bits);
            let weight = |i| scales[i / group] * level(i) as f32 + biases[i / group];
            (0..matrix.rows * matrix.cols).map(weight).collect()
        }
        other => panic!("no pack or source of one holds {other:?}"),
    }
}

pub fn all_weights(dir: &Path) -> Vec<Vec<f32>> {
    let model = Model::open(dir).unwrap();
    matrices(&model).map(|matrix| weights(&model, matrix)).collect()
}

/// Every matrix and vector, the experts' included.
pub fn matrices(model: &Model) -> impl Iterator<Item = Matrix> {
    model.manifest.tensors().copied()
}

/// The first matrix of the model, which may be its head too.
pub fn embedding(model: &Model) -> Matrix {
    model.manifest.matrices[0].parts[0]
}

/// None if it is tied to the embedding.
pub fn head(model: &Model) -> Option<Matrix> {
    let head = model.manifest.matrices[1..].iter().find(|matrix| matrix.usage == Usage::Head);
    head.map(|matrix| matrix.parts[0])
}

/// A layer's q, k, v and o, in a model whose layers have no dense MLP.
pub fn attention(model: &Model, layer: usize) -> [Matrix; 4] {
    let linears = model.manifest.matrices.iter().filter(|matrix| matrix.usage == Usage::Linear);
    let parts: Vec<_> = linears.flat_map(|matrix| matrix.parts.clone()).collect();
    parts.as_chunks().0[layer]
}

pub fn router(model: &Model, layer: usize) -> Matrix {
    let MatrixId(id) = model.manifest.expert_layers[layer].router.weight;
    model.manifest.matrices[id].parts[0]
}

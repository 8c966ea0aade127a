//! Traces written by the safetensors library, as Python would write them.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use titan_trace::Trace;

/// 3 rows of 2 layers, each picking 2 of 4 experts.
pub const PICKS: [f64; 12] = [0., 1., 3., 2., 1., 0., 2., 0., 3., 1., 0., 3.];

#[derive(Clone)]
pub struct Draft {
    tensors: BTreeMap<&'static str, (Dtype, Vec<usize>, Vec<u8>)>,
    metadata: BTreeMap<String, String>,
}

impl Draft {
    /// The least that a trace needs.
    pub fn minimal() -> Self {
        let empty = Self { tensors: BTreeMap::new(), metadata: BTreeMap::new() };
        empty.tensor("picks", Dtype::I64, &[3, 2, 2], PICKS).key("experts", "4")
    }

    /// Every float is its own index in its tensor; a probability is that over 32.
    pub fn full(float: Dtype) -> Self {
        let indices = |count| (0..count).map(f64::from);
        let sequences = r#"[{"rows": 2, "prompt_tokens": 1, "family": "code"},
                            {"rows": 1, "split": "Held-Out"}]"#;
        Self::minimal()
            .tensor("tokens", Dtype::I32, &[3], [7., 0., 9.])
            .tensor("probabilities", float, &[3, 2, 4], indices(24).map(|index| index / 32.))
            .tensor("logits", float, &[3, 2, 4], indices(24))
            .tensor("lookahead", float, &[3, 2, 2, 4], indices(48))
            .tensor("hidden", float, &[3, 2, 1], indices(6))
            .key("titan_trace", "1")
            .key("vocabulary", "10")
            .key("sequences", sequences)
    }

    pub fn tensor(
        mut self,
        name: &'static str,
        dtype: Dtype,
        shape: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        let encode = |value: f64| match dtype {
            Dtype::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
            Dtype::BF16 => bf16::from_f64(value).to_le_bytes().to_vec(),
            Dtype::F32 => (value as f32).to_le_bytes().to_vec(),
            Dtype::F64 => value.to_le_bytes().to_vec(),
            _ => (value as i64).to_le_bytes()[..dtype.bitsize() / 8].to_vec(),
        };
        let bytes = values.into_iter().flat_map(encode).collect();
        self.tensors.insert(name, (dtype, shape.to_vec(), bytes));
        self
    }

    pub fn key(mut self, key: &str, value: &str) -> Self {
        self.metadata.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.tensors.remove(name);
        self.metadata.remove(name);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let views = self.tensors.iter().map(|(name, (dtype, shape, bytes))| {
            (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
        });
        safetensors::serialize(views, Some(self.metadata.clone().into_iter().collect())).unwrap()
    }

    pub fn open(&self) -> Result<Trace> {
        open(&self.bytes())
    }
}

pub fn open(bytes: &[u8]) -> Result<Trace> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.safetensors");
    fs::write(&path, bytes).unwrap();
    Trace::open(&path)
}

pub fn floats(append: impl FnOnce(&mut Vec<f32>)) -> Vec<f32> {
    let mut out = Vec::new();
    append(&mut out);
    out
}

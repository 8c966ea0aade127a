//! Finds the tensors in a pickled state dict, and checks each against its storage.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;

use super::archive::Archive;
use super::pickle::{Items, Pickle, Value};
use crate::{ByteRange, Tensor};

const MAX_DIMENSIONS: usize = 16;
const MAX_NAME_BYTES: usize = 1024;
/// Where training scripts put the weights, beside the optimiser's state.
const WRAPPER_KEYS: [&str; 3] = ["state_dict", "model", "model_state_dict"];

pub fn read(archive: &mut Archive) -> Result<HashMap<String, Tensor>> {
    let bytes = archive.pickle()?;
    let (pickle, root) = Pickle::parse(&bytes)?;
    let Value::Dict(root) = root else {
        bail!("it holds no dict of tensors; save the model's `state_dict()`");
    };
    let wrapped = entries(&pickle, root).find_map(|entry| match entry {
        (key, Value::Dict(inner)) if WRAPPER_KEYS.contains(&key) => Some(inner),
        _ => None,
    });

    let mut tensors = HashMap::new();
    for (name, value) in entries(&pickle, wrapped.unwrap_or(root)) {
        let Some(arguments) = tensor_arguments(&pickle, value) else { continue };
        ensure!(name.len() <= MAX_NAME_BYTES, "a tensor's name is over {MAX_NAME_BYTES} bytes");
        let tensor = View::parse(&pickle, arguments).and_then(|view| view.locate(archive));
        let tensor = tensor.with_context(|| format!("tensor {name:?}"))?;
        ensure!(tensors.insert(name.to_owned(), tensor).is_none(), "it repeats {name:?}");
    }
    ensure!(!tensors.is_empty(), "its dict holds no tensors");
    Ok(tensors)
}

fn entries<'a>(pickle: &Pickle<'a>, dict: Items) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    pickle.items(dict).chunks(2).filter_map(|pair| match *pair {
        [Value::Text(key), value] => Some((key, value)),
        _ => None,
    })
}

/// What a tensor, or a parameter's tensor, would be rebuilt from. None for any other value.
fn tensor_arguments<'p>(pickle: &'p Pickle, value: Value<'p>) -> Option<&'p [Value<'p>]> {
    let call = |value: Value<'p>| {
        let Value::Call(call) = value else { return None };
        let [function, Value::Sequence(arguments)] = *pickle.items(call) else { return None };
        let (function, arguments) = match (function, pickle.items(arguments)) {
            // A tensor with attributes, or of a subclass, wraps the call that rebuilds it.
            (
                Value::Global("torch._tensor", "_rebuild_from_type" | "_rebuild_from_type_v2"),
                &[inner, _, Value::Sequence(arguments), _],
            ) => (inner, pickle.items(arguments)),
            plain => plain,
        };
        let Value::Global("torch._utils", function) = function else { return None };
        Some((function, arguments))
    };
    let (function, arguments) = match call(value)? {
        ("_rebuild_parameter" | "_rebuild_parameter_with_state", [data, ..]) => call(*data)?,
        other => other,
    };
    ["_rebuild_tensor", "_rebuild_tensor_v2"].contains(&function).then_some(arguments)
}

/// A tensor as torch has it, with the offset and strides in elements.
struct View<'p> {
    dtype: Dtype,
    storage: &'p str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'p> View<'p> {
    fn parse(pickle: &'p Pickle, arguments: &[Value<'p>]) -> Result<Self> {
        const MALFORMED: &str = "it is not described as torch describes a tensor";
        let &[Value::Persistent(storage), offset, shape, strides, ref flags @ ..] = arguments
        else {
            bail!(MALFORMED);
        };
        // After `requires_grad` and the hooks, only a lazily negated or conjugated view has more.
        ensure!(flags.len() <= 2, "it is a negated or conjugated view");
        let &[Value::Text("storage"), Value::Global(_, kind), Value::Text(storage), ..] =
            pickle.items(storage)
        else {
            bail!(MALFORMED);
        };
        ensure!(storage.len() + kind.len() <= MAX_NAME_BYTES, MALFORMED);
        let size = |value: Value| match value {
            Value::Int(size) => usize::try_from(size).ok(),
            _ => None,
        };
        let sizes = |value: Value| match value {
            Value::Sequence(sizes) if pickle.items(sizes).len() <= MAX_DIMENSIONS => {
                pickle.items(sizes).iter().map(|&value| size(value)).collect::<Option<Vec<_>>>()
            }
            _ => None,
        };
        let (shape, strides) = sizes(shape).zip(sizes(strides)).context(MALFORMED)?;
        ensure!(shape.len() == strides.len(), MALFORMED);
        let offset = size(offset).context(MALFORMED)?;
        Ok(Self { dtype: dtype(kind)?, storage, offset, shape, strides })
    }

    fn locate(self, archive: &mut Archive) -> Result<Tensor> {
        let storage = archive.locate(&format!("data/{}", self.storage))?;
        let width = self.dtype.bitsize() / 8;
        // A stride of zero lets a few bytes stand for any number; whoever reads them allocates that.
        let bound =
            self.shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size.max(1)));
        ensure!(
            bound.is_some_and(|bytes| bytes as u64 <= archive.file_len),
            "its shape {:?} is larger than the file",
            self.shape
        );
        let end = self.span().and_then(|span| span.checked_add(self.offset)?.checked_mul(width));
        let end = end.map(|end| end as u64).filter(|&end| end <= storage.len);
        let end = end.context("it reaches past the end of its storage")?;
        let start = (self.offset * width) as u64;
        let range = ByteRange { offset: storage.offset + start, len: end - start, ..storage };
        let strides = (!self.is_row_major()).then_some(self.strides);
        Ok(Tensor { dtype: self.dtype, shape: self.shape, range, strides })
    }

    /// The elements from its first to its last. None on overflow.
    fn span(&self) -> Option<usize> {
        if self.shape.contains(&0) {
            return Some(0);
        }
        let mut axes = self.shape.iter().zip(&self.strides);
        axes.try_fold(1, |span, (size, &stride)| (size - 1).checked_mul(stride)?.checked_add(span))
    }

    fn is_row_major(&self) -> bool {
        let mut dense = 1;
        self.shape.contains(&0)
            || self.shape.iter().zip(&self.strides).rev().all(|(&size, &stride)| {
                let is_dense = size == 1 || stride == dense;
                dense *= size;
                is_dense
            })
    }
}

fn dtype(storage_class: &str) -> Result<Dtype> {
    Ok(match storage_class {
        "FloatStorage" => Dtype::F32,
        "HalfStorage" => Dtype::F16,
        "BFloat16Storage" => Dtype::BF16,
        "DoubleStorage" => Dtype::F64,
        "LongStorage" => Dtype::I64,
        "IntStorage" => Dtype::I32,
        "ShortStorage" => Dtype::I16,
        "CharStorage" => Dtype::I8,
        "ByteStorage" => Dtype::U8,
        "BoolStorage" => Dtype::BOOL,
        other => bail!("its type {other:?} is not supported"),
    })
}

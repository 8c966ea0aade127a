use anyhow::{Context, Result};
use titan_checkpoint::{BLOCK_BYTES, Expert, Matrix};

use crate::placement::{PART_ALIGNMENT, Placement};

/// Puts all of a layer's experts at the same offsets of their slots, so that a table of slots can
/// be viewed as stacked tensors.
#[derive(Clone)]
pub struct SlotLayout {
    /// A multiple of [`Self::ALIGNMENT`].
    pub slot_bytes: usize,
    /// For each layer, any of its experts, with ranges in a slot.
    pub layers: Vec<Expert>,
    /// Whether whole blocks would land elsewhere, so that each part is read alone and unaligned.
    pub exact: bool,
}

impl SlotLayout {
    /// What direct reads ask of a slot's address.
    pub const ALIGNMENT: usize = BLOCK_BYTES;

    /// `experts` holds a list for each layer.
    pub fn new(experts: &[Vec<Expert>]) -> Result<Self> {
        Self::uniform(experts, false)
            .or_else(|| Self::uniform(experts, true))
            .context("the experts of one layer differ in their encodings; use --engine cpu")
    }

    fn uniform(experts: &[Vec<Expert>], exact: bool) -> Option<Self> {
        let mut layout = Self { slot_bytes: 0, layers: Vec::new(), exact };
        for (index, layer) in experts.iter().enumerate() {
            for expert in layer {
                let placement = layout.place(expert);
                let placed = expert.map(&mut |matrix| placement.locate(matrix));
                if layout.layers.len() == index {
                    layout.layers.push(placed);
                }
                let mut parts = placed.matrices().flat_map(Matrix::ranges);
                let aligned = parts.all(|part| part.offset.is_multiple_of(PART_ALIGNMENT as u64));
                if !aligned || !placed.matrices().eq(layout.layers[index].matrices()) {
                    return None;
                }
                layout.slot_bytes =
                    layout.slot_bytes.max(placement.bytes().next_multiple_of(BLOCK_BYTES));
            }
        }
        Some(layout)
    }

    pub(crate) fn place(&self, expert: &Expert) -> Placement {
        if self.exact { Placement::exact(expert) } else { Placement::of_expert(expert) }
    }
}

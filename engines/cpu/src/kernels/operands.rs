//! The operands of a matmul.

use titan_checkpoint::Weights;

use super::activations::Inputs;
use crate::grid::Grid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// As the encoding says.
    Stored,
    /// Floats that [`pack_panel`](super::pack_panel) has rearranged, with slack after them.
    Panels,
}

/// `out = inputs · weightsᵀ + bias`, for as many of the weights' rows as `out` has columns.
pub struct Matmul<'a> {
    pub weights: Weights<'a>,
    pub layout: Layout,
    /// One row of floats.
    pub bias: Option<Weights<'a>>,
    pub first_row: usize,
    pub inputs: Inputs<'a>,
    pub out: Grid<'a>,
}

impl Matmul<'_> {
    /// Splits off the work for up to `count` leading rows of the weights.
    pub fn take_outputs(&mut self, count: usize) -> Self {
        let taken = Self { out: self.out.take_columns(count), ..*self };
        self.first_row += taken.out.cols();
        taken
    }

    pub(super) fn reborrow(&mut self) -> Matmul<'_> {
        Matmul { out: self.out.reborrow(), ..*self }
    }

    /// Writes a token's results from `column` on, as far as there are columns.
    #[inline(always)]
    pub(super) fn write<const N: usize>(
        &mut self,
        token: usize,
        column: usize,
        results: &[f32; N],
    ) {
        let out = &mut self.out.row(token)[column..];
        match out.first_chunk_mut() {
            Some(out) => *out = *results,
            None => out.copy_from_slice(&results[..out.len()]),
        }
    }
}

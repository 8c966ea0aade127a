//! The matmul with float weights, in f32 arithmetic. It has an inner loop for each order that
//! weights lie in.
//!
//! Experts are computed in their slots, in whichever order their file has. Dense weights are
//! rearranged into column-major panels as they load, which is the faster order.

mod column_major;
mod row_major;

use titan_checkpoint::{Encoding, Float};

use super::element::{Bf16, Element, F16, F32};
use super::operands::{Layout, Matmul};
use crate::simd::Isa;
use column_major::ColumnMajor;
pub use column_major::{
    PANEL_SLACK_BYTES, TRANSPOSED_PANELS, pack_panel, panel_height, panel_row, scratch,
};
use row_major::RowMajor;

pub fn matmul(isa: Isa, float: Float, matmul: Matmul<'_>, scratch: &mut [f32]) {
    match float {
        Float::F32 => run::<F32>(isa, matmul, scratch),
        Float::F16 => run::<F16>(isa, matmul, scratch),
        Float::Bf16 => run::<Bf16>(isa, matmul, scratch),
    }
}

fn run<E: Element>(isa: Isa, matmul: Matmul<'_>, scratch: &mut [f32]) {
    let data = bytemuck::cast_slice(matmul.weights.data);
    match (matmul.layout, matmul.weights.encoding) {
        (Layout::Stored, Encoding::Float(_)) => isa.run(RowMajor::<E> { data, matmul }),
        _ => isa.run(ColumnMajor::<E> { data, matmul, scratch }),
    }
}

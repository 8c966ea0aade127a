//! The arithmetic, written once over [`Simd`](crate::simd::Simd).

/// Evaluates `$body` with the constant `$T` set to `$count`, which is from 1 to `$S::TOKENS`.
macro_rules! with_tile {
    ($S:ty, $count:expr, $T:ident => $body:expr) => {
        match $count {
            4 if <$S>::TOKENS >= 4 => {
                const $T: usize = 4;
                $body
            }
            3 if <$S>::TOKENS >= 3 => {
                const $T: usize = 3;
                $body
            }
            2 if <$S>::TOKENS >= 2 => {
                const $T: usize = 2;
                $body
            }
            _ => {
                const $T: usize = 1;
                $body
            }
        }
    };
}

mod activations;
mod attend;
mod delta_rule;
mod dequantised;
mod element;
mod float;
mod formats;
mod gates;
mod kv;
mod matmul;
mod nonlinear;
mod operands;
mod pointwise;
mod prefetch;
mod quantised;
mod recurrence;
mod rope;
#[cfg(test)]
mod tests;
mod tile;
mod tiled;

pub use activations::{Activations, Inputs};
pub use attend::{Queries, SelectedBlocks, attend, attend_scratch};
pub use delta_rule::DeltaUpdate;
pub use float::{PANEL_SLACK_BYTES, TRANSPOSED_PANELS, pack_panel, panel_height};
pub use gates::{multiply, silu};
pub use kv::{HeadCache, KvFormat};
pub use matmul::{decode_row, matmul, matmul_scratch};
pub use nonlinear::{activate, gelu, soft_cap, softplus, swiglu};
pub use operands::{Layout, Matmul};
pub use pointwise::{add_scaled, dot, layer_norm, rms_norm};
pub use recurrence::MemoryUpdate;
pub use rope::rope;
pub use tile::PANELS as TILE_PANELS;

//! The entry points for any encoding of weights.

use titan_checkpoint::{Encoding, Ggml, Weights};

use super::dequantised::dequantise;
use super::element::widen;
use super::float;
use super::formats::{
    Affine, BlockMxfp4, Coded, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs, Iq4Nl, Iq4Xs, KQuant, Q2K, Q3K,
    Q4, Q5, Q6K, Q8, SplitMxfp4,
};
use super::operands::{Layout, Matmul};
use super::quantised::{MAX_TOKENS, QuantisedMatmul};
use super::tile::Tile;
use super::tiled;
use crate::simd::{Isa, MAX_LANES, Scalar};

/// Evaluates `$body` with `$format` as the format of a quantised encoding.
macro_rules! with_format {
    ($encoding:expr, $format:ident => $body:expr) => {
        with_format!(@each $encoding, $format, $body,
            Encoding::Affine { bits: 2, group, scales } => Affine::<2> { group, float: scales },
            Encoding::Affine { bits: 3, group, scales } => Affine::<3> { group, float: scales },
            Encoding::Affine { bits: 4, group, scales } => Affine::<4> { group, float: scales },
            Encoding::Affine { bits: 5, group, scales } => Affine::<5> { group, float: scales },
            Encoding::Affine { bits: 6, group, scales } => Affine::<6> { group, float: scales },
            Encoding::Affine { bits: 8, group, scales } => Affine::<8> { group, float: scales },
            Encoding::Mxfp4 => SplitMxfp4,
            Encoding::Ggml(Ggml::Q4_0) => Q4::<false>,
            Encoding::Ggml(Ggml::Q4_1) => Q4::<true>,
            Encoding::Ggml(Ggml::Q5_0) => Q5::<false>,
            Encoding::Ggml(Ggml::Q5_1) => Q5::<true>,
            Encoding::Ggml(Ggml::Q8_0) => Q8,
            Encoding::Ggml(Ggml::Q2K) => Q2K,
            Encoding::Ggml(Ggml::Q3K) => Q3K,
            Encoding::Ggml(Ggml::Q4K) => KQuant::<4>,
            Encoding::Ggml(Ggml::Q5K) => KQuant::<5>,
            Encoding::Ggml(Ggml::Q6K) => Q6K,
            Encoding::Ggml(Ggml::Iq2Xxs) => Coded(Iq2Xxs),
            Encoding::Ggml(Ggml::Iq2Xs) => Coded(Iq2Xs),
            Encoding::Ggml(Ggml::Iq2S) => Coded(Iq2S),
            Encoding::Ggml(Ggml::Iq3Xxs) => Coded(Iq3Xxs),
            Encoding::Ggml(Ggml::Iq3S) => Coded(Iq3S),
            Encoding::Ggml(Ggml::Iq4Nl) => Iq4Nl,
            Encoding::Ggml(Ggml::Iq4Xs) => Iq4Xs,
            Encoding::Ggml(Ggml::Mxfp4) => BlockMxfp4
        )
    };
    (@each $encoding:expr, $format:ident, $body:expr, $($pattern:pat => $value:expr),*) => {
        match $encoding {
            $($pattern => {
                let $format = $value;
                $body
            })*
            other => unreachable!("opening the model refuses {other:?} here"),
        }
    };
}

/// The floats of scratch that a matmul with rows of this length needs, or decoding such a row.
pub fn matmul_scratch(cols: usize, tokens: usize, transposed: bool) -> usize {
    (Tile::floats(cols) + MAX_LANES * (cols / 2 + 64)).max(float::scratch(tokens, transposed))
}

pub fn matmul(isa: Isa, mut whole: Matmul<'_>, scratch: &mut [f32]) {
    let matmul = whole.reborrow();
    match matmul.weights.encoding.float() {
        Some(float) => float::matmul(isa, float, matmul, scratch),
        None => with_format!(matmul.weights.encoding, format => {
            let is_direct = matmul.out.rows() <= MAX_TOKENS && matmul.inputs.get(0).is_rounded();
            let kernel = QuantisedMatmul { format, matmul, scratch };
            if is_direct { isa.run(kernel) } else { tiled::matmul(isa, kernel) }
        }),
    }
    if let Some(bias) = &whole.bias {
        for (start, mut out) in whole.out.column_bands(MAX_LANES) {
            let bias = floats(bias, whole.first_row + start, out.cols());
            for token in 0..out.rows() {
                out.row(token).iter_mut().zip(bias).for_each(|(out, bias)| *out += bias);
            }
        }
    }
}

/// One row of weights that are not transposed, as floats.
pub fn decode_row(
    isa: Isa,
    weights: &Weights<'_>,
    layout: Layout,
    row: usize,
    out: &mut [f32],
    scratch: &mut [f32],
) {
    if weights.encoding.is_quantised() {
        with_format!(weights.encoding, format => dequantise(format, weights, row, out, scratch));
    } else if layout == Layout::Panels {
        let (first, stride) = float::panel_row(isa, weights, row);
        (first..).step_by(stride).zip(out).for_each(|(at, out)| *out = floats(weights, at, 1)[0]);
    } else {
        for (start, out) in (row * weights.cols..).step_by(MAX_LANES).zip(out.chunks_mut(MAX_LANES))
        {
            out.copy_from_slice(&floats(weights, start, out.len())[..out.len()]);
        }
    }
}

/// A few consecutive values of a matrix of floats.
fn floats(weights: &Weights<'_>, start: usize, count: usize) -> [f32; MAX_LANES] {
    let Encoding::Float(float) = weights.encoding else { unreachable!("it is known to be floats") };
    let mut wide = [0.0; MAX_LANES];
    widen(
        Scalar,
        float,
        &weights.data[start * float.bytes()..][..count * float.bytes()],
        &mut wide,
    );
    wide
}

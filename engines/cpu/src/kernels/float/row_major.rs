//! Weights stored as [rows, cols], in tiles of four rows by a few tokens. Lanes run along a row.

use crate::kernels::element::Element;
use crate::kernels::operands::Matmul;
use crate::simd::{Kernel, Simd};

const ROWS: usize = 4;

pub struct RowMajor<'a, E: Element> {
    pub data: &'a [E::Raw],
    pub matmul: Matmul<'a>,
}

impl<E: Element> Kernel for RowMajor<'_, E> {
    #[inline(always)]
    fn run<const N: usize, S: Simd<N>>(mut self, simd: S) {
        let tokens = self.matmul.inputs.tokens.len();
        for column in (0..self.matmul.out.cols()).step_by(ROWS) {
            for token in (0..tokens).step_by(S::TOKENS) {
                with_tile!(S, (tokens - token).min(S::TOKENS), T => {
                    self.tile::<N, S, T>(simd, token, column);
                });
            }
        }
    }
}

impl<E: Element> RowMajor<'_, E> {
    #[inline(always)]
    fn tile<const N: usize, S: Simd<N>, const T: usize>(
        &mut self,
        simd: S,
        token: usize,
        column: usize,
    ) {
        let (cols, last_row) = (self.matmul.weights.cols, self.matmul.weights.rows - 1);
        let whole = cols / N;
        let mut rows = [self.data[..0].as_chunks::<N>(); ROWS];
        for r in 0..ROWS {
            let row = (self.matmul.first_row + column + r).min(last_row);
            rows[r] = self.data[row * cols..][..cols].as_chunks();
        }
        let mut values = [<(&[[f32; N]], &[[f32; N]])>::default(); T];
        for t in 0..T {
            values[t] = self.matmul.inputs.get(token + t).values().split_at(whole);
        }

        let mut sums = [[simd.splat(0.0); ROWS]; T];
        for step in 0..whole {
            for r in 0..ROWS {
                let weights = &rows[r].0[step];
                if T == 1 {
                    simd.prefetch(weights.as_ptr().wrapping_add(ROWS * cols).cast());
                }
                let weights = E::load(simd, weights);
                for t in 0..T {
                    sums[t][r] = simd.mul_add(weights, simd.load(&values[t].0[step]), sums[t][r]);
                }
            }
        }
        if !cols.is_multiple_of(N) {
            for r in 0..ROWS {
                let weights = E::load_partial(simd, rows[r].1);
                for t in 0..T {
                    sums[t][r] = simd.mul_add(weights, simd.load(&values[t].1[0]), sums[t][r]);
                }
            }
        }
        for t in 0..T {
            self.matmul.write(token + t, column, &simd.sums(sums[t]));
        }
    }
}

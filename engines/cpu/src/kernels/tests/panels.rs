use titan_checkpoint::quantise::narrow;

use super::*;
use crate::threads::Threads;

/// Multiples of 1/8 up to 2, which every type holds and whose sums are exact in any order.
fn level(seed: usize) -> f32 {
    (seed.pow(2) % 1009 % 33) as f32 / 8.0 - 2.0
}

fn stored(values: impl Iterator<Item = f32>, float: Float) -> Vec<u8> {
    let values: Vec<_> = values.collect();
    let mut bytes = vec![0; values.len() * float.bytes()];
    narrow(&values, float, &mut bytes);
    bytes
}

fn panels(isa: Isa, [rows, cols]: [usize; 2], float: Float) -> Vec<u8> {
    let (mut bytes, height) = (stored((0..rows * cols).map(level), float), panel_height(isa));
    for panel in bytes.chunks_mut(height * cols * float.bytes()) {
        pack_panel(panel, cols, float.bytes(), &mut vec![0.0; height * cols]);
    }
    [bytes, vec![0xFF; PANEL_SLACK_BYTES]].concat()
}

#[test]
fn products_are_exact_at_every_edge_of_a_panel_a_block_and_a_tile() {
    let input = |at: usize, col: usize| level(7 * at + 3 * col + 1);
    for isa in Isa::available() {
        let mut threads = Threads::new(isa, 2).unwrap();
        for [rows, cols] in [[1, 1], [101, 300], [48, 128], [241, 5], [450, 130]] {
            let cell = |at: usize| -> f32 {
                let (token, row) = (at / rows, at % rows);
                (0..cols).map(|col| level(row * cols + col) * input(token, col)).sum()
            };
            let expected: Vec<_> = (0..17 * rows).map(cell).collect();
            let inputs: Vec<_> =
                (0..17).map(|at| (0..cols).map(|col| input(at, col)).collect()).collect();
            let (all, tokens) = (activations(isa, &inputs, false), Vec::from_iter(0..17));
            for float in [Float::F32, Float::F16, Float::Bf16] {
                let by_column = (0..rows * cols).map(|at| level(at % rows * cols + at / rows));
                for (layout, encoding, data) in &[
                    (Layout::Panels, Encoding::Float(float), panels(isa, [rows, cols], float)),
                    (Layout::Stored, Encoding::Transposed(float), stored(by_column, float)),
                ] {
                    let weights =
                        Weights { rows, cols, encoding: *encoding, data, scales: &[], biases: &[] };
                    for count in 1..=17 {
                        let mut found = vec![0.0; count * rows];
                        let inputs = Inputs { all: &all, tokens: &tokens[..count] };
                        let (layout, out) = (*layout, Grid::new(&mut found, count, rows));
                        let matmul =
                            Matmul { weights, layout, bias: None, first_row: 0, inputs, out };
                        threads.matmul([matmul].into_iter());
                        let is_same = found == expected[..count * rows];
                        assert!(is_same, "{isa:?}, {encoding:?}, {count} x {cols} x {rows}");
                    }
                }
            }
        }
    }
}

#[test]
fn rows_decode_from_panels() {
    let ([rows, cols], encoding) = ([101, 7], Encoding::Float(Float::Bf16));
    for isa in Isa::available() {
        let data = &panels(isa, [rows, cols], Float::Bf16);
        let weights = Weights { rows, cols, encoding, data, scales: &[], biases: &[] };
        for row in 0..rows {
            let mut out = [0.0; 7];
            decode_row(isa, &weights, Layout::Panels, row, &mut out, &mut []);
            assert_eq!(out, std::array::from_fn(|col| level(row * cols + col)), "{isa:?}");
        }
    }
}

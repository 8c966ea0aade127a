use safetensors::Dtype::*;
use titan_hooks::ModelShape;
use titan_trace::{Holds, Sequence, Split, Trace};

use crate::support::{Draft, PICKS, floats};

#[test]
fn picks_of_any_integer_type_and_the_number_of_experts_are_enough() {
    for dtype in [U8, I8, U16, I16, U32, I32, U64, I64] {
        let trace = Draft::minimal().tensor("picks", dtype, &[3, 2, 2], PICKS).open().unwrap();
        assert_eq!(trace.picks(0, 0..3), [0, 1, 1, 0, 3, 1], "{dtype}");
        assert_eq!(trace.picks(1, 1..3), [2, 0, 0, 3], "{dtype}");
    }
    let trace = Draft::minimal().open().unwrap();
    let shape = ModelShape { layers: 2, experts: 4, top_k: 2, hidden_size: 0, vocabulary: 0 };
    let holds = Holds { tokens: false, probabilities: false, lookahead_depth: 0, hidden: false };
    assert_eq!((trace.name(), trace.shape(), trace.holds()), ("mine.safetensors", shape, holds));
    let family = "general".to_owned();
    let whole = Sequence { family, split: Split::Fit, rows: 0..3, prompt_tokens: 0 };
    assert_eq!(trace.sequences(), [whole]);
    assert!(trace.tokens(0..3).is_empty());
    assert!(floats(|out| trace.probabilities(0, 0..3, out)).is_empty());
}

#[test]
fn floats_of_any_type_are_read_by_layer_and_row() {
    for dtype in [F16, BF16, F32, F64] {
        let trace = Draft::full(dtype).open().unwrap();
        let probabilities = [12., 13., 14., 15., 20., 21., 22., 23.].map(|index| index / 32.);
        assert_eq!(floats(|out| trace.probabilities(1, 1..3, out)), probabilities);
        assert_eq!(floats(|out| trace.lookahead(1, 1, 0..1, out)), [4., 5., 6., 7.]);
        assert_eq!(floats(|out| trace.lookahead(0, 1, 2..3, out)), [32., 33., 34., 35.]);
        assert_eq!(floats(|out| trace.hidden(1, 0..3, out)), [1., 3., 5.]);
    }
}

#[test]
fn sequences_follow_one_another() {
    let trace = Draft::full(F32).open().unwrap();
    let sequences: Vec<_> = (trace.sequences().iter())
        .map(|it| (it.family.as_str(), it.split, trace.tokens(it.rows.clone()), it.prompt_tokens))
        .collect();
    assert_eq!(
        sequences,
        [("code", Split::Fit, &[7, 0][..], 1), ("general", Split::Heldout, &[9], 0)]
    );
}

#[test]
fn what_a_trace_does_not_have_reads_as_nothing() {
    let trace = Draft::full(F32).open().unwrap();
    for (layer, rows) in [(2, 0..1), (usize::MAX, 0..1), (0, 2..4), (0, 0..usize::MAX)] {
        assert!(trace.picks(layer, rows.clone()).is_empty());
        assert!(floats(|out| trace.hidden(layer, rows, out)).is_empty());
    }
    for (layer, target) in [(1, 0), (1, 2), (0, usize::MAX)] {
        assert!(floats(|out| trace.lookahead(layer, target, 0..1, out)).is_empty());
    }
}

#[test]
fn probabilities_are_derived_from_logits() {
    let row = [1f64.ln(), 3f64.ln(), f64::NEG_INFINITY, 4f64.ln()];
    let trace = Draft::minimal().tensor("logits", F32, &[3, 2, 4], row.repeat(6)).open().unwrap();
    assert!(trace.holds().probabilities);
    let mut out = vec![9.0];
    trace.probabilities(1, 2..3, &mut out);
    let rounded: Vec<_> = out.iter().map(|value| (value * 1e4).round() / 1e4).collect();
    assert_eq!(rounded, [9.0, 0.125, 0.375, 0.0, 0.5]);
}

#[test]
fn numbers_that_are_not_finite_never_reach_a_plugin() {
    let values = [f64::NAN, f64::INFINITY, -1e300].repeat(6);
    let trace = Draft::minimal().tensor("hidden", F64, &[3, 2, 3], values).open().unwrap();
    assert_eq!(floats(|out| trace.hidden(0, 0..1, out)), [0.0, f32::MAX, f32::MIN]);
}

#[test]
fn the_bundled_trace_covers_every_family_and_split() {
    let trace = Trace::bundled().unwrap();
    let ModelShape { layers, experts, top_k, .. } = trace.shape();
    assert_eq!((layers, experts, top_k), (24, 32, 8));
    let holds = Holds { tokens: true, probabilities: true, lookahead_depth: 1, hidden: false };
    assert_eq!(trace.holds(), holds);
    for family in ["general", "code", "reasoning"] {
        for split in [Split::Fit, Split::Heldout] {
            let found =
                trace.sequences().iter().find(|it| it.family == family && it.split == split);
            assert!(found.is_some_and(|it| it.rows.len() > 2 * it.prompt_tokens));
        }
    }
}

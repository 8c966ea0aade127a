use std::path::Path;

use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use safetensors::Dtype::*;
use titan_trace::Trace;

use crate::support::{Draft, PICKS, floats, open};

#[track_caller]
fn assert_refused(outcome: Result<Trace>, cause: &str) {
    let message = format!("{:#}", outcome.err().expect(cause));
    assert!(message.contains("mine.safetensors") && message.contains(cause), "{message}");
}

#[test]
fn each_mistake_is_named() {
    let full = || Draft::full(F32);
    let pick = |index: usize, expert| {
        let mut picks = PICKS;
        picks[index] = expert;
        full().tensor("picks", I64, &[3, 2, 2], picks)
    };
    let filled = |name, dtype, shape: &[usize], value| {
        full().tensor(name, dtype, shape, vec![value; shape.iter().product()])
    };
    let sequences = |list| full().key("sequences", list);
    for (draft, cause) in [
        (full().without("picks"), "no tensor `picks`"),
        (full().without("experts"), "number of `experts`"),
        (full().without("vocabulary"), "no `vocabulary`"),
        (full().key("titan_trace", "2"), "its format is \"2\""),
        (full().key("experts", "99999"), "not a whole number from 1 to 4096"),
        (full().key("experts", "1"), "a top-k of 2, out of 1"),
        (full().key("prefill_chunk", "0"), "`prefill_chunk` is \"0\""),
        (full().key("hidden_size", "5"), "hidden_size = 5"),
        (pick(6, 4.), "row 1, layer 1 picks expert 4"),
        (pick(0, -1.), "row 0, layer 0 picks expert -1"),
        (pick(9, 3.), "row 2, layer 0 picks expert 3 twice"),
        (filled("picks", F32, &[3, 2, 2], 0.), "must hold integers"),
        (filled("picks", U8, &[3, 4], 0.), "[3, 4], not [rows, layers, top-k]"),
        (filled("picks", U8, &[0, 2, 2], 0.), "[0, 2, 2]"),
        (filled("picks", U8, &[1, 2000, 1], 0.), "2000 layers"),
        (filled("tokens", I64, &[3], 10.), "token 10, outside the vocabulary"),
        (filled("logits", F32, &[2, 3, 4], 0.), "not [rows = 3, layers = 2, experts = 4]"),
        (filled("logits", I32, &[3, 2, 4], 0.), "not I32"),
        (filled("probabilities", F32, &[3, 2, 4], f64::NAN), "not from 0 to 1"),
        (filled("probabilities", F32, &[3, 2, 4], -2.5), "not from 0 to 1"),
        (sequences("[{'rows': 3}]"), "`sequences` are invalid"),
        (sequences(r#"[{"rows": 3, "spilt": "heldout"}]"#), "unknown field `spilt`"),
        (sequences(r#"[{"rows": 2}]"#), "add up to 2 rows, but `picks` has 3"),
        (sequences(r#"[{"rows": 18446744073709551615}, {"rows": 4}]"#), "add up to"),
        (sequences(r#"[{"rows": 3}, {"rows": 0}]"#), "sequence 1: it has no rows"),
        (sequences(r#"[{"rows": 3, "prompt_tokens": 4}]"#), "4 prompt tokens in 3 rows"),
        (sequences(r#"[{"rows": 3, "split": "dev"}]"#), "neither `fit` nor `heldout`"),
        (sequences(r#"[{"rows": 3, "family": "all"}]"#), "reserved"),
        (sequences(r#"[{"rows": 3, "family": "a\nb"}]"#), "printable"),
    ] {
        assert_refused(draft.open(), cause);
    }
}

#[test]
fn other_files_and_cut_ones_are_refused() {
    let whole = Draft::full(F16).bytes();
    for length in 1..whole.len() {
        assert_refused(open(&whole[..length]), "truncated");
    }
    assert_refused(open(b""), "empty");
    assert_refused(open(b"layer,expert\n0,3\n"), "not a safetensors file");
    assert_refused(Trace::open(Path::new("no/mine.safetensors")), "No such file");
}

#[test]
fn a_damaged_trace_is_refused_or_keeps_its_promises() {
    let whole = Draft::full(F32).bytes();
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let (mut opened, rounds) = (0, 3000);
    for _ in 0..rounds {
        let mut bytes = whole.clone();
        for _ in 0..random.random_range(1..4) {
            let byte = &mut bytes[random.random_range(0..whole.len())];
            // Another digit keeps the header well formed, and so reaches the later checks.
            *byte = if byte.is_ascii_digit() {
                random.random_range(b'0'..=b'9')
            } else {
                random.random()
            };
        }
        if let Ok(trace) = open(&bytes) {
            read_everything(&trace);
            opened += 1;
        }
    }
    assert!((100..rounds - 100).contains(&opened), "{opened} opened");
}

fn read_everything(trace: &Trace) {
    let shape = trace.shape();
    for sequence in trace.sequences() {
        let rows = || sequence.rows.clone();
        assert!(trace.tokens(rows()).iter().all(|&token| token < shape.vocabulary));
        for layer in 0..shape.layers as usize {
            let picks = trace.picks(layer, rows());
            assert_eq!(picks.len(), rows().len() * shape.top_k as usize);
            assert!(picks.iter().all(|&expert| expert < shape.experts));
            let values = floats(|out| {
                trace.probabilities(layer, rows(), out);
                trace.hidden(layer, rows(), out);
                (0..4).for_each(|target| trace.lookahead(layer, target, rows(), out));
            });
            assert!(values.iter().all(|value| value.is_finite()));
        }
    }
}

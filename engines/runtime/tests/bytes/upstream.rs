//! Compares a runtime on any back end with a fixture. The CUDA tests use this file and `support.rs`.

use titan_models::Cut;
use titan_runtime::Runtime;

use crate::support::*;

/// Holds a runtime in f32 to everything in its fixture.
pub fn check(runtime: &mut Runtime, fixture: &str) {
    let expected = &Expected::of(fixture);
    match runtime.model().family.name {
        "hnet" => ["code", "utf8", "byte"].iter().for_each(|it| check_hnet(runtime, expected, it)),
        "bolmo" => {
            ["code", "utf8", "short"].iter().for_each(|it| check_bolmo(runtime, expected, it))
        }
        _ => check_neox(runtime, expected),
    }
}

#[track_caller]
fn assert_cuts(cuts: &[Cut], mask: &[f32], probabilities: &[f32], tolerance: f32) {
    assert_eq!(cuts.iter().map(|cut| f32::from(cut.boundary)).collect::<Vec<_>>(), mask);
    let found: Vec<_> = cuts.iter().map(|cut| cut.probability).collect();
    assert_close(&found, probabilities, tolerance, "a boundary's probability");
}

fn check_hnet(runtime: &mut Runtime, expected: &Expected, case: &str) {
    let get = |name: &str| expected.floats(&format!("{case}.{name}"));
    let [ids, new] =
        ["input_ids", "decode.ids"].map(|name| expected.ids(&format!("{case}.{name}")));
    assert_close(&all_logits(runtime, &ids), &get("logits"), 3e-4, case);

    runtime.clear(FIRST).unwrap();
    let logits = generate(runtime, &ids, new.len() + 1);
    assert_eq!(logits[..new.len()].iter().map(|it| argmax(it)).collect::<Vec<_>>(), new);
    assert_close(&logits[1..].concat(), &get("decode.logits"), 3e-4, case);
    for stage in 0..runtime.model().shape.stages() {
        // A stage that did not run has -1.
        let both = |prefill, decode| {
            let [prefill, decode] =
                [format!("stage{stage}.{prefill}"), format!("decode.stage{stage}.{decode}")];
            get(&prefill)
                .into_iter()
                .chain(get(&decode))
                .filter(|&it| it >= 0.0)
                .collect::<Vec<_>>()
        };
        let (mask, chances) =
            (both("boundary_mask", "boundary"), both("boundary_prob", "boundary_prob"));
        assert_cuts(runtime.cuts(FIRST, stage), &mask, &chances, 2e-5);
    }
}

fn check_bolmo(runtime: &mut Runtime, expected: &Expected, case: &str) {
    let get = |name: &str| expected.floats(&format!("{case}.{name}"));
    let [ids, new] =
        ["input_ids", "gen_raw_ids"].map(|name| expected.ids(&format!("{case}.{name}")));
    assert_close(&all_logits(runtime, &ids), &get("logits"), 5e-4, case);
    assert_cuts(runtime.cuts(FIRST, 0), &get("boundary_mask"), &get("boundary_probs"), 1e-4);

    // Upstream's first id is the prompt's last with its flag.
    runtime.clear(FIRST).unwrap();
    let logits = generate(runtime, &ids, new.len() - 1);
    assert_eq!(logits.iter().map(|it| argmax(it)).collect::<Vec<_>>(), new[1..]);
    let flags = runtime.cuts(FIRST, 0)[ids.len() - 1..].iter().map(|cut| cut.boundary);
    assert!(flags.eq(new[..new.len() - 1].iter().map(|&id| id >= 260)));
    for (mut found, expected) in logits.into_iter().zip(get("gen_logits").chunks(520).skip(1)) {
        for unused in [0, 2, 3, 260, 262, 263] {
            assert_eq!(std::mem::replace(&mut found[unused], expected[unused]), f32::NEG_INFINITY);
        }
        assert_close(&found, expected, 5e-4, case);
    }
}

fn check_neox(runtime: &mut Runtime, expected: &Expected) {
    const PROMPT: usize = 40;
    let (ids, logits) = (expected.ids("input_ids"), expected.floats("logits"));
    assert_close(&all_logits(runtime, &ids), &logits, 1e-4, "prefill");

    runtime.clear(FIRST).unwrap();
    let found = generate(runtime, &ids[..PROMPT], ids.len() - PROMPT + 1);
    assert_close(&found.concat(), &logits[(PROMPT - 1) * found[0].len()..], 1e-4, "decode");
    assert!(found.iter().zip(&ids[PROMPT..]).all(|(logits, &id)| argmax(logits) == id));
}

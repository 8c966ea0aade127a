//! Against the answers of each family's own code.

use titan_hooks::{Decision, Signal};
use titan_models::Cut;
use titan_ops::Precision;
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

#[test]
fn every_fixture_matches_in_prefill_and_in_decode() {
    for fixture in BYTE_MODELS.into_iter().chain(["gpt-neox", "gpt-neox-sequential"]) {
        check(&mut load(fixture), fixture);
    }
}

#[test]
fn a_chunker_that_repeats_the_proposals_changes_nothing() {
    let repeat = |Seen { position, .. }: Seen<'_>| {
        Some(Decision { starts_chunk: position.proposed, weight: position.probability })
    };
    for fixture in BYTE_MODELS {
        let mut runtime = load(fixture);
        let chunkers = (0..runtime.model().shape.stages())
            .map(|stage| rule(stage, &[Signal::Boundaries], repeat));
        runtime.set_chunkers(chunkers.collect(), true).unwrap();
        check(&mut runtime, fixture);
    }
}

#[test]
fn bolmo_matches_under_supplied_boundaries() {
    for fixture in ["bolmo", "bolmo-sliding"] {
        let (mut runtime, expected) = (load(fixture), Expected::of(fixture));
        let mask = expected.ids("code.every4_mask");
        let supplied = rule(0, &[], move |seen| starts(mask[seen.position.offset as usize] == 1));
        runtime.set_chunkers(vec![supplied], true).unwrap();
        let logits = all_logits(&mut runtime, &expected.ids("code.input_ids"));
        let tail = expected.floats("code.every4_logits_tail");
        assert_close(&logits[logits.len() - tail.len()..], &tail, 5e-4, fixture);
    }
}

#[test]
fn narrower_weights_are_smaller_and_stay_close_under_the_same_boundaries() {
    // The deeper fixtures are chaotic: they magnify even f32's rounding a thousandfold.
    for fixture in ["hnet-1stage", "bolmo", "gpt-neox"] {
        let run = |precision| {
            let mut runtime = load_with(fixture, settings(precision));
            let thirds = |stage| rule(stage, &[], |seen| starts(seen.count % 3 == 0));
            runtime
                .set_chunkers((0..runtime.model().shape.stages()).map(thirds).collect(), true)
                .unwrap();
            (runtime.weight_bytes(), all_logits(&mut runtime, &prompt(fixture, 0, 60)))
        };
        let [full, half, q8] = [Precision::Full, Precision::Half, Precision::Q8].map(run);
        assert!(q8.0 < half.0 && half.0 <= full.0, "{fixture}");
        let squares = |values: &mut dyn Iterator<Item = f32>| values.map(|it| it * it).sum::<f32>();
        for (logits, tolerance) in [(half.1, 0.03), (q8.1, 0.1)] {
            let errors = squares(&mut logits.iter().zip(&full.1).map(|(a, b)| a - b));
            let share = (errors / squares(&mut full.1.iter().copied())).sqrt();
            assert!(share > 0.0 && share < tolerance, "{fixture} is off by {share} of its logits");
        }
    }
}

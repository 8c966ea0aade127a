//! Against the answers of each family's own code.

use titan_hooks::{Decision, Signal};
use titan_ops::Precision;

use crate::support::*;
use crate::upstream::check;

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

//! What a chunker is shown, and what becomes of its answers.

use std::sync::mpsc::channel;

use titan_hooks::{Decision, Fault, Signal};

use crate::support::*;

fn after_spaces(seen: Seen<'_>) -> Option<Decision> {
    starts(seen.text[..seen.position.offset as usize].ends_with(b" "))
}

#[test]
fn one_rule_cuts_a_text_alike_on_both_families() {
    for fixture in BYTE_MODELS {
        let mut runtime = load(fixture);
        runtime.set_chunkers(vec![rule(0, &[], after_spaces)], true).unwrap();
        let ids = model(fixture).family.alphabet.unwrap().encode(b"to be \xff\xfe or  not ");
        all_logits(&mut runtime, &ids);
        assert_eq!(runtime.chunk_starts(FIRST, 0), [0, 3, 6, 9, 12, 13], "{fixture}");
        assert!(!runtime.uses_lookahead());

        runtime.clear(FIRST).unwrap();
        runtime.prefill(&[(FIRST, &ids[..3])]).unwrap();
        for &id in &ids[3..] {
            runtime.decode(FIRST, id).unwrap();
        }
        assert_eq!(runtime.chunk_starts(FIRST, 0), [0, 3, 6, 9, 12, 13], "{fixture}");
    }
}

#[test]
fn a_chunker_sees_no_further_and_no_more_than_it_asked_for() {
    for (fixture, needs) in
        [("hnet-2stage", &[][..]), ("bolmo", &[]), ("hnet-2stage", &[Signal::NextByte])]
    {
        let (mut runtime, ids) = (load(fixture), prompt(fixture, 1, 40));
        let (sender, calls) = channel();
        let watch = |stage| {
            let sender = sender.clone();
            rule(stage, needs, move |seen| {
                assert!(seen.hidden.is_empty() && seen.position.probability == 0.0);
                sender.send(seen.text.len() - seen.position.offset as usize).unwrap();
                starts(seen.count % 3 == 0)
            })
        };
        runtime
            .set_chunkers((0..runtime.model().shape.stages()).map(watch).collect(), true)
            .unwrap();
        ids.chunks(1).for_each(|id| runtime.prefill_part(FIRST, id).unwrap());
        let ahead: Vec<_> = calls.try_iter().collect();
        assert_eq!(ahead, vec![needs.len(); if fixture == "bolmo" { 40 } else { 40 + 14 }]);
    }
}

#[test]
fn the_hidden_state_is_upstreams_encoder_output() {
    // H-Net's start id is no position. Bolmo's is the one before offset 0.
    for (fixture, tensor, skipped) in
        [("hnet-1stage", "stage0.encoder_out", 1), ("bolmo", "encoder_out", 0)]
    {
        let (mut runtime, expected, (sender, states)) =
            (load(fixture), Expected::of(fixture), channel());
        let watch = rule(0, &[Signal::Hidden], move |seen| {
            sender.send(seen.hidden.to_vec()).unwrap();
            starts(true)
        });
        runtime.set_chunkers(vec![watch], true).unwrap();
        all_logits(&mut runtime, &expected.ids("utf8.input_ids"));
        let states: Vec<_> = states.try_iter().collect();
        let wanted = &expected.floats(&format!("utf8.{tensor}"))[skipped * states[0].len()..];
        assert_close(&states.concat(), wanted, 1e-4, fixture);
    }
}

#[test]
fn with_the_next_byte_bolmo_scores_under_a_label_and_does_not_generate() {
    let before_spaces = |seen: Seen<'_>| starts(seen.text[seen.position.offset as usize] == b' ');
    for (fixture, is_bolmo) in [("hnet-1stage", false), ("bolmo", true)] {
        let (mut runtime, ids) =
            (load(fixture), model(fixture).family.alphabet.unwrap().encode(b"to be or"));
        runtime.set_chunkers(vec![rule(0, &[Signal::NextByte], before_spaces)], true).unwrap();
        all_logits(&mut runtime, &ids);
        assert_eq!(runtime.uses_lookahead(), is_bolmo);
        assert_eq!(runtime.chunk_starts(FIRST, 0), [0, 2, 5]);
        let refusal = runtime.prefill(&[(FIRST, &ids)]).err().map(|error| error.to_string());
        assert_eq!(refusal.is_some_and(|it| it.contains("`rule` needs `next-byte`")), is_bolmo);
    }
}

#[test]
fn a_bad_answer_gives_way_to_the_model_or_fails_when_strict() {
    let not_a_number = Some(Decision { starts_chunk: true, weight: f32::NAN });
    for fixture in ["hnet-2stage", "bolmo"] {
        let (mut runtime, ids) = (load(fixture), prompt(fixture, 2, 30));
        let own = generate(&mut runtime, &ids, 6);
        for (answer, cause) in
            [(None, "gave 0 decisions for 30"), (not_a_number, "a weight of NaN")]
        {
            runtime.set_chunkers(vec![rule(0, &[], move |_| answer)], false).unwrap();
            assert!(generate(&mut runtime, &ids, 6) == own);
            let [fault] = runtime.faults() else { panic!("{:?}", runtime.faults()) };
            assert!(fault.plugin == "rule" && fault.cause.contains(cause), "{fault}");
            all_logits(&mut runtime, &ids);
            assert_eq!(runtime.uses_lookahead(), fixture == "bolmo");

            runtime.set_chunkers(vec![rule(0, &[], move |_| answer)], true).unwrap();
            assert!(runtime.prefill(&[(FIRST, &ids)]).unwrap_err().is::<Fault>());
            assert_eq!(runtime.tokens(FIRST).len(), 0);
        }
    }
}

#[test]
fn a_chunker_needs_a_stage_of_its_own() {
    let at =
        |stages: &[usize]| stages.iter().map(|&stage| rule(stage, &[], after_spaces)).collect();
    assert!(message(load("bolmo").set_chunkers(at(&[1]), true)).contains("model's last is 0"));
    assert!(message(load("hnet-2stage").set_chunkers(at(&[1, 1]), true)).contains("two chunkers"));
    assert!(message(load("gpt-neox").set_chunkers(at(&[0]), true)).contains("needs a byte model"));
}

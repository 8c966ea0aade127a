//! A windowed layer keeps only its window. Every layer of the Mixtral fixture has one of 11.

use titan_runtime::Options;

use crate::counting;
use crate::support::*;

fn long_context() -> Options {
    Options { context: Some(4096), prefill_chunk: 32, ..Options::default() }
}

#[test]
fn memory_stays_flat_as_a_sequence_grows() {
    let (mut runtime, id) = start(&open("mixtral"), long_context());
    let mut grow_to = |len: usize| {
        while runtime.tokens(id).len() < len {
            runtime.decode(id, token(runtime.tokens(id).len()) % 60).unwrap();
        }
        (counting::held_bytes(), runtime.save(id).unwrap().state_bytes(), runtime.peak_memory())
    };
    let (early, late) = (grow_to(256), grow_to(2048));
    assert_eq!(early.1, late.1);
    // What does grow is the list of tokens.
    assert!(late.0 - early.0 <= 4 * 2048, "{early:?} became {late:?}");
    assert_eq!(early.2, late.2);
}

#[test]
fn a_turn_goes_back_to_its_checkpoint_once_the_window_has_moved_on() {
    for name in ["mixtral", "gpt-oss"] {
        let model = open(name);
        let (mut runtime, id) = start(&model, long_context());
        let (prompt, answer) = (text(0, 200), text(1, 150));
        let mut turn = |prompt: &[u32], answer: &[u32]| {
            let reused = runtime.rewind(id, prompt).unwrap();
            runtime.prefill(&[(id, &prompt[reused..])]).unwrap();
            runtime.checkpoint(id).unwrap();
            let mut found = runtime.logits(id).unwrap().to_vec();
            found.extend(logits_in(&mut runtime, id, answer, 1));
            let fresh = logits(&model, &[prompt, answer].concat(), 32, long_context());
            assert!(bits(&fresh).ends_with(&bits(&found)), "{name} after {reused}");
            reused
        };
        assert_eq!(turn(&prompt, &answer), 0);
        // The same prompt again, and then one whose template has rewritten the answer's middle.
        assert_eq!(turn(&prompt, &answer), 199);
        let rewritten = [&prompt[..], &answer[..20], &[1, 2, 3]].concat();
        assert_eq!(turn(&rewritten, &answer), 200);
        // One that goes on from the answer needs no checkpoint, and an early edit is beyond it.
        let next = [&rewritten[..], &answer, &[1, 2, 3]].concat();
        assert_eq!(turn(&next, &[]), next.len() - 3);
        assert_eq!(turn(&[&prompt[..100], &[1, 2, 3]].concat(), &[]), 0);
    }
}

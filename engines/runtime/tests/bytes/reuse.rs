//! A reused prefix gives the bits of a fresh one.

use titan_hooks::Signal;
use titan_runtime::Runtime;

use crate::support::*;

/// A turn as a server takes it. Gives how much was reused, and the logits.
fn turn(runtime: &mut Runtime, prompt: &[u32]) -> (usize, Vec<Vec<f32>>) {
    let (reused, last) = (runtime.rewind(FIRST, prompt).unwrap(), prompt.len() - 1);
    runtime.prefill_part(FIRST, &prompt[reused..last]).unwrap();
    runtime.checkpoint(FIRST).unwrap();
    (reused, generate(runtime, &prompt[last..], 6))
}

#[test]
fn turns_reuse_what_they_can_and_answer_as_a_fresh_row_does() {
    // Its answers depend on all that it has been told, so it must be wound back too.
    let chunker = |stage| {
        rule(stage, &[Signal::Hidden], |seen| {
            let before =
                seen.text[..seen.position.offset as usize].iter().map(|&it| usize::from(it));
            starts(
                (before.sum::<usize>() + seen.count + usize::from(seen.hidden[0] > 0.0)) % 3 == 0,
            )
        })
    };
    for (fixture, has_chunkers) in FAMILIES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let [mut kept, mut fresh] = [(); 2].map(|()| {
            let mut runtime = load(fixture);
            let stages = if has_chunkers { runtime.model().shape.stages() } else { 0 };
            runtime.set_chunkers((0..stages).map(chunker).collect(), true).unwrap();
            runtime
        });
        let long = prompt(fixture, 4, 330);
        let edited = [&long[..10], &[90, 91, 92]].concat();
        let only_subwords = if fixture == "gpt-neox" { 10 } else { 0 };
        let extended = if fixture == "gpt-neox" { 300 } else { 299 };
        let turns =
            [(&long[..300], 0), (&long[..300], 299), (&long, extended), (&edited, only_subwords)];
        for (prompt, reusable) in turns {
            let (reused, logits) = turn(&mut kept, prompt);
            assert_eq!(reused, reusable, "{fixture}");
            fresh.clear(FIRST).unwrap();
            assert!(logits == generate(&mut fresh, prompt, 6), "{fixture} after {reused}");
            assert_eq!(kept.cuts(FIRST, 0), fresh.cuts(FIRST, 0));
        }
    }
}

#[test]
fn an_answer_is_reused_unless_its_flags_were_drawn() {
    for fixture in FAMILIES {
        let (mut runtime, mut ids) = (load(fixture), prompt(fixture, 5, 20));
        let prompt_len = ids.len();
        let answer = turn(&mut runtime, &ids).1;
        ids.extend(
            answer
                .iter()
                .map(|logits| argmax(logits) % if logits.len() == 520 { 260 } else { 400 }),
        );
        let (reused, logits) = turn(&mut runtime, &ids);
        assert_eq!(reused, if fixture == "bolmo-sliding" { prompt_len - 1 } else { ids.len() - 1 });
        assert!(logits == generate(&mut load(fixture), &ids, 6), "{fixture}");
    }
}

//! Whole models through the kernels.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use titan_ops::Precision;
use titan_runtime::{Feed, Input, OutOfMemory, Runtime, SequenceId};

use crate::emulator::Emulator;
use crate::runtimes::*;
use crate::support::*;
use crate::upstream;

fn logits_of(runtime: &Runtime, sequences: &[SequenceId]) -> Vec<Vec<f32>> {
    sequences.iter().map(|&id| runtime.logits(id).unwrap().to_vec()).collect()
}

#[test]
fn every_fixture_matches_upstream_in_prefill_and_in_decode() {
    for fixture in BYTE_MODELS.into_iter().chain(["gpt-neox", "gpt-neox-sequential"]) {
        upstream::check(&mut on_gpu(fixture, Precision::Full), fixture);
    }
}

#[test]
fn a_ragged_batch_of_16_in_16_bits_is_as_on_the_cpu() {
    for fixture in FAMILIES {
        let prompts: Vec<_> = (0..16).map(|row| prompt(fixture, row, 1 + row * row % 7)).collect();
        let run = |mut runtime: Runtime| {
            cut_in_thirds(&mut runtime);
            let rows = reopen(&mut runtime, 16).unwrap();
            let inputs: Vec<_> = (0..16).rev().map(|row| (rows[row], &prompts[row][..])).collect();
            runtime.prefill(&inputs).unwrap();
            let mut logits = logits_of(&runtime, &rows);
            for step in 0..3 {
                let ids: Vec<_> = (step..16).map(|row| (rows[row], 100 + row as u32)).collect();
                decode_together(&mut runtime, &ids).unwrap();
                logits.extend(logits_of(&runtime, &rows[step..]));
            }
            finite(&logits)
        };
        let expected = run(load_with(fixture, settings(Precision::Half)));
        assert_close(&run(on_gpu(fixture, Precision::Half)), &expected, 0.02, fixture);
    }
}

#[test]
fn steps_that_mix_prefill_and_decode_are_as_on_the_cpu() {
    for fixture in FAMILIES {
        let [a, b, c] = [5, 12, 38].map(|len| prompt(fixture, len, len));
        let run = |mut runtime: Runtime| {
            cut_in_thirds(&mut runtime);
            let ids = reopen(&mut runtime, 3).unwrap();
            let input = |index: usize, tokens, feed| Input { sequence: ids[index], tokens, feed };
            // The third step is long enough for cuBLAS.
            let steps = [
                vec![input(1, &b[..4], Feed::Prompt), input(0, &a, Feed::PromptEnd)],
                vec![
                    input(2, &c[..1], Feed::Prompt),
                    input(0, &[101], Feed::Decode),
                    input(1, &b[4..], Feed::PromptEnd),
                ],
                vec![
                    input(1, &[102], Feed::Decode),
                    input(2, &c[1..], Feed::PromptEnd),
                    input(0, &[103], Feed::Decode),
                ],
                vec![input(2, &[104], Feed::Decode), input(0, &b[1..4], Feed::PromptEnd)],
            ];
            let logits = steps.map(|inputs| {
                runtime.step(&inputs).unwrap();
                let ended = inputs.iter().filter(|input| !input.feed.is_open());
                logits_of(&runtime, &ended.map(|input| input.sequence).collect::<Vec<_>>())
            });
            finite(&logits.concat())
        };
        let expected = run(load(fixture));
        assert_close(&run(on_gpu(fixture, Precision::Full)), &expected, 5e-4, fixture);
    }
}

#[test]
fn a_fork_and_a_restored_sequence_go_on_as_the_original_does() {
    for (fixture, precision) in
        FAMILIES.into_iter().flat_map(|it| [(it, Precision::Full), (it, Precision::Half)])
    {
        let (mut runtime, mut other) = (on_gpu(fixture, precision), on_gpu(fixture, precision));
        cut_in_thirds(&mut runtime);
        cut_in_thirds(&mut other);
        let ids = prompt(fixture, 2, 26);
        runtime.prefill_part(FIRST, &ids[..22]).unwrap();
        let (fork, saved) = (runtime.fork(FIRST).unwrap(), runtime.save(FIRST).unwrap());
        let go_on = |runtime: &mut Runtime, id| {
            runtime.prefill(&[(id, &ids[22..])]).unwrap();
            [100, 101].map(|token| runtime.decode(id, token).unwrap().to_vec())
        };

        // They take turns, so a state that two of them shared would show.
        let expected = go_on(&mut runtime, FIRST);
        assert_eq!(go_on(&mut runtime, fork), expected, "{fixture}");
        let restored = other.restore(&saved).unwrap();
        assert_eq!(go_on(&mut other, restored), expected, "{fixture}");
    }
}

#[test]
fn a_sequence_goes_back_to_its_checkpoint_on_another_thread() {
    for fixture in FAMILIES {
        let (mut runtime, ids) = (on_gpu(fixture, Precision::Full), prompt(fixture, 1, 8));
        runtime.prefill_part(FIRST, &ids[..6]).unwrap();
        runtime.checkpoint(FIRST).unwrap();
        let first = generate(&mut runtime, &ids[6..], 2);
        let again = std::thread::spawn(move || {
            let kept = runtime.rewind(FIRST, &ids).unwrap();
            assert!(kept >= 6);
            generate(&mut runtime, &ids[kept..], 2)
        });
        assert_close(&finite(&again.join().unwrap()), &finite(&first), 1e-4, fixture);
    }
}

/// The counts follow the table in `docs/cuda.md`.
#[test]
fn a_step_takes_the_documented_launches() {
    let levels: [(_, &[usize]); 4] = [
        ("hnet-1stage", &[7 + 5 * 3, 2 + 3 * 5]),
        ("hnet-2stage", &[7 + 3 * 3, 2 + 5 + 2 * 5 + 2 * 3, 2 + 5]),
        ("bolmo-sliding", &[5 + 5 * 5, 2 + 4 * 7]),
        ("gpt-neox", &[2 + 2 * 5]),
    ];
    for (fixture, levels) in levels {
        let emulator = Emulator::default();
        let mut runtime = load_on(Box::new(emulator.clone()), fixture, Precision::Half).unwrap();
        cut_in_thirds(&mut runtime);
        let (a, b) = (FIRST, runtime.open().unwrap());
        let ids = prompt(fixture, 0, 2);
        runtime.prefill(&[(a, &ids), (b, &ids)]).unwrap();
        let count = |_| {
            emulator.launches.store(0, Ordering::Relaxed);
            decode_together(&mut runtime, &[(a, 100), (b, 101)]).unwrap();
            emulator.launches.load(Ordering::Relaxed)
        };
        let by_depth = (1..=levels.len()).map(|depth| levels[..depth].iter().sum());
        assert_eq!((0..9).map(count).collect::<BTreeSet<_>>(), by_depth.collect(), "{fixture}");
    }
}

#[test]
fn a_full_device_and_8_bit_weights_are_explained() {
    let full = Box::new(Emulator { largest: Some(1000), ..Emulator::default() });
    let mut runtime = load_on(full, "hnet-1stage", Precision::Half).unwrap();
    let error = runtime.prefill(&[(FIRST, &prompt("hnet-1stage", 0, 9))]).unwrap_err();
    assert!(error.is::<OutOfMemory>(), "{error:#}");
    let refusal = message(load_on(Box::new(Emulator::default()), "bolmo", Precision::Q8));
    assert!(refusal.contains("need the CPU engine"), "{refusal}");
}

#[test]
fn a_model_with_experts_is_refused_by_name() {
    for fixture in ["olmoe", "olmoe-mlx"] {
        let refusal = message(load_on(gpu(), fixture, Precision::Full));
        let expected =
            "the cuda engine does not run an OLMoE, as it lacks experts; use --engine cpu";
        assert_eq!(refusal, expected);
    }
}

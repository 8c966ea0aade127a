//! Whole models through the kernels.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use titan_ops::Precision;
use titan_runtime::{Feed, Input, OutOfMemory, Runtime};

use crate::emulator::Emulator;
use crate::fixtures;
use crate::support::*;

#[test]
fn every_fixture_matches_upstream_in_prefill_and_in_decode() {
    for fixture in BYTE_MODELS.into_iter().chain(["gpt-neox", "gpt-neox-sequential"]) {
        fixtures::check(&mut on_gpu(fixture, Precision::Full), fixture);
    }
}

#[test]
fn a_ragged_batch_of_16_in_16_bits_is_as_on_the_cpu() {
    for fixture in FAMILIES {
        let prompts: Vec<_> = (0..16).map(|row| prompt(fixture, row, 1 + row * row % 7)).collect();
        let run = |mut runtime: Runtime| {
            cut_in_thirds(&mut runtime);
            let rows: [_; 16] = open(&mut runtime);
            let inputs: Vec<_> = (0..16).rev().map(|row| (rows[row], &prompts[row][..])).collect();
            runtime.prefill(&inputs).unwrap();
            let mut logits: Vec<_> = rows.map(|id| runtime.logits(id).unwrap().to_vec()).into();
            for step in 0..3 {
                let ids: Vec<_> = (step..16).map(|row| (rows[row], 100 + row as u32)).collect();
                logits.extend(decode_together(&mut runtime, &ids));
            }
            finite(&logits)
        };
        let expected = run(on_cpu(fixture, Precision::Half));
        assert_close(&run(on_gpu(fixture, Precision::Half)), &expected, 0.02, fixture);
    }
}

#[test]
fn steps_that_mix_prefill_and_decode_are_as_on_the_cpu() {
    for fixture in FAMILIES {
        let [a, b, c] = [5, 12, 38].map(|len| prompt(fixture, len, len));
        let run = |mut runtime: Runtime| {
            cut_in_thirds(&mut runtime);
            let ids: [_; 3] = open(&mut runtime);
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
            finite(&steps.map(|inputs| step(&mut runtime, &inputs)).concat())
        };
        let expected = run(on_cpu(fixture, Precision::Full));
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
        let ([original], ids) = (open(&mut runtime), prompt(fixture, 2, 26));
        runtime.prefill_part(original, &ids[..22]).unwrap();
        let (fork, saved) = (runtime.fork(original).unwrap(), runtime.save(original).unwrap());

        // They take turns, so a state that two of them shared would show.
        let expected = generate(&mut runtime, original, &ids[22..], 3);
        assert_eq!(generate(&mut runtime, fork, &ids[22..], 3), expected, "{fixture}");
        let restored = other.restore(&saved).unwrap();
        assert_eq!(generate(&mut other, restored, &ids[22..], 3), expected, "{fixture}");
    }
}

#[test]
fn a_sequence_goes_back_to_its_checkpoint_on_another_thread() {
    for fixture in FAMILIES {
        let (mut runtime, ids) = (on_gpu(fixture, Precision::Full), prompt(fixture, 1, 8));
        let [id] = open(&mut runtime);
        runtime.prefill_part(id, &ids[..6]).unwrap();
        runtime.checkpoint(id).unwrap();
        let first = generate(&mut runtime, id, &ids[6..], 2);
        let again = std::thread::spawn(move || {
            let kept = runtime.rewind(id, &ids).unwrap();
            assert!(kept >= 6);
            generate(&mut runtime, id, &ids[kept..], 2)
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
        let [a, b] = open(&mut runtime);
        let ids = prompt(fixture, 0, 2);
        runtime.prefill(&[(a, &ids), (b, &ids)]).unwrap();
        let count = |_| {
            emulator.launches.store(0, Ordering::Relaxed);
            decode_together(&mut runtime, &[(a, 100), (b, 101)]);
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
    let [id] = open(&mut runtime);
    let error = runtime.prefill(&[(id, &prompt("hnet-1stage", 0, 9))]).unwrap_err();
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

//! Whole models through the kernels.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use titan_bytes::{OutOfMemory, Precision, Runner, cuda};

use super::emulator::Emulator;
use super::load_on;
use crate::fixtures;
use crate::support::*;

fn on_gpu(fixture: &str, precision: Precision) -> Runner {
    let driver = match cuda::IS_COMPILED {
        true => cuda::open().unwrap(),
        false => Box::new(Emulator::default()),
    };
    load_on(driver, fixture, precision).unwrap()
}

/// Boundaries that rounding cannot move.
fn cut_in_thirds(runner: &mut Runner) {
    let thirds = |stage| rule(stage, &[], |seen| starts(seen.count % 3 == 0));
    runner.set_chunkers((0..runner.info().stages).map(thirds).collect(), true).unwrap();
}

/// Without the ids that must not be generated.
fn finite(logits: &[Vec<f32>]) -> Vec<f32> {
    logits.concat().into_iter().filter(|&logit| logit != f32::NEG_INFINITY).collect()
}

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
        let inputs: Vec<_> = (0..16).rev().map(|row| (row, &prompts[row][..])).collect();
        let run = |mut runner: Runner| {
            cut_in_thirds(&mut runner);
            runner.reset(16).unwrap();
            let mut logits = runner.prefill(&inputs).unwrap();
            for step in 0..3 {
                let ids: Vec<_> = (step..16).map(|row| (row, 100 + row as u32)).collect();
                logits.extend(runner.step(&ids).unwrap());
            }
            finite(&logits)
        };
        let expected = run(load_with(fixture, &options(Precision::Half)));
        assert_close(&run(on_gpu(fixture, Precision::Half)), &expected, 0.02, fixture);
    }
}

#[test]
fn a_row_goes_back_to_its_mark_on_another_thread() {
    for fixture in FAMILIES {
        let (mut runner, ids) = (on_gpu(fixture, Precision::Full), prompt(fixture, 1, 8));
        runner.feed(0, &ids[..6]).unwrap();
        runner.mark(0).unwrap();
        let first = generate(&mut runner, &ids[6..], 2);
        let again = std::thread::spawn(move || {
            let kept = runner.rewind(0, &ids).unwrap();
            assert!(kept >= 6);
            generate(&mut runner, &ids[kept..], 2)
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
        let mut runner = load_on(Box::new(emulator.clone()), fixture, Precision::Half).unwrap();
        cut_in_thirds(&mut runner);
        runner.reset(2).unwrap();
        let ids = prompt(fixture, 0, 2);
        runner.prefill(&[(0, &ids), (1, &ids)]).unwrap();
        let count = |_| {
            emulator.launches.store(0, Ordering::Relaxed);
            runner.step(&[(0, 100), (1, 101)]).unwrap();
            emulator.launches.load(Ordering::Relaxed)
        };
        let by_depth = (1..=levels.len()).map(|depth| levels[..depth].iter().sum());
        assert_eq!((0..9).map(count).collect::<BTreeSet<_>>(), by_depth.collect(), "{fixture}");
    }
}

#[test]
fn a_full_device_and_8_bit_weights_are_explained() {
    let full = Box::new(Emulator { largest: Some(1000), ..Emulator::default() });
    let mut runner = load_on(full, "hnet-1stage", Precision::Half).unwrap();
    let error = runner.prefill(&[(0, &prompt("hnet-1stage", 0, 9))]).unwrap_err();
    assert!(error.is::<OutOfMemory>(), "{error:#}");
    let refusal = message(load_on(Box::new(Emulator::default()), "bolmo", Precision::Q8));
    assert!(refusal.contains("need the CPU engine"), "{refusal}");
}

//! Memory, sizes and calls that make no sense.

use anyhow::{Result, bail};
use titan_bytes::{Options, OutOfMemory, Precision, Runner, Source};
use titan_checkpoint::NoProgress;
use titan_hooks::Signal;

use crate::support::*;

fn out_of_memory<T>(result: Result<T>) -> OutOfMemory {
    result.err().expect("it should not fit").downcast().unwrap()
}

fn within(bytes: u64) -> Options {
    Options { memory: Some(bytes), ..options(Precision::Full) }
}

#[test]
fn published_sizes_have_the_published_counts_of_parameters() {
    // Floats of state in a row: of Mamba2 layers of these widths, and of routers.
    let hnet = |widths: &[u64]| {
        widths.iter().map(|d| 8 * (2 * d * 128 + 3 * (2 * d + 256)) + 2 * d).sum::<u64>()
    };
    for (name, parameters, state) in [
        ("hnet_1stage_L", 679_405_312, hnet(&[1024])),
        ("hnet_1stage_XL", 1_270_833_920, hnet(&[1024])),
        ("hnet_2stage_L", 874_315_264, hnet(&[1024, 1024])),
        ("hnet_2stage_XL", 1_603_492_224, hnet(&[1024, 1536])),
        ("hnet_2stage_XL_code", 1_654_090_112, hnet(&[1024, 1536])),
        ("HNET_2STAGE_XL_CHINESE", 1_755_285_888, hnet(&[1024, 1536])),
        ("bolmo-1b", 1_468_911_776, 5 * 16 * (64 * 128 + 64 + 1) + 2 * 2048),
        ("pythia-160m", 162_322_944, 0),
        ("pythia-1.4b", 1_414_647_808, 0),
    ] {
        let source = Source::find(&format!("random:{name}"), &mut NoProgress).unwrap().unwrap();
        let refusal = out_of_memory(Runner::load(&source, &within(1 << 20), &mut NoProgress));
        assert_eq!(refusal.needed, 4 * (parameters + state), "{name}");
    }
    assert!(message(Source::find("random:gpt-5", &mut NoProgress)).contains("Bolmo-7B"));
}

#[test]
fn random_weights_are_labelled_seeded_and_well_scaled() {
    let source = Source::find("random:pythia-70m", &mut NoProgress).unwrap().unwrap();
    let [first, second] = [1, 2].map(|threads| {
        let options = Options { threads, ..options(Precision::Half) };
        let mut runner = Runner::load(&source, &options, &mut NoProgress).unwrap();
        assert!(runner.info().random && runner.info().parameters == 70_426_624);
        runner.prefill(&[(0, &[1, 2, 3])]).unwrap().remove(0)
    });
    let deviation =
        (first.iter().map(|logit| logit * logit).sum::<f32>() / first.len() as f32).sqrt();
    assert!(first == second && (0.5..2.0).contains(&deviation), "{deviation}");
}

#[test]
fn rows_and_their_growth_are_refused_before_they_pass_the_limit() {
    for fixture in FAMILIES {
        let (mut unlimited, ids) = (load(fixture), prompt(fixture, 0, 8));
        generate(&mut unlimited, &ids, 1);
        let limit = unlimited.peak_memory() + (100 << 10);
        let mut runner = load_with(fixture, &within(limit));
        let room = runner.room();

        generate(&mut runner, &ids, 1);
        // Ids of every kind, so that some end Bolmo's patches.
        let vocabulary = runner.info().vocabulary as u32;
        let refusal = (0..1000).find_map(|at| runner.step(&[(0, at * 37 % vocabulary)]).err());
        let refusal = refusal.expect(fixture);
        let OutOfMemory { needed, available, .. } = refusal.downcast().unwrap();
        assert!(runner.peak_memory() <= limit && available == limit && needed > limit);
        assert!(room > 0 && runner.len(0) >= room, "{fixture} keeps its row");

        let rows: Vec<_> = (0..100).map(|row| (row, &ids[..])).collect();
        out_of_memory(runner.reset(100).and_then(|()| runner.prefill(&rows)));
        runner.reset(1).unwrap();
        unlimited.clear(0).unwrap();
        assert!(generate(&mut runner, &ids, 3) == generate(&mut unlimited, &ids, 3));
    }
}

#[test]
fn hidden_states_that_are_kept_for_a_chunker_are_counted() {
    let [without, with] = [&[][..], &[Signal::Hidden]].map(|needs| {
        let mut runner = load("bolmo");
        runner.set_chunkers(vec![rule(0, needs, |_| starts(true))], true).unwrap();
        runner.feed(0, &prompt("bolmo", 0, 99)).unwrap();
        runner.peak_memory()
    });
    // A hundred ids, each with 32 floats.
    assert_eq!(with - without, 100 * 32 * 4);
}

#[test]
fn only_scoring_needs_room_for_the_logits_of_every_position() {
    let (mut runner, ids) = (load("gpt-neox"), prompt("gpt-neox", 0, 200));
    generate(&mut runner, &ids, 1);
    let mut runner = load_with("gpt-neox", &within(runner.peak_memory() + (100 << 10)));
    generate(&mut runner, &ids, 1);
    out_of_memory(runner.score(&ids, &mut |_| Ok(())));
}

#[test]
fn senseless_calls_are_explained_and_change_nothing() {
    let mut runner = load("bolmo");
    runner.reset(2).unwrap();
    runner.prefill(&[(0, &[1, 50])]).unwrap();
    for (error, cause) in [
        (message(runner.prefill(&[(0, &[])])), "the prompt is empty"),
        (message(runner.prefill(&[(0, &[260])])), "no input id 260"),
        (message(runner.step(&[(0, 520)])), "no input id 520"),
        (message(runner.step(&[(0, 9), (0, 9)])), "row 0 is named twice"),
        (message(runner.step(&[(0, 9), (1, 9)])), "row 1 has no prompt"),
        (message(runner.step(&[(2, 9)])), "no row 2"),
        (message(runner.reset(0)), "not 0"),
        (message(load("gpt-neox").prefill(&[(0, &[1; 1025])])), "context of 1024"),
    ] {
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(runner.len(0), 2);

    assert_eq!(message(runner.score(&[1, 50], &mut |_| bail!("cancelled"))), "cancelled");
    assert_eq!(runner.len(0), 0);
}

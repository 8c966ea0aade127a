//! Memory, sizes and calls that make no sense.

use anyhow::{Result, bail};
use titan_checkpoint::NoProgress;
use titan_cpu::CpuSettings;
use titan_hooks::Signal;
use titan_models::Model;
use titan_ops::Precision;
use titan_runtime::{Memory, Options, OutOfMemory, Runtime, SequenceId};

use crate::support::*;

fn out_of_memory<T>(result: Result<T>) -> OutOfMemory {
    result.err().expect("it should not fit").downcast().unwrap()
}

fn start_within(model: &Model, budget: u64) -> Result<Runtime> {
    let options = Options { memory: Some(Memory { budget, overhead: 0 }), ..Options::default() };
    start(model, settings(Precision::Full), &options)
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
        let model = Model::find(&format!("random:{name}"), &mut NoProgress).unwrap();
        let refusal = out_of_memory(start_within(&model, 1 << 20));
        assert_eq!(refusal.needed, 4 * (parameters + state), "{name}");
    }
    assert!(message(Model::find("random:gpt-5", &mut NoProgress)).contains("Bolmo-7B"));
}

#[test]
fn random_weights_are_labelled_seeded_and_well_scaled() {
    let model = Model::find("random:pythia-70m", &mut NoProgress).unwrap();
    let [first, second] = [1, 2].map(|threads| {
        let settings = CpuSettings { threads, ..settings(Precision::Half) };
        let mut runtime = start(&model, settings, &Options::default()).unwrap();
        assert!(model.is_random() && model.manifest.parameters() == 70_426_624);
        generate(&mut runtime, &[1, 2, 3], 1).remove(0)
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
        let mut runtime = start_within(&model(fixture), limit).unwrap();
        let room = runtime.room();

        generate(&mut runtime, &ids, 1);
        // Ids of every kind, so that some end Bolmo's patches.
        let vocabulary = runtime.model().shape.vocabulary as u32;
        let refusal = (0..1000).find_map(|at| runtime.decode(FIRST, at * 37 % vocabulary).err());
        let refusal = refusal.expect(fixture);
        let OutOfMemory { needed, available, .. } = refusal.downcast().unwrap();
        assert!(runtime.peak_memory() <= limit && available == limit && needed > limit);
        assert!(room > 0 && runtime.tokens(FIRST).len() >= room, "{fixture} keeps its row");

        let rows: Vec<_> = (0..100).map(|row| (SequenceId(row), &ids[..])).collect();
        out_of_memory(reopen(&mut runtime, 100).and_then(|_| runtime.prefill(&rows)));
        reopen(&mut runtime, 1).unwrap();
        unlimited.clear(FIRST).unwrap();
        assert!(generate(&mut runtime, &ids, 3) == generate(&mut unlimited, &ids, 3));
    }
}

#[test]
fn hidden_states_that_are_kept_for_a_chunker_are_counted() {
    let [without, with] = [&[][..], &[Signal::Hidden]].map(|needs| {
        let mut runtime = load("bolmo");
        runtime.set_chunkers(vec![rule(0, needs, |_| starts(true))], true).unwrap();
        runtime.prefill_part(FIRST, &prompt("bolmo", 0, 99)).unwrap();
        runtime.peak_memory()
    });
    // A hundred ids, each with 32 floats.
    assert_eq!(with - without, 100 * 32 * 4);
}

#[test]
fn only_scoring_needs_room_for_the_logits_of_every_position() {
    let (mut runtime, ids) = (load("gpt-neox"), prompt("gpt-neox", 0, 200));
    generate(&mut runtime, &ids, 1);
    let mut runtime =
        start_within(&model("gpt-neox"), runtime.peak_memory() + (100 << 10)).unwrap();
    generate(&mut runtime, &ids, 1);
    out_of_memory(try_all_logits(&mut runtime, &ids));
}

#[test]
fn the_buffers_of_an_earlier_step_do_not_make_a_length_too_long() {
    let (mut runtime, ids) = (load("gpt-neox"), prompt("gpt-neox", 0, 1000));
    all_logits(&mut runtime, &ids[..200]);
    let mut runtime = start_within(&model("gpt-neox"), runtime.peak_memory()).unwrap();
    all_logits(&mut runtime, &ids[..200]);
    runtime.check_length(FIRST, 400).unwrap();
    ids[200..400].chunks(8).for_each(|piece| runtime.prefill_part(FIRST, piece).unwrap());
}

#[test]
fn a_refused_step_leaves_the_checkpoint() {
    let (mut runtime, ids) = (load("hnet-1stage"), prompt("hnet-1stage", 0, 200));
    let begin = |runtime: &mut Runtime| {
        runtime.prefill_part(FIRST, &ids[..8]).unwrap();
        runtime.checkpoint(FIRST).unwrap();
        generate(runtime, &ids[8..9], 2);
    };
    begin(&mut runtime);
    let limit = runtime.peak_memory() + (100 << 10);
    let mut runtime = start_within(&model("hnet-1stage"), limit).unwrap();
    begin(&mut runtime);
    out_of_memory(runtime.prefill(&[(FIRST, &ids)]));
    assert_eq!(runtime.rewind(FIRST, &ids[..9]).unwrap(), 8);
}

#[test]
fn senseless_calls_are_explained_and_change_nothing() {
    let mut runtime = load("bolmo");
    let second = runtime.open().unwrap();
    runtime.prefill(&[(FIRST, &[1, 50])]).unwrap();
    for (error, cause) in [
        (message(runtime.prefill(&[(FIRST, &[])])), "the prompt is empty"),
        (message(runtime.prefill(&[(FIRST, &[260])])), "no input id 260"),
        (message(runtime.decode(FIRST, 520)), "no input id 520"),
        (
            message(decode_together(&mut runtime, &[(FIRST, 9), (FIRST, 9)])),
            "sequence 0 is named twice",
        ),
        (
            message(decode_together(&mut runtime, &[(FIRST, 9), (second, 9)])),
            "sequence 1 has no prompt",
        ),
        (message(runtime.decode(SequenceId(2), 9)), "no sequence 2"),
        (message(runtime.step(&[])), "a step takes 1 to"),
        (message(load("gpt-neox").prefill(&[(FIRST, &[1; 1025])])), "context of 1024"),
    ] {
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(runtime.tokens(FIRST).len(), 2);

    runtime.begin_sequence(FIRST).unwrap();
    let scored = runtime.score(&[(FIRST, &[1, 50])], usize::MAX, &mut |_, _| bail!("cancelled"));
    assert_eq!(message(scored), "cancelled");
    assert_eq!(runtime.tokens(FIRST).len(), 0);
}

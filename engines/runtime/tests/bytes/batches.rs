//! A sequence gets the same bits whatever is computed beside it.

use titan_cpu::CpuSettings;
use titan_ops::Precision;
use titan_runtime::Activity;

use crate::support::*;

#[test]
fn each_row_of_a_ragged_batch_of_16_is_as_it_is_alone() {
    let precisions = [Precision::Full, Precision::Half, Precision::Q8];
    for (fixture, precision) in
        FAMILIES.into_iter().flat_map(|it| precisions.map(|each| (it, each)))
    {
        // Blocks end inside rows, one row is longer than a block, and rows stop at different steps.
        let length = |row| if row == 5 { 300 } else { 1 + row * row % 47 };
        let prompts: Vec<_> = (0..16).map(|row| prompt(fixture, row, length(row))).collect();
        let count = |row: usize| 8 + row % 5 * 3;

        let mut batch = load_with(fixture, CpuSettings { threads: 2, ..settings(precision) });
        let ids = reopen(&mut batch, 16).unwrap();
        let mut rows: Vec<_> = (0..16).map(|place| place * 7 % 16).collect();
        let inputs: Vec<_> = rows.iter().map(|&row| (ids[row], &prompts[row][..])).collect();
        batch.prefill(&inputs).unwrap();
        let mut logits = vec![Vec::new(); 16];
        loop {
            rows.iter().for_each(|&row| logits[row].push(batch.logits(ids[row]).unwrap().to_vec()));
            rows.retain(|&row| logits[row].len() < count(row));
            if rows.is_empty() {
                break;
            }
            let chosen: Vec<_> =
                rows.iter().map(|&row| (ids[row], argmax(logits[row].last().unwrap()))).collect();
            decode_together(&mut batch, &chosen).unwrap();
        }

        let mut alone = load_with(fixture, settings(precision));
        for row in 0..16 {
            alone.clear(FIRST).unwrap();
            let is_same = generate(&mut alone, &prompts[row], count(row)) == logits[row];
            assert!(is_same, "row {row} of {fixture} at {precision}");
            assert_eq!(alone.cuts(FIRST, 0), batch.cuts(ids[row], 0));
            assert_eq!(alone.cuts(FIRST, 1), batch.cuts(ids[row], 1));
        }
    }
}

#[test]
fn a_prompt_may_come_in_any_pieces() {
    for fixture in FAMILIES {
        let (mut runtime, ids) = (load(fixture), prompt(fixture, 3, 280));
        let whole = generate(&mut runtime, &ids, 4);
        for size in [1, 2, 7] {
            runtime.clear(FIRST).unwrap();
            ids[..270].chunks(size).for_each(|piece| runtime.prefill_part(FIRST, piece).unwrap());
            assert!(generate(&mut runtime, &ids[270..], 4) == whole, "{fixture} in {size}s");
        }
    }
}

#[test]
fn the_inner_stage_runs_once_a_step_for_only_the_rows_at_a_boundary() {
    for fixture in ["hnet-1stage", "bolmo"] {
        let mut runtime = load(fixture);
        let every_fourth = rule(0, &[], |seen| starts(seen.position.offset % 4 == 0));
        runtime.set_chunkers(vec![every_fourth], true).unwrap();
        let ids = reopen(&mut runtime, 3).unwrap();
        let prompts = [8, 12, 9].map(|len| prompt(fixture, len, len));
        runtime.prefill(&[0, 1, 2].map(|row| (ids[row], &prompts[row][..]))).unwrap();
        let before = runtime.activity().to_vec();
        // Rows 0 and 1 reach their boundaries together, and row 2 a step apart.
        for _ in 0..8 {
            decode_together(&mut runtime, &[(ids[0], 100), (ids[1], 101), (ids[2], 102)]).unwrap();
        }
        let since = |(now, before): (&Activity, Activity)| {
            (now.passes - before.passes, now.positions - before.positions)
        };
        let steps: Vec<_> = runtime.activity().iter().zip(before).map(since).collect();
        assert_eq!(steps, [(8, 24), (4, 6)], "{fixture}");
    }
}

#[test]
fn the_start_id_alone_is_a_prompt() {
    for fixture in BYTE_MODELS {
        let (mut runtime, ids) = (load(fixture), prompt(fixture, 0, 5));
        let first = generate(&mut runtime, &ids[..1], 1).remove(0);
        assert!(runtime.chunk_starts(FIRST, 0).is_empty());
        assert!(first[4..250] == all_logits(&mut runtime, &ids)[4..250], "{fixture}");
    }
}

#[test]
fn bolmo_draws_the_last_flag_as_often_as_its_probability() {
    let mut runtime = load("bolmo");
    let mut last_cut = |ids: &[u32], seed| {
        runtime.set_temperature(FIRST, 1.0, seed).unwrap();
        runtime.clear(FIRST).unwrap();
        runtime.prefill(&[(FIRST, ids)]).unwrap();
        runtime.cuts(FIRST, 0)[ids.len() - 1]
    };
    let mut prompts = (0..100).map(|seed| prompt("bolmo", seed, 3));
    let ids = prompts.find(|ids| (0.15..0.35).contains(&last_cut(ids, 0).probability)).unwrap();
    let flagged = (0..400).filter(|&seed| last_cut(&ids, seed).boundary).count();
    // Three standard deviations.
    assert!((flagged as f32 / 400.0 - last_cut(&ids, 0).probability).abs() < 0.07, "{flagged}");
}

//! What the back end says that it needs, against what it allocates on the emulator.

use titan_ops::{Precision, StateId};

use crate::counting::{live, peak_of};
use crate::emulator::Emulator;
use crate::runtimes::*;
use crate::support::*;
use crate::windows::Layer;

#[test]
fn a_prefill_takes_no_more_than_was_counted() {
    for fixture in FAMILIES {
        let mut runtime = load_on(Box::new(Emulator::default()), fixture, Precision::Full).unwrap();
        runtime.reset();
        let ids = prompt(fixture, 0, 70);
        let taken = peak_of(|| {
            let id = runtime.open().unwrap();
            runtime.prefill(&[(id, &ids)]).unwrap();
        });
        let counted = runtime.peak_memory() - runtime.weight_bytes();
        assert!(0 < taken && taken <= counted, "{fixture} took {taken} bytes, not {counted}");
    }
}

#[test]
fn a_window_keeps_its_memory_flat_and_a_whole_cache_grows() {
    // What a tensor takes on the host besides its values.
    const BOOKKEEPING: u64 = 1024;
    const STEP: usize = 40;
    let held_after_each_step = |window| {
        let mut layer = Layer::on_gpu(Box::new(Emulator::default()), window, Precision::Full);
        let mut state = layer.new_state();
        // The first launch loads the emulator.
        let mut spare = layer.new_state();
        layer.attend(&mut spare, 0..1);
        let before = live();
        [0, 1, 2, 3, 4, 5, 6, 7].map(|step| {
            let len = (step + 1) * STEP;
            layer.attend(&mut state, len - STEP..len);
            let (held, counted) = (live() - before, layer.ops.state_bytes(StateId(0), len, STEP));
            assert!(
                (counted..counted + BOOKKEEPING).contains(&(held as u64)),
                "{held} of {counted}"
            );
            held
        })
    };
    let (windowed, whole) = (held_after_each_step(Some(20)), held_after_each_step(None));
    assert_eq!(windowed, [windowed[0]; 8]);
    assert!(windowed[0] < whole[0] && whole[0] < whole[7], "{windowed:?} {whole:?}");
}

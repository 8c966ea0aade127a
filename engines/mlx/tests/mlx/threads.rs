use std::thread;

use titan_runtime::Options;

use crate::support::{Fixture, capacity, decode, turn};

/// The thread has ended by the time that this returns.
fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn a_runtime_moves_between_threads_with_its_work_unfinished() {
    let _turn = turn();
    let fixture = Fixture::open("gpt-oss");
    let (prompt, rest) = fixture.tokens.split_at(26);
    for options in [capacity(3), Options::default()] {
        let mut staying = fixture.on_mlx(options.clone());
        let sequence = staying.open().unwrap();
        prompt.chunks(13).for_each(|part| staying.prefill_part(sequence, part).unwrap());
        let expected = decode(&mut staying, sequence, rest);

        let mut runtime = on_new_thread(|| fixture.on_mlx(options));
        on_new_thread(|| runtime.preload().unwrap());
        let sequence = on_new_thread(|| runtime.open().unwrap());
        // Nothing waits for the last layer of a step that has no logits.
        for part in prompt.chunks(13) {
            on_new_thread(|| runtime.prefill_part(sequence, part).unwrap());
        }
        let (snapshot, mut runtime) =
            on_new_thread(move || (runtime.save(sequence).unwrap(), runtime));
        for sequence in [sequence, on_new_thread(|| runtime.restore(&snapshot).unwrap())] {
            let step = |token| on_new_thread(|| decode(&mut runtime, sequence, token));
            assert!(rest.chunks(1).flat_map(step).eq(expected.iter().copied()));
        }
        on_new_thread(move || drop(runtime));
    }
}

#[test]
fn runtimes_on_several_threads_at_once_do_not_disturb_each_other() {
    let _turn = turn();
    let fixture = Fixture::open("qwen2-moe");
    let run = || fixture.run(&mut fixture.on_mlx(capacity(3)));
    let expected = run();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!(run() == expected));
        }
    });
}

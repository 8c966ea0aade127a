use titan_cache::Pooling;
use titan_mlx::Precision;
use titan_runtime::{Runtime, SequenceId};

use crate::hooks::Hooks;
use crate::support::{Fixture, capacity, eager, turn};

/// A decode step ends by reading its logits.
const LOGITS: u64 = 1;

fn waits(runtime: &mut Runtime, step: impl FnOnce(&mut Runtime)) -> u64 {
    let before = runtime.stats();
    step(runtime);
    runtime.stats().since(&before).device.synchronisations
}

fn waits_before_logits(runtime: &mut Runtime, sequence: SequenceId, token: u32) -> u64 {
    waits(runtime, |it| assert!(it.decode(sequence, token).is_ok())) - LOGITS
}

#[test]
fn decoding_waits_once_in_each_layer_whatever_the_plugins_pull() {
    let _turn = turn();
    let fixture = Fixture::open("granite-tiny");
    for hooks in [Hooks::Lru, Hooks::Lookahead, Hooks::Reckless] {
        for pooling in [Pooling::Layer, Pooling::Global] {
            let options = eager(2, pooling);
            let mut runtime = fixture.runtime(fixture.backend(Precision::F32), hooks, options);
            let sequence = runtime.open().unwrap();
            let first_look = u64::from(hooks == Hooks::Lookahead);
            assert_eq!(waits_before_logits(&mut runtime, sequence, 1), 3 + first_look);
            for &token in &fixture.tokens[..20] {
                let count = waits_before_logits(&mut runtime, sequence, token);
                assert_eq!(count, 3, "{hooks:?}, {pooling:?}");
            }
            assert!(runtime.stats().cache.evictions > 0);
        }
    }
}

#[test]
fn with_every_expert_resident_only_the_logits_are_waited_for() {
    let _turn = turn();
    let fixture = Fixture::open("granite-tiny");
    let mut runtime = fixture.runtime(fixture.backend(Precision::F32), Hooks::Lru, capacity(8));
    runtime.preload().unwrap();
    let sequence = runtime.open().unwrap();
    assert_eq!(waits(&mut runtime, |it| it.prefill_part(sequence, &fixture.tokens).unwrap()), 0);
    assert_eq!(waits(&mut runtime, |it| assert!(it.decode(sequence, 1).is_ok())), LOGITS);
    let stats = runtime.stats();
    assert_eq!((stats.device.layers, stats.device.hits, stats.cache.decode.hits), (6, 6, 6));
}

#[test]
fn a_prompt_waits_again_only_before_it_refills_a_slot() {
    let _turn = turn();
    let fixture = Fixture::open("granite-tiny");
    let prompt = |slots| {
        let backend = fixture.backend(Precision::F32);
        let mut runtime = fixture.runtime(backend, Hooks::Lru, capacity(slots));
        let sequence = runtime.open().unwrap();
        waits(&mut runtime, |it| it.prefill_part(sequence, &fixture.tokens).unwrap())
    };
    assert_eq!(prompt(8), 3);
    // Each of three layers picks all eight experts: four are read at once, then two and two.
    assert_eq!(prompt(4), 3 * (1 + 2));
}

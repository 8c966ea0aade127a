use std::ops::Range;

use titan_cache::Pooling;
use titan_hooks::{CacheShape, ModelShape};

use crate::assert_fails;
use crate::caches::Experts;
use crate::scenario::{Random, Step, model, planted};
use crate::training::Sequences;

const CYCLE: ModelShape = model(1, 6, 1);

/// Tokens that pick six experts in turn, as one step. With four slots LRU always misses, and the
/// best policy misses (6 - 4) / (6 - 1) of the time.
fn cycle(tokens: Range<u32>, forwards: bool) -> Step {
    let pick = |token: u32| if forwards { token % 6 } else { 5 - token % 6 };
    let picks: Vec<_> = tokens.clone().map(pick).collect();
    let row = |&pick: &u32| (0..6).map(move |expert| if expert == pick { 0.75 } else { 0.05 });
    Step {
        position: tokens.start,
        probabilities: vec![picks.iter().flat_map(row).collect()],
        picks: vec![picks],
        ..Step::default()
    }
}

fn cache(spec: &str) -> Experts {
    Experts::new(spec, None, CYCLE, Pooling::Layer, 4)
}

fn evictions(experts: &mut Experts, tokens: Range<u32>, forwards: bool) -> usize {
    tokens.map(|token| experts.run(&cycle(token..token + 1, forwards)).len()).sum()
}

#[test]
fn learns_a_cycle_as_it_decodes() {
    let mut learned = cache("learned");
    evictions(&mut learned, 0..100, true);
    assert_eq!(evictions(&mut learned, 100..200, true), 40);
    assert_eq!(evictions(&mut cache("lru"), 0..104, true), 100);
}

#[test]
fn learns_from_the_rows_of_a_prompt() {
    let mut learned = cache("learned");
    learned.run(&cycle(0..100, true));
    assert!(evictions(&mut learned, 100..110, true) <= 4);
    assert!(evictions(&mut cache("learned"), 0..14, true) > 4);
}

#[test]
fn once_fitted_it_is_right_from_the_start_and_still_adapts() {
    let instance = crate::instance("learned");
    let shape = CacheShape { pools: 1, capacity: 4, model: Some(CYCLE) };
    instance.policy().unwrap().init(shape).unwrap();
    let sequences = [0..50, 3..5, 0..0, 1..90].map(|tokens| vec![cycle(tokens, true)]);
    assert!(instance.fit(&Sequences(sequences.into())).unwrap().ends_with("on 141 tokens"));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fitted.wasm");
    instance.write_fitted(&path, false).unwrap();

    let mut fitted = cache(path.to_str().unwrap());
    assert_eq!(evictions(&mut fitted, 0..14, true), 4);
    assert!(evictions(&mut fitted, 14..34, false) > 10);
    evictions(&mut fitted, 34..2000, false);
    assert_eq!(evictions(&mut fitted, 2000..2100, false), 40);
    assert_fails(instance.fit(&Sequences(Vec::new())), "there are no tokens");
}

#[test]
fn in_one_pool_the_layer_that_runs_soonest_keeps_its_experts() {
    // No layer has reason to prefer its expert, and layer 1's miss finds the pool full.
    let mut learned = Experts::new("learned", None, model(4, 8, 1), Pooling::Global, 4);
    let step = |position, picks: [u32; 4]| Step {
        position,
        picks: picks.map(|expert| vec![expert]).into(),
        ..Step::default()
    };
    learned.run(&step(0, [0, 0, 0, 0]));
    assert_eq!(learned.run(&step(1, [0, 1, 0, 0])), [(1, 0)]);
}

#[test]
fn a_token_that_has_come_before_keeps_the_experts_that_followed_it() {
    // Experts 0 and 1 share two slots with rare ones. A cue's token tells which comes after it.
    let evictions = |spec| {
        let mut experts = Experts::new(spec, None, model(1, 42, 1), Pooling::Layer, 2);
        let mut random = Random(1);
        let round = |round: u32| {
            let (next, rare) = (u32::from(random.unit() < 0.5), 2 + 2 * (round % 20));
            [
                (1 + next, rare),
                (3, next),
                (4, next),
                (5, next),
                (6, rare + 1),
                (7, 0),
                (8, 1),
                (9, 0),
                (10, 1),
            ]
        };
        let step = |(position, (token, expert))| Step {
            position,
            tokens: vec![token],
            picks: vec![vec![expert]],
            ..Step::default()
        };
        (0..).zip((0..300).flat_map(round)).map(|it| experts.run(&step(it)).len()).sum::<usize>()
    };
    let (with, without) = (evictions("learned"), evictions("learned:recall=false"));
    // A round needs three evictions, and a blind choice at the cue adds half of one.
    assert!(with < 960 && without > 1000, "{with} evictions, and {without} without recall");
}

#[test]
fn keeps_the_rules_amid_guesses_and_bad_probabilities() {
    let model = model(4, 16, 3);
    for pooling in [Pooling::Layer, Pooling::Global] {
        let mut experts = Experts::new("learned", Some("lookahead"), model, pooling, 20);
        planted(model, 1, 0.5, 200, 4).iter().for_each(|step| _ = experts.run(step));
        let guesses = experts.cache.stats().prefetch;
        assert!(guesses.used > 0 && guesses.wasted > 0 && guesses.cancelled > 0, "{guesses:?}");
    }
    let mut learned = cache("learned");
    for (token, bad) in (0..).zip([f32::NAN, f32::INFINITY, -1.0]) {
        learned.run(&Step { probabilities: vec![vec![bad; 6]], ..cycle(token..token + 1, true) });
    }
    evictions(&mut learned, 3..100, true);
    assert_eq!(evictions(&mut learned, 100..200, true), 40);
}

#[test]
fn refuses_a_cache_of_anything_but_experts() {
    let shape = CacheShape { pools: 1, capacity: 4, model: None };
    assert_fails(crate::policy("learned").init(shape), "only on a cache of experts");
}

use titan_hooks::{Arrival, Event, EventKind, NoRouting};
use titan_sandbox::{Limits, Signal};
use titan_testkit::{Builder, hostile};

use crate::support::*;

#[test]
fn hostile_policies_are_stopped_and_never_entered_again() {
    let bench = Bench::new();
    for case in hostile::policies().iter().filter(|case| !case.caught_by_engine) {
        let instance = start(&bench.load(&case.bytes).unwrap());
        let mut policy = policy(&instance);
        assert_fails(step(&mut *policy), &[case.cause]);
        let usage = instance.usage();
        assert_fails(policy.begin_sequence(), &["stopped earlier", case.cause]);
        assert_eq!(instance.usage(), usage, "{}", case.name);
    }
}

#[test]
fn hostile_predictors_are_stopped_or_left_to_the_engine() {
    let bench = Bench::new();
    for case in hostile::predictors() {
        let answer = predict(&mut *predictor(&start(&bench.load(&case.bytes).unwrap())));
        if case.caught_by_engine {
            assert!(!answer.unwrap().is_empty(), "{}", case.name);
        } else {
            assert_fails(answer, &[case.cause]);
        }
    }
}

#[test]
fn plugins_that_cannot_start_say_why() {
    let bench = Bench::new();
    for case in hostile::non_starters() {
        let run = || {
            bench.load(&case.bytes)?.instantiate(Signal::LIVE_EXPERTS)?.predictor()?.init(MODEL, 2)
        };
        assert_fails(run(), &[case.cause]);
    }
}

#[test]
fn an_endless_start_function_ends() {
    let plugin = Builder::new("a", &["policy"]).items("(func $s (loop $l (br $l))) (start $s)");
    let cause = "failed to start: ran out of fuel (100000000 per call)";
    assert_fails(Bench::new().load(&plugin.build()), &["mine.wasm", cause]);
}

#[test]
fn too_many_memories_are_refused() {
    let plugin = Builder::new("a", &["policy"]).items(&"(memory 0)".repeat(16));
    assert_fails(Bench::new().load(&plugin.build()), &["mine.wasm", "memory count too high"]);
}

#[test]
fn memory_is_usable_up_to_the_limit() {
    // The test plugins start with 128 pages of 64 KiB, and this one takes 64 more at each step.
    let grow = "(drop (memory.grow (i32.const 64))) (i32.const 0)";
    let bench = Bench::with(Limits { memory_bytes: 16 << 20, ..limits() });
    let mut policy =
        policy(&bench.start(&Builder::new("a", &["policy"]).body("policy.step", grow)));
    step(&mut *policy).unwrap();
    step(&mut *policy).unwrap();
    assert_fails(step(&mut *policy), &["grew past its 16 MiB of memory"]);
}

#[test]
fn a_fault_stops_every_role_of_its_instance_and_no_other_instance() {
    let both = Builder::new("a", &["policy", "predictor"]).body("policy.step", "(unreachable)");
    let plugin = Bench::new().load(&both.build()).unwrap();
    let (faulty, healthy) = (start(&plugin), start(&plugin));
    let mut sibling = predictor(&faulty);
    assert_fails(step(&mut *policy(&faulty)), &["trapped"]);
    assert_fails(predict(&mut *sibling), &["stopped earlier: trapped"]);
    predict(&mut *predictor(&healthy)).unwrap();
}

#[test]
fn fuel_grows_with_the_batch_and_is_not_carried_over() {
    // About 600,000 instructions.
    let busy = "(local $n i32)
        (loop $again
          (br_if $again
            (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 85000))))
        (i32.const 0)";
    let bench = Bench::with(Limits { fuel_per_call: 50_000, fuel_per_item: 10_000, ..limits() });
    let mut policy =
        policy(&bench.start(&Builder::new("a", &["policy"]).body("policy.step", busy)));
    let events = [Event { kind: EventKind::Hit, entry: 1, key: None }; 1000];
    let mut step = |events| policy.step(0, events, &[], &FakeEngine, &NoRouting, &mut Vec::new());
    step(&events).unwrap();
    assert_fails(step(&events[..2]), &["ran out of fuel (70000 per call)"]);
}

#[test]
fn a_large_batch_may_have_a_large_answer() {
    let all = "(call $list (i32.const 0) (local.get $arrival_count))";
    let plugin = Builder::new("a", &["policy"]).body("policy.step", all);
    let arrivals = vec![Arrival { key: None, guess: false }; 200_000];
    let mut victims = Vec::new();
    let mut policy = policy(&Bench::new().start(&plugin));
    policy.step(0, &[], &arrivals, &FakeEngine, &NoRouting, &mut victims).unwrap();
    assert_eq!(victims.len(), arrivals.len());
}

#[test]
fn lookahead_costs_fuel_for_the_hosts_arithmetic() {
    let bench = Bench::new();
    let fuel = |import: &str| {
        let body = format!("(call {import} (i32.const 3) (global.get $out)) (i32.const 0)");
        let instance = bench.start(&Builder::new("a", &["policy"]).body("policy.step", &body));
        step(&mut *policy(&instance)).unwrap();
        instance.usage().fuel
    };
    // Both answers are two floats, but each logit is a dot product with the hidden state.
    let extra = fuel("$routing.lookahead") - fuel("$routing.probabilities");
    assert_eq!(extra, 2 * u64::from(MODEL.hidden_size));
}

#[test]
fn the_pinned_policy_is_honest_until_it_can_name_a_pinned_entry() {
    let case = hostile::policies().into_iter().find(|case| case.name == "policy-pinned").unwrap();
    let mut policy = policy(&start(&Bench::new().load(&case.bytes).unwrap()));
    let mut victims = |events: &[(EventKind, u64)]| {
        let events: Vec<_> =
            events.iter().map(|&(kind, entry)| Event { kind, entry, key: None }).collect();
        let (arrivals, mut victims) = ([Arrival { key: None, guess: false }], Vec::new());
        policy.step(0, &events, &arrivals, &FakeEngine, &NoRouting, &mut victims).unwrap();
        victims
    };
    use EventKind::{Hit, Insert, Pin, Release};
    assert_eq!(victims(&[(Insert, 7), (Insert, 8), (Release, 7), (Release, 8)]), [7]);
    assert_eq!(victims(&[(Insert, 9), (Release, 9), (Hit, 9), (Pin, 9)]), [9]);
}

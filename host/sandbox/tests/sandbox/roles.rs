//! What goes into a guest, and what comes back.

use titan_hooks::{
    Arrival, Decision, Event, EventKind, Guess, NoRouting, Position, PositionView, Role, StageShape,
};
use titan_sandbox::{Instance, Plugin, Sandbox, Signal};
use titan_testkit::{Builder, Value};

use crate::support::*;

/// Two 32-bit values as a guest sees them in one u64.
fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn floats(low: f32, high: f32) -> u64 {
    pair(low.to_bits(), high.to_bits())
}

/// A step that answers with the i64 that each expression leaves.
fn reporting(expressions: &[&str]) -> String {
    let report = |(index, code)| format!("(i32.const {index}) {code} (call $victim)\n");
    let reports: String = expressions.iter().enumerate().map(report).collect();
    format!("{reports} (call $answer (i32.const {}))", expressions.len())
}

#[test]
fn every_import_of_a_policy_reaches_the_engine() {
    let list = "(global.get $out) (call NAME) (i64.load (i32.load (global.get $out)))";
    let wide = "(global.get $out) (call NAME) (i64.load offset=8 (global.get $out))";
    let narrow = "(global.get $out) (call NAME) (i64.load32_u offset=4 (global.get $out))";
    let plain = "(call NAME) i64.extend_i32_u";
    let cases = [
        ("$host.provides", "{{hidden}}", plain, 1),
        ("$host.provides", "{{future}}", plain, 0),
        ("$routing.model", "", narrow, MODEL.layers.into()),
        ("$routing.position", "", plain, 17),
        ("$routing.layer", "", narrow, 2),
        ("$routing.tokens", "", list, pair(41, 42)),
        ("$routing.picks", "i32.const 2", list, pair(6, 1)),
        ("$routing.probabilities", "i32.const 1", list, floats(0.25, 1.0)),
        ("$routing.lookahead", "i32.const 3", list, floats(-1.0, 3.0)),
        ("$routing.hidden", "", list, floats(0.5, 1.5)),
        ("$routing.resident", "i32.const 1", list, pair(1, 5)),
        ("$routing.future-picks", "i32.const 5 i32.const 3", list, pair(7, 0)),
        ("$cache.capacity", "i32.const 2", plain, 12),
        ("$cache.size", "i64.const 9", wide, 109),
        ("$cache.layer", "i64.const 9", narrow, 209),
        ("$cache.parent", "i64.const 9", wide, 309),
        ("$cache.depth", "i64.const 9", narrow, 409),
        ("$cache.next-use", "i64.const 9", wide, 509),
        ("$cache.guesses", "", list, pair(3, 4)),
        ("$dataset.sequences", "", plain, 0),
    ];
    let calls = cases.map(|(name, args, read, _)| format!("{args} {}", read.replace("NAME", name)));
    let body = reporting(&calls.each_ref().map(String::as_str));
    let instance = Bench::new().start(&Builder::new("a", &["policy"]).body("policy.step", &body));
    assert_eq!(step(&mut *policy(&instance)).unwrap(), cases.map(|case| case.3));
}

#[test]
fn views_are_gone_once_their_call_returns() {
    let expect_none = "(if (call $routing.position) (then (unreachable)))";
    let plugin = Builder::new("a", &["policy"]).body("policy.begin-sequence", expect_none);
    let mut policy = policy(&Bench::new().start(&plugin));
    step(&mut *policy).unwrap();
    policy.begin_sequence().unwrap();
}

#[test]
fn parameters_arrive_typed() {
    let body = reporting(&[
        "(i64.extend_i32_u (call $host.boolean-parameter {{on}}))",
        "(call $host.integer-parameter {{depth}})",
        "(i64.reinterpret_f64 (call $host.number-parameter {{rate}}))",
        "(call $host.text-parameter {{mode}} (global.get $out))
         (i64.load (i32.load (global.get $out)))",
    ]);
    let plugin = Builder::new("a", &["policy"])
        .parameter("on", Value::Boolean(false))
        .parameter("depth", Value::Integer(4))
        .parameter("rate", Value::Number(0.5))
        .parameter("mode", Value::Text("x"))
        .body("policy.step", &body)
        .body("policy.begin-sequence", "(drop (call $host.integer-parameter {{rate}}))");
    let bench = Bench::new();
    bench.write("a.wasm", &plugin.build());
    let mut policy =
        policy(&start(&bench.open("a.wasm:On=TRUE, rate = 2,mode=a:b=cdef,").unwrap()));
    let expected = [1, 4, 2f64.to_bits(), u64::from_le_bytes(*b"a:b=cdef")];
    assert_eq!(step(&mut *policy).unwrap(), expected);
    assert_fails(policy.begin_sequence(), &["`integer-parameter` for `rate`, which is a number"]);
}

#[test]
fn a_policy_sees_its_events_and_arrivals() {
    let body = reporting(&[
        "(i64.extend_i32_u (local.get $pool))",
        "(i64.load8_u offset=32 (local.get $events))",
        "(i64.load offset=40 (local.get $events))",
        "(i64.load offset=56 (local.get $events))",
        "(i64.load offset=8 (local.get $arrivals))",
        "(i64.load8_u offset=16 (local.get $arrivals))",
    ]);
    let plugin = Builder::new("a", &["policy"]).body("policy.step", &body);
    let mut policy = policy(&Bench::new().start(&plugin));
    use EventKind::*;
    // In the order of `event-kind`.
    for (case, kind) in (0..).zip([Insert, Prefetch, Hit, Pin, Release, Remove]) {
        let events =
            [Event { kind: Hit, entry: 1, key: None }, Event { kind, entry: 20, key: Some(30) }];
        let (arrivals, mut victims) = ([Arrival { key: Some(40), guess: true }], vec![99]);
        policy.step(3, &events, &arrivals, &FakeEngine, &NoRouting, &mut victims).unwrap();
        assert_eq!(victims, [99, 3, case, 20, 30, 40, 1]);
    }
}

#[test]
fn a_predictor_hears_of_tokens_and_of_routing() {
    let guess = |args| format!("(call $guess (i32.const 0) {args}) (call $answer (i32.const 1))");
    let plugin = Builder::new("a", &["predictor"])
        .body("predictor.on-token", &guess("(i32.const 0) (i32.const 3) (f32.const 1)"))
        .body(
            "predictor.on-routing",
            &guess("(local.get $layer) (i32.load (local.get $picks)) (f32.const 0.5)"),
        );
    let mut predictor = predictor(&Bench::new().start(&plugin));
    let mut guesses = Vec::new();
    predictor.predict(&NoRouting, &FakeEngine, &mut guesses).unwrap();
    predictor.predict(&FakeEngine, &FakeEngine, &mut guesses).unwrap();
    let expected = [(0, 3, 1.0), (2, 6, 0.5)];
    assert_eq!(guesses, expected.map(|(layer, expert, score)| Guess { layer, expert, score }));
}

#[test]
fn a_chunker_sees_bytes_positions_and_hidden_states() {
    struct Encoder;

    impl PositionView for Encoder {
        fn hidden(&self, index: u32, out: &mut Vec<f32>) {
            out.push(index as f32 / 4.0);
        }
    }

    let decide = "
        (i32.store8 (global.get $items) (i32.eq (i32.load8_u (local.get $bytes)) (i32.const 32)))
        (f32.store offset=4 (global.get $items) (f32.load offset=8 (local.get $positions)))
        (call $chunking.hidden (i32.const 1) (global.get $out))
        (i32.store8 offset=8 (global.get $items) (i32.load8_u offset=28 (local.get $positions)))
        (f32.store offset=12 (global.get $items) (f32.load (i32.load (global.get $out))))
        (call $answer (local.get $position_count))";
    let plugin = Builder::new("a", &["chunker"]).body("chunker.decide", decide);
    let mut chunker = Bench::new().start(&plugin).chunker().unwrap();
    chunker.init(StageShape { stage: 0, stages: 1, hidden_size: 1 }).unwrap();
    chunker.begin_sequence(0).unwrap();
    let positions = [0, 1].map(|offset| Position { offset, probability: 0.75, proposed: false });
    let mut decisions = Vec::new();
    chunker.decide(0, b" a", &positions, &Encoder, &mut decisions).unwrap();
    let expected = [(true, 0.75), (false, 0.25)];
    assert_eq!(decisions, expected.map(|(starts_chunk, weight)| Decision { starts_chunk, weight }));
}

#[test]
fn roles_share_an_instance_and_its_usage() {
    let both = Builder::new("a", &["policy", "predictor"])
        .items("(global $calls (mut i64) (i64.const 0))")
        .body("predictor.begin-sequence", "(global.set $calls (i64.const 5))")
        .body("policy.step", &reporting(&["(global.get $calls)"]));
    let plugin = Bench::new().load(&both.build()).unwrap();
    assert_eq!(plugin.roles(), [Role::Policy, Role::Predictor]);
    let run = || {
        let instance = start(&plugin);
        let (mut policy, mut predictor) = (policy(&instance), predictor(&instance));
        assert_eq!(step(&mut *policy).unwrap(), [0]);
        predictor.begin_sequence().unwrap();
        assert_eq!(step(&mut *policy).unwrap(), [5]);
        (instance.usage().calls, instance.usage().fuel)
    };
    let (calls, fuel) = run();
    assert!(calls == 5 && fuel > 0, "{calls} calls, {fuel} fuel");
    assert_eq!(run(), (calls, fuel));
}

#[test]
fn the_wrong_role_is_named() {
    let instance = Bench::new().start(&Builder::new("a", &["predictor"]));
    assert_fails(instance.policy(), &["mine.wasm` is a predictor, not a policy"]);
}

#[test]
fn needs_must_be_offered() {
    let bench = Bench::new();
    let needing = |need| bench.load(&Builder::new("a", &["policy"]).needs(need).build()).unwrap();
    let live = |need| needing(need).instantiate(Signal::LIVE_EXPERTS);
    live("hidden").unwrap();
    needing("future").instantiate(&[Signal::Future]).unwrap();
    assert_fails(live("future"), &["mine.wasm", "`future`, which exists only in simulation"]);
    assert_fails(live("weather"), &["`weather`", "newer titan-host"]);
}

const _: () = {
    const fn shared_between_threads<T: Send + Sync>() {}
    shared_between_threads::<(Sandbox, Plugin, Instance)>();
};

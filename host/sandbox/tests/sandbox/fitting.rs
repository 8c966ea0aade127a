use std::fs;

use titan_hooks::{CacheShape, ModelShape};
use titan_sandbox::{Dataset, Limits, Value};
use titan_testkit::{Builder, Value as Default};
use wasm_encoder::{ComponentSection, CustomSection};

use crate::support::*;

/// One sequence, whose picks at layer 1 are given.
struct Picks([u32; 2]);

impl Dataset for Picks {
    fn sequences(&self) -> u32 {
        1
    }

    fn picks(&self, sequence: u32, layer: u32) -> Vec<u32> {
        if (sequence, layer) == (0, 1) { self.0.into() } else { Vec::new() }
    }
}

/// Learns eight bytes of picks, which either `init` wipes and a step returns as its victim.
fn learner() -> Builder {
    let wipe = "(i64.store (global.get $free) (i64.const 0)) (i32.const 0)";
    let fit = "(if (i32.eqz (call $dataset.sequences)) (then (return (call $error {{no data}}))))
        (call $dataset.picks (i32.const 0) (i32.const 1) (global.get $out))
        (i64.store (global.get $free) (i64.load (i32.load (global.get $out))))
        (call $ok {{learned it}})";
    let load = "(if (i32.ne (local.get $saved_count) (i32.const 8))
          (then (return (call $error {{wrong size}}))))
        (i64.store (global.get $free) (i64.load (local.get $saved)))
        (i32.const 0)";
    Builder::new("learner", &["policy", "predictor", "state", "training"])
        .parameter("depth", Default::Integer(1))
        .parameter("rate", Default::Number(0.5))
        .body("policy.init", wipe)
        .body("predictor.init", wipe)
        .body("policy.step", "(call $list (global.get $free) (i32.const 1))")
        .body("training.fit", fit)
        .body("state.save", "(call $list (global.get $free) (i32.const 8))")
        .body("state.load", load)
}

fn fit(bench: &Bench, spec: &str, first_pick: u32, output: &str) -> Vec<u8> {
    let instance = start(&bench.open(spec).unwrap());
    policy(&instance);
    assert_eq!(instance.fit(&Picks([first_pick, 0])).unwrap(), "learned it");
    let path = bench.folder.path().join(output);
    instance.write_fitted(&path, false).unwrap();
    fs::read(path).unwrap()
}

fn fitted() -> Bench {
    let bench = Bench::new();
    bench.write("learner.wasm", &learner().build());
    fit(&bench, "learner.wasm:depth=2,rate=3", 7, "fitted.wasm");
    bench
}

/// Adds a fitted section as `docs/sandbox.md` describes it.
fn with_section(plugin: &Builder, version: u32, header: &str, state: &[u8]) -> Vec<u8> {
    let size = header.len() as u32;
    let data = [&version.to_le_bytes(), &size.to_le_bytes(), header.as_bytes(), state].concat();
    let mut bytes = plugin.build();
    CustomSection { name: "titan:fitted".into(), data: data.into() }
        .append_to_component(&mut bytes);
    bytes
}

#[test]
fn a_fitted_file_has_the_documented_format() {
    let header = concat!(
        r#"{"parameters":{"depth":2,"rate":3.0},"#,
        r#""model":{"layers":4,"experts":8,"top_k":2,"hidden_size":1024,"vocabulary":100}}"#
    );
    let written = fs::read(fitted().folder.path().join("fitted.wasm")).unwrap();
    assert!(written == with_section(&learner(), 1, header, &7u64.to_le_bytes()));
}

#[test]
fn parameters_are_the_users_then_the_fitted_files() {
    let plugin = fitted().open("fitted.wasm:depth=4").unwrap();
    let values: Vec<_> = plugin.parameters().values().cloned().collect();
    assert_eq!(values, [Value::Integer(4), Value::Number(3.0)]);
}

#[test]
fn state_is_loaded_after_the_last_init() {
    let plugin = fitted().open("fitted.wasm").unwrap();
    let instance = start(&plugin);
    let (mut policy, mut predictor) = (instance.policy().unwrap(), instance.predictor().unwrap());
    policy.init(CACHE).unwrap();
    assert_eq!(instance.usage().calls, 1);
    predictor.init(MODEL, 2).unwrap();
    assert_eq!(instance.usage().calls, 3);
    assert_eq!(step(&mut *policy).unwrap(), [7]);

    // A role that is taken and never used does not hold the state back.
    let instance = start(&plugin);
    let _unused = instance.predictor().unwrap();
    assert_eq!(step(&mut *crate::support::policy(&instance)).unwrap(), [7]);
}

#[test]
fn fitting_again_replaces_the_section() {
    let bench = fitted();
    let again = fit(&bench, "fitted.wasm", 9, "fitted.wasm");
    assert!(again == fit(&bench, "learner.wasm:depth=2,rate=3", 9, "direct.wasm"));
}

#[test]
fn another_model_is_refused() {
    let plugin = fitted().open("fitted.wasm").unwrap();
    let init = |model| start(&plugin).policy().unwrap().init(CacheShape { model, ..CACHE });
    let other = ModelShape { experts: 64, ..MODEL };
    assert_fails(init(Some(other)), &["was fitted on", "2 of 8 experts", "2 of 64 experts"]);
    assert_fails(init(None), &["was fitted on", "this run has none"]);
}

#[test]
fn a_file_for_any_model_has_its_state_only_on_its_own() {
    let bench = fitted();
    let instance = start(&bench.open("fitted.wasm").unwrap());
    policy(&instance);
    instance.write_fitted(&bench.folder.path().join("any.wasm"), true).unwrap();
    let plugin = bench.open("any.wasm").unwrap();
    for (model, state) in
        [(Some(MODEL), 7), (Some(ModelShape { layers: 5, ..MODEL }), 0), (None, 0)]
    {
        let mut policy = start(&plugin).policy().unwrap();
        policy.init(CacheShape { model, ..CACHE }).unwrap();
        assert_eq!(step(&mut *policy).unwrap(), [state]);
    }
}

#[test]
fn bad_sections_are_refused() {
    let empty = r#"{"parameters":{},"model":null}"#;
    let stateless = Builder::new("a", &["policy"]);
    let cases = [
        (with_section(&learner(), 2, empty, &[]), "its format is 2"),
        (with_section(&learner(), 1, "{", &[]), "bad fitted section"),
        (with_section(&learner(), 1, r#"{"parameters":{"size":1}}"#, &[]), "unknown parameter"),
        (with_section(&learner(), 1, r#"{"parameters":{"depth":"x"}}"#, &[]), "must be an integer"),
        (with_section(&stateless, 1, empty, &[]), "does not export `state`"),
    ];
    let bench = Bench::new();
    for (bytes, cause) in cases {
        assert_fails(bench.load(&bytes), &["mine.wasm", cause]);
    }
    let short = bench.load(&with_section(&learner(), 1, empty, &[1, 2])).unwrap();
    assert_fails(start(&short).policy().unwrap().init(CACHE), &["fitted state: wrong size"]);
}

#[test]
fn fitting_has_its_own_limits() {
    let greedy = "(drop (memory.grow (i32.const 512))) (loop $again (br $again)) (unreachable)";
    let bench = Bench::with(Limits { memory_bytes: 16 << 20, fit_fuel: 123_456, ..limits() });
    let instance = bench.start(&learner().body("training.fit", greedy));
    policy(&instance);
    assert_fails(instance.fit(&Picks([0, 0])), &["mine.wasm", "ran out of fuel (123456 per call)"]);
}

#[test]
fn what_cannot_be_fitted_says_so() {
    struct Empty;

    impl Dataset for Empty {
        fn sequences(&self) -> u32 {
            0
        }
    }

    let bench = Bench::new();
    let plain = bench.start(&Builder::new("a", &["policy"]));
    assert_fails(plain.fit(&Empty), &["mine.wasm", "does not export `training`"]);
    assert_fails(plain.save(), &["mine.wasm", "nothing to save"]);
    let instance = bench.start(&learner());
    assert_fails(instance.fit(&Empty), &["without a successful `init`"]);
    policy(&instance);
    assert_fails(instance.fit(&Empty), &["could not be fitted: no data"]);
}

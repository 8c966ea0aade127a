//! The back end computes with the picks and the weights that the routing step gives it.

use titan_runtime::{Options, RoutingOverride};

use crate::support::*;

fn rerouted(name: &str, change: RoutingOverride) -> Vec<f32> {
    let (mut runtime, id) = start(&open(name), capacity(3));
    runtime.override_routing(change).unwrap();
    logits_in(&mut runtime, id, &expected(name).0, 7)
}

/// The logits of a fixture whose config has one other setting.
fn reconfigured(name: &str, key: &str, value: serde_json::Value) -> Vec<f32> {
    let dir = copy_of(name, &std::env::temp_dir());
    let path = dir.path().join("config.json");
    let mut config: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    assert_ne!(config[key], value);
    config[key] = value;
    std::fs::write(path, config.to_string()).unwrap();
    logits(
        &titan_models::Model::open(dir.path()).unwrap(),
        &expected(name).0,
        7,
        Options::default(),
    )
}

#[test]
fn routing_that_is_left_alone_changes_no_bit() {
    let own = logits(&open("olmoe-mlx"), &expected("olmoe-mlx").0, 7, Options::default());
    assert!(bits(&rerouted("olmoe-mlx", Box::new(|_, _, _, _| ()))) == bits(&own));
}

#[test]
fn changed_picks_and_weights_are_obeyed() {
    // The best pick moves to the last place with all the weight, and the rest count for nothing.
    let only_the_best = |_, _: &[f32], picks: &mut [u32], weights: &mut [f32]| {
        picks.rotate_left(1);
        weights.fill(0.0);
        weights[weights.len() - 1] = 1.0;
    };
    let found = rerouted("mixtral", Box::new(only_the_best));
    assert!(
        largest_error(&found, &reconfigured("mixtral", "num_experts_per_tok", 1.into())) < 1e-5
    );
    assert!(largest_error(&found, &expected("mixtral").1) > 1e-2);
}

#[test]
fn routing_that_no_back_end_could_obey_is_an_error() {
    let changes: [(RoutingOverride, _); 3] = [
        (Box::new(|_, _, picks, _| picks[0] = 999), "no expert 999"),
        (Box::new(|_, _, picks, _| picks[1] = picks[0]), "picked twice"),
        (Box::new(|_, _, _, weights| weights[0] = f32::NAN), "a weight of NaN"),
    ];
    for (change, cause) in changes {
        let (mut runtime, id) = start(&open("mixtral"), Options::default());
        runtime.override_routing(change).unwrap();
        let error = runtime.decode(id, 1).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

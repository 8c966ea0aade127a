//! What can be told of ranks without MPI. `tests/mpi` has the rest.

use serde_json::Value;

use crate::harness::{Desk, LAYERS, TOP_K, count};

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_refuses_to_be_one_of_several_ranks() {
    let desk = Desk::new();
    let under = |prefix: &str, ranks| {
        let run = "\"$titan\" --model tiny --prompt hi --max-tokens 1";
        desk.script(&format!("{prefix}_RANK=0 {prefix}_SIZE={ranks} {run}"), "")
    };
    under("OMPI_COMM_WORLD", 2).error(&["2 ranks", "--features mpi"]);
    under("PMI", 3).error(&["3 ranks", "--features mpi"]);
    under("PMI", 1).success();
}

#[test]
fn the_link_costs_its_latency_and_its_bytes() {
    let desk = Desk::new();
    desk.write("prompts.jsonl", r#"{"prompt": "A prompt", "split": "heldout"}"#);
    let record = "record --model tiny --raw --prompts prompts.jsonl --max-tokens 30 --ignore-eos";
    desk.titan(record).success();
    let simulate = |flags: &str| {
        let usual =
            "--trace trace.safetensors --plugin lru --capacity 4 --read-ms 0 --fuel-ns 0 --json";
        let mut records = desk.titan(&format!("simulate {usual} {flags}")).records();
        records.retain(|record| record["family"] == "all");
        records
    };
    let number = |value: &Value| value.as_f64().unwrap();
    let config: Value = serde_json::from_slice(&desk.read("tiny/config.json")).unwrap();
    let row = 4 * count(&config["hidden_size"]);

    // The tiny model's odd picks, and the layers that have any, straight from the trace.
    let traces = [titan_trace::Trace::open(&desk.path("trace.safetensors")).unwrap()];
    let sequence = &traces[0].sequences()[0];
    let decoded = sequence.rows.start + sequence.prompt_tokens..sequence.rows.end;
    let layers = (0..LAYERS as usize).map(|layer| traces[0].picks(layer, decoded.clone()));
    let picks = layers.flat_map(|picks| picks.chunks(TOP_K as usize));
    let odd: Vec<u64> = picks.map(|it| it.iter().map(|&pick| u64::from(pick % 2)).sum()).collect();
    let replies = odd.iter().filter(|&&picks| picks > 0).count() as u64;
    let remote: u64 = odd.iter().sum();

    let [one, two] = simulate("--ranks 1,2 --layer-ms 0 --link-gbps 1e6 --link-latency-ms 3")
        .try_into()
        .unwrap();
    assert!(one["ranks"] == 1 && one["net_bytes"].is_null());
    assert_eq!(count(&two["net_bytes"]), (odd.len() as u64 + remote) * row);
    assert!((number(&two["net_s"]) - replies as f64 * 0.006).abs() < 1e-6);
    assert_eq!(count(&two["hits"]) + count(&two["misses"]), odd.len() as u64 * TOP_K);
    // Two ranks of 4 slots hold all 8 experts.
    assert!(two["evictions"] == 0 && count(&one["evictions"]) > 0);

    let [slow, fast] =
        simulate("--ranks 2 --layer-ms 0 --link-gbps 1,10 --link-latency-ms 0").try_into().unwrap();
    // A frame of 1,538 bytes carries 1,448.
    let seconds = ((replies + remote) * row * 8) as f64 * 1538.0 / 1448.0 / 1e9;
    assert!((number(&slow["net_s"]) / seconds - 1.0).abs() < 1e-6);
    assert!((number(&fast["net_s"]) / seconds - 0.1).abs() < 1e-6);

    // With a free link, a layer's experts take as long as the busier rank's.
    let [free] =
        simulate("--ranks 2 --layer-ms 8 --link-gbps 1e6 --link-latency-ms 0").try_into().unwrap();
    let layer_ms = |&odd: &u64| 2.0 + 3.0 * odd.max(TOP_K - odd) as f64;
    let expected = 1e3 * decoded.len() as f64 / odd.iter().map(layer_ms).sum::<f64>();
    assert!((number(&free["predicted_tps"]) / expected - 1.0).abs() < 1e-6);
    assert!(number(&free["floor_share"]) <= 1.0);

    desk.titan("simulate -q --trace trace.safetensors --ranks 9").error(&["9 ranks", "8 experts"]);
    assert_eq!(desk.titan("simulate --ranks 2 --link-gbps 0").code, Some(2));
}

use titan_models::Model;
use titan_runtime::Options;

use crate::support::*;

#[test]
fn a_prompt_chunk_reads_each_expert_at_most_once_with_only_top_k_slots() {
    let model = open("granite-tiny");
    let (mut runtime, id) = start(&model, capacity(2));
    runtime.prefill(&[(id, &(0..200).map(token).collect::<Vec<_>>())]).unwrap();
    let (shape, reads) = (model.expert_shape().unwrap(), runtime.stats().reads.count as u32);
    assert!((shape.layers * 3..=shape.layers * shape.experts).contains(&reads), "{reads}");
}

#[test]
fn a_file_cut_short_while_running_gives_an_error_and_never_logits() {
    for direct_io in [false, true] {
        let dir = copy_of("granite-tiny", &std::env::temp_dir());
        let model = Model::open(dir.path()).unwrap();
        let (mut runtime, id) = start(&model, Options { direct_io, ..capacity(2) });
        runtime.decode(id, 1).unwrap();
        cut_short(&dir.path().join("model.safetensors"));
        let prompt: Vec<_> = (0..50).map(token).collect();
        let error = runtime.prefill(&[(id, &prompt)]).unwrap_err().to_string();
        assert!(error.contains("model.safetensors") && error.contains("ends early"), "{error}");
        assert!(runtime.logits(id).is_err() && runtime.decode(id, 1).is_err());
    }
}

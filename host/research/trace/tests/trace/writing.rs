use std::fs;
use std::path::Path;

use titan_hooks::{ModelShape, Routing};
use titan_trace::{Recording, Split, Trace, Writer};

use crate::support::floats;

const SHAPE: ModelShape =
    ModelShape { layers: 3, experts: 300, top_k: 2, hidden_size: 1, vocabulary: 100_000 };

/// A token whose signals all spell out where they came from.
struct Step {
    position: u32,
    layer: u32,
    token: [u32; 1],
    picks: [u32; 2],
}

impl Routing for Step {
    fn position(&self) -> u32 {
        self.position
    }

    fn layer(&self) -> Option<u32> {
        Some(self.layer)
    }

    fn tokens(&self) -> &[u32] {
        &self.token
    }

    fn picks(&self, _layer: u32) -> &[u32] {
        &self.picks
    }

    fn probabilities(&self, _layer: u32, out: &mut Vec<f32>) {
        out.extend([0.1; 300]);
    }

    fn lookahead(&self, target: u32, out: &mut Vec<f32>) {
        if target < SHAPE.layers {
            out.extend([(100 * self.position + 10 * self.layer + target) as f32; 300]);
        }
    }

    fn hidden(&self, out: &mut Vec<f32>) {
        out.push(self.token[0] as f32);
    }
}

fn writer(path: &Path, half: bool) -> Writer {
    let recording = Recording {
        rerouter: None,
        model: "a/b".to_owned(),
        shape: SHAPE,
        expert_bytes: 4096,
        prefill_chunk: 7,
        long_step: 70,
        lookahead_depth: 9,
        hidden: true,
        half,
    };
    Writer::create(path, recording).unwrap()
}

/// Layer by layer, as a prompt goes through a model.
fn feed(writer: &mut Writer, tokens: &[u32]) {
    for layer in 0..SHAPE.layers {
        for (position, &token) in (0..).zip(tokens) {
            let step = Step { position, layer, token: [token], picks: [299 - layer, position] };
            writer.write(&step).unwrap();
        }
    }
}

fn written(half: bool) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    let mut writer = writer(&path, half);
    feed(&mut writer, &[5, 99_999]);
    writer.end_sequence("code", Split::Heldout, 1).unwrap();
    feed(&mut writer, &[8]);
    writer.end_sequence("poetry", Split::Fit, 1).unwrap();
    feed(&mut writer, &[1, 2, 3]);
    assert_eq!(writer.finish().unwrap(), path.metadata().unwrap().len());
    Trace::open(&path).unwrap()
}

#[test]
fn finished_sequences_come_back_as_they_were_given() {
    let trace = written(false);
    assert_eq!((trace.model(), trace.shape()), ("a/b", SHAPE));
    assert_eq!((trace.expert_bytes(), trace.prefill_chunk(), trace.long_step()), (4096, 7, 70));
    assert_eq!(trace.holds().lookahead_depth, 2);
    let sequences: Vec<_> =
        trace.sequences().iter().map(|it| (&*it.family, it.split, it.rows.clone())).collect();
    assert_eq!(sequences, [("code", Split::Heldout, 0..2), ("poetry", Split::Fit, 2..3)]);
    assert_eq!(trace.tokens(0..3), [5, 99_999, 8]);
    assert_eq!(trace.picks(1, 0..3), [298, 0, 298, 1, 298, 0]);
    assert_eq!(floats(|out| trace.probabilities(2, 2..3, out)), [0.1; 300]);
    assert_eq!(floats(|out| trace.hidden(2, 0..3, out)), [5., 99_999., 8.]);
    for (layer, target, logit) in [(0, 0, 100.), (0, 2, 102.), (1, 2, 112.), (2, 2, 122.)] {
        assert_eq!(floats(|out| trace.lookahead(layer, target, 1..2, out)), [logit; 300]);
    }
}

#[test]
fn half_floats_saturate() {
    let trace = written(true);
    assert_eq!(floats(|out| trace.hidden(0, 0..3, out)), [5., 65_504., 8.]);
    assert_eq!(floats(|out| trace.probabilities(0, 0..1, out)), [1. / 300.; 300]);
}

#[test]
fn an_unfinished_trace_leaves_the_folder_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    fs::write(&path, "old").unwrap();
    let mut writer = writer(&path, false);
    feed(&mut writer, &[1]);
    writer.end_sequence("code", Split::Fit, 1).unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    drop(writer);
    assert_eq!(fs::read_to_string(path).unwrap(), "old");
}

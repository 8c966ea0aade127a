//! What each fuzz target does with its input. Any error is fine; a panic, a hang or a huge
//! allocation is a bug. `fuzz/run.py` runs them.

use std::fs::File;
use std::io::{Cursor, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use tempfile::TempDir;
use titan_checkpoint::Tensors;
use titan_models::Model;
use titan_report::{Format, Report};
use titan_server::{BODY_ROUTES, parse_body};
use wasm_encoder::{Component, CustomSection};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

/// An input is only a header. Zeros follow it, as the tensors that it describes.
const TENSOR_BYTES: u64 = 1 << 20;
/// Building a tokenizer or a table takes milliseconds, so only one length in this many gets that far.
const THOROUGH_EVERY: usize = 32;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

fn file(name: &str, data: &[u8], zeros: u64) -> PathBuf {
    let path = FOLDER.path().join(name);
    let file = File::create(&path).unwrap();
    file.write_all_at(data, 0).and_then(|()| file.set_len(data.len() as u64 + zeros)).unwrap();
    path
}

fn is_thorough(data: &[u8]) -> bool {
    data.len().is_multiple_of(THOROUGH_EVERY)
}

/// The length of a safetensors header and then the header, so that a mutation may change its size.
fn framed(json: &[u8]) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes(), json].concat()
}

pub fn gguf(data: &[u8]) {
    let path = file("model.gguf", data, TENSOR_BYTES);
    if Model::open(&path).is_ok()
        && is_thorough(data)
        && let Ok(tokenizer) = titan_text::Tokenizer::load(&path)
    {
        drop(tokenizer.encode("Some text, 123").and_then(|ids| tokenizer.decode(&ids)));
    }
}

pub fn safetensors(data: &[u8]) {
    let bytes = if data.starts_with(b"{") { &framed(data) } else { data };
    file("model.safetensors", bytes, TENSOR_BYTES);
    drop(Tensors::open(FOLDER.path()));
}

/// A whole archive, or else a pickle that gets an archive around it.
pub fn pickle(data: &[u8]) {
    let wrap = || {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let storage: &[u8] = &[0; 512];
        for (name, bytes) in [("a/data.pkl", data), ("a/data/0", storage), ("a/data/1", storage)] {
            zip.start_file(name, SimpleFileOptions::DEFAULT).unwrap();
            zip.write_all(bytes).unwrap();
        }
        zip.finish().unwrap().into_inner()
    };
    let archive = if data.starts_with(b"PK") { data } else { &wrap() };
    drop(Tensors::open_torch(&file("model.pt", archive, 0)));
}

/// A header, a zero byte, and the tensors.
pub fn trace(data: &[u8]) {
    let (json, tensors) = data.split_at(data.iter().position(|&byte| byte == 0).unwrap_or(0));
    let bytes = [&framed(json), tensors.get(1..).unwrap_or_default()].concat();
    let Ok(trace) = titan_trace::Trace::open(&file("trace", &bytes, 0)) else { return };
    let mut values = Vec::new();
    for (sequence, layer) in
        trace.sequences().iter().zip((0..trace.shape().layers as usize).cycle())
    {
        let rows = || sequence.rows.clone();
        assert_eq!(trace.picks(layer, rows()).len(), rows().len() * trace.shape().top_k as usize);
        trace.probabilities(layer, rows(), &mut values);
        trace.lookahead(layer, layer + 1, rows(), &mut values);
        trace.hidden(layer, rows(), &mut values);
    }
    assert!(values.iter().all(|value| value.is_finite()));
}

pub fn results(data: &[u8]) {
    let path = file("results", data, 0);
    if !is_thorough(data) {
        return drop(titan_report::results::for_each(&path, |_, _| Ok(())));
    }
    if let Ok(report) = Report::read(&[path], &Default::default()) {
        drop(
            [Format::Terminal, Format::Markdown, Format::Csv, Format::Latex]
                .map(|it| report.tables(it)),
        );
        drop(report.write(&FOLDER.path().join("report")));
    }
}

pub fn request_trace(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    drop(titan_replay::Trace::parse(&text, (data.len() % 4 == 1).then_some(2)));
}

/// A whole component, or else the data of its fitted section.
pub fn fitted_section(data: &[u8]) {
    let mut component = Component::new();
    component.section(&CustomSection { name: "titan:fitted".into(), data: data.into() });
    let bytes = if data.starts_with(b"\0asm") { data } else { component.as_slice() };
    drop(titan_sandbox::check_sections(bytes));
}

/// A byte that chooses the route, and then the body.
pub fn request_body(data: &[u8]) {
    let Some((&route, body)) = data.split_first() else { return };
    drop(parse_body(BODY_ROUTES[usize::from(route) % BODY_ROUTES.len()], body));
}

//! Writing a trace as a model runs.
//!
//! The number of rows is known only at the end, so each tensor grows in an unnamed file of its
//! own, and they are joined under a header then. Nothing grows in memory but the list of sequences.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use half::f16;
use safetensors::Dtype;
use serde_json::{Map, Value, json};
use titan_files::{AtomicFile, Kind, cannot_write, scratch_beside};
use titan_hooks::{ModelShape, Routing};

use crate::header::{VERSION, VERSION_KEY};
use crate::sequence::{Entry, Split, check_family};
use crate::trace::MAX_PICKS;

/// Dirty pages count against a memory limit until they reach the disk.
const SYNC_BYTES: usize = 8 << 20;

/// What a new trace is of, and what goes into it.
#[derive(Clone, Debug)]
pub struct Recording {
    pub model: String,
    /// The rerouter of a lossy run. The trace still holds the picks that the model proposed.
    pub rerouter: Option<String>,
    pub shape: ModelShape,
    pub expert_bytes: u64,
    pub prefill_chunk: usize,
    pub long_step: usize,
    /// How many later layers' router logits to record. It is cut to the layers that the model has.
    pub lookahead_depth: u32,
    pub hidden: bool,
    /// Rounds floats to f16, and leaves the probabilities to be derived from the logits.
    pub half: bool,
}

/// A trace that appears at its path only once it is finished.
pub struct Writer {
    path: PathBuf,
    recording: Recording,
    columns: Vec<Column>,
    sequences: Vec<Entry>,
    /// Where the rows of each of those lie in the columns' files, and how many they are in all.
    spans: Vec<Range<usize>>,
    finished_rows: usize,
    /// The rows that the current sequence has so far.
    current_rows: usize,
    unsynced: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    Tokens,
    Probabilities,
    Logits,
    Lookahead,
    Hidden,
    Picks,
}

/// A tensor that grows by rows.
struct Column {
    signal: Signal,
    name: &'static str,
    dtype: Dtype,
    row_shape: Vec<u32>,
    file: File,
}

impl Writer {
    pub fn create(path: &Path, mut recording: Recording) -> Result<Self> {
        let deepest = recording.shape.layers.saturating_sub(1);
        recording.lookahead_depth = recording.lookahead_depth.min(deepest);
        let columns = columns(path, &recording)?;
        Ok(Self {
            path: path.to_owned(),
            recording,
            columns,
            sequences: Vec::new(),
            spans: Vec::new(),
            finished_rows: 0,
            current_rows: 0,
            unsynced: 0,
        })
    }

    /// Records the current layer of a step of one token. Steps may come in any order.
    pub fn write(&mut self, step: &dyn Routing) -> Result<()> {
        self.write_at(step, step.position() as usize)
    }

    /// As [`Self::write`], for a sequence that starts later than the model's: `row` is within it.
    pub fn write_at(&mut self, step: &dyn Routing, row: usize) -> Result<()> {
        self.current_rows = self.current_rows.max(row + 1);
        self.check_rows(self.finished_rows + self.current_rows)?;
        self.write_row(step, self.finished_rows + row)
    }

    /// Closes the sequence that the steps since the last call belong to.
    pub fn end_sequence(&mut self, family: &str, split: Split, prompt_tokens: usize) -> Result<()> {
        let rows = self.finished_rows..self.finished_rows + std::mem::take(&mut self.current_rows);
        self.add_sequence(rows, family, split, prompt_tokens)
    }

    /// For sequences that grow side by side, in place of the three above. The caller gives each
    /// rows of its own, and rows that are never written take no room.
    pub fn write_row(&mut self, step: &dyn Routing, row: usize) -> Result<()> {
        self.write_columns(step, row).with_context(|| cannot_write(&self.path))
    }

    /// Makes these rows the trace's next sequence.
    pub fn add_sequence(
        &mut self,
        span: Range<usize>,
        family: &str,
        split: Split,
        prompt_tokens: usize,
    ) -> Result<()> {
        let rows = span.len();
        ensure!(rows >= prompt_tokens.max(1), "a sequence ended after only {rows} rows");
        check_family(family)?;
        self.check_rows(self.finished_rows + rows)?;
        let (family, split) = (Some(family.to_owned()), Some(split.to_string()));
        self.sequences.push(Entry { rows, prompt_tokens, family, split });
        self.spans.push(span);
        self.finished_rows += rows;
        Ok(())
    }

    /// Puts the finished sequences in place, once, and returns the size of the file.
    pub fn finish(&mut self) -> Result<u64> {
        let out = AtomicFile::create(&self.path, Kind::Output)?;
        let bytes = self.join(out.as_file()).with_context(|| cannot_write(&self.path))?;
        out.commit()?;
        Ok(bytes)
    }

    fn check_rows(&self, rows: usize) -> Result<()> {
        let ModelShape { layers, top_k, .. } = self.recording.shape;
        ensure!(
            rows * (layers * top_k) as usize <= MAX_PICKS,
            "{}: a trace holds at most {MAX_PICKS} picks; record fewer prompts in each file",
            cannot_write(&self.path)
        );
        Ok(())
    }

    fn write_columns(&mut self, step: &dyn Routing, row: usize) -> Result<()> {
        let layers = self.recording.shape.layers;
        let layer = step.layer().context("no layer has been routed")?;
        for column in &self.columns {
            let (parts, part) = match column.signal {
                Signal::Tokens if layer > 0 => continue,
                Signal::Tokens => (1, 0),
                _ => (layers as usize, layer as usize),
            };
            let bytes = column.encode(step, layer, &self.recording);
            ensure!(bytes.len() * parts == column.row_bytes(), "`{}` is misshapen", column.name);
            column.file.write_all_at(&bytes, ((row * parts + part) * bytes.len()) as u64)?;
            self.unsynced += bytes.len();
        }
        if self.unsynced >= SYNC_BYTES {
            self.unsynced = 0;
            self.columns.iter().try_for_each(|column| column.file.sync_data())?;
        }
        Ok(())
    }

    /// Writes the header and then every column to `out`, and returns the size of it all.
    fn join(&mut self, mut out: &File) -> Result<u64> {
        ensure!(!self.sequences.is_empty(), "no sequence was recorded");
        out.write_all(&self.header()?)?;
        self.sequences.clear();
        for column in std::mem::take(&mut self.columns) {
            for span in &self.spans {
                (&column.file).seek(SeekFrom::Start((span.start * column.row_bytes()) as u64))?;
                let mut left = (span.len() * column.row_bytes()) as u64;
                while left > 0 {
                    let mut piece = (&column.file).take(left.min(SYNC_BYTES as u64));
                    let copied = io::copy(&mut piece, &mut out)?;
                    ensure!(copied > 0, "`{}` lacks some rows", column.name);
                    (left, self.unsynced) = (left - copied, self.unsynced + copied as usize);
                    if self.unsynced >= SYNC_BYTES {
                        self.unsynced = 0;
                        out.sync_data()?;
                    }
                }
            }
        }
        Ok(out.metadata()?.len())
    }

    fn header(&self) -> Result<Vec<u8>> {
        let Recording { model, shape, expert_bytes, prefill_chunk, long_step, .. } =
            &self.recording;
        let mut metadata = json!({
            VERSION_KEY: VERSION,
            "model": model,
            "experts": shape.experts.to_string(),
            "hidden_size": shape.hidden_size.to_string(),
            "vocabulary": shape.vocabulary.to_string(),
            "expert_bytes": expert_bytes.to_string(),
            "prefill_chunk": prefill_chunk.to_string(),
            "long_step": long_step.to_string(),
            "sequences": serde_json::to_string(&self.sequences)?,
        });
        if let Some(rerouter) = &self.recording.rerouter {
            (metadata["lossy"], metadata["rerouter"]) = (json!("true"), json!(rerouter));
        }
        let mut header = Map::from_iter([("__metadata__".to_owned(), metadata)]);
        let mut start = 0;
        for column in &self.columns {
            let shape = [&[self.finished_rows as u32], &column.row_shape[..]].concat();
            let end = start + self.finished_rows * column.row_bytes();
            let info = json!({"dtype": column.dtype, "shape": shape, "data_offsets": [start, end]});
            header.insert(column.name.to_owned(), info);
            start = end;
        }
        let mut json = Value::from(header).to_string().into_bytes();
        json.resize(json.len().next_multiple_of(8), b' ');
        Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
    }
}

/// Widest elements first, which keeps every tensor aligned.
fn columns(path: &Path, recording: &Recording) -> Result<Vec<Column>> {
    let &Recording { shape, lookahead_depth: depth, hidden, half, .. } = recording;
    let ModelShape { layers, experts, top_k, hidden_size, .. } = shape;
    let float = if half { Dtype::F16 } else { Dtype::F32 };
    let index = if experts <= 256 { Dtype::U8 } else { Dtype::U16 };
    let columns = [
        (true, Signal::Tokens, "tokens", Dtype::U32, vec![]),
        (!half, Signal::Probabilities, "probabilities", float, vec![layers, experts]),
        (true, Signal::Logits, "logits", float, vec![layers, experts]),
        (depth > 0, Signal::Lookahead, "lookahead", float, vec![layers, depth, experts]),
        (hidden, Signal::Hidden, "hidden", float, vec![layers, hidden_size]),
        (true, Signal::Picks, "picks", index, vec![layers, top_k]),
    ];
    (columns.into_iter().filter(|&(wanted, ..)| wanted))
        .map(|(_, signal, name, dtype, row_shape)| {
            Ok(Column { signal, name, dtype, row_shape, file: scratch_beside(path)? })
        })
        .collect()
}

impl Column {
    fn row_bytes(&self) -> usize {
        self.row_shape.iter().product::<u32>() as usize * self.dtype.bitsize() / 8
    }

    /// One layer's part of a row.
    fn encode(&self, step: &dyn Routing, layer: u32, recording: &Recording) -> Vec<u8> {
        let mut floats = Vec::new();
        match self.signal {
            Signal::Tokens => return self.encode_integers(step.tokens()),
            Signal::Picks => return self.encode_integers(step.picks(layer)),
            Signal::Probabilities => step.probabilities(layer, &mut floats),
            Signal::Logits => step.lookahead(layer, &mut floats),
            Signal::Hidden => step.hidden(&mut floats),
            Signal::Lookahead => {
                let depth = recording.lookahead_depth;
                (1..=depth).for_each(|ahead| step.lookahead(layer + ahead, &mut floats));
                // Zeros stand for the layers past the last.
                floats.resize((depth * recording.shape.experts) as usize, 0.0);
            }
        }
        let most = f16::MAX.to_f32();
        let narrow = |float: f32| f16::from_f32(float.clamp(-most, most)).to_le_bytes();
        match self.dtype {
            Dtype::F16 => floats.into_iter().flat_map(narrow).collect(),
            _ => floats.into_iter().flat_map(f32::to_le_bytes).collect(),
        }
    }

    fn encode_integers(&self, integers: &[u32]) -> Vec<u8> {
        let width = self.dtype.bitsize() / 8;
        integers.iter().flat_map(|integer| integer.to_le_bytes().into_iter().take(width)).collect()
    }
}

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;
use titan_report::{Format, Options, Report};

pub type Row = BTreeMap<String, String>;

pub fn with(mut record: Value, changes: Value) -> Value {
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    record
}

pub fn run(changes: Value) -> Value {
    let record = json!({
        "version": 1, "kind": "bench", "status": "ok", "backend": "titan", "model": "tiny",
        "env": {"host": "desk", "chip": "Z80"}, "quant": "q4", "threads": 2, "pool": "layer",
        "capacity": 16, "policy": "lru", "predictor": "none", "m": 0, "warmup": false,
        "gen_tokens": 100, "gen_tps": 30.0, "itl_ms_p95": 40.0, "cache_hit_rate": 0.5,
        "stall_s": 1.0, "ttft_ms": 300.0, "bytes_per_token": 40e6,
        "host_time_s": {"sync": 1.0, "prefetch": 0.5, "ensure": 1.5},
    });
    with(record, changes)
}

pub fn simulation(changes: Value) -> Value {
    let record = json!({
        "version": 1, "kind": "simulate", "simulated": true, "model": "tiny", "traces": ["bundled"],
        "split": "heldout", "family": "all", "capacity": 16, "pool": "layer", "policy": "lru",
        "predictor": "none", "m": null, "timing": {"read_ms": 1.0, "loaders": 4}, "tokens": 100,
        "hit_rate": 0.75, "misses_per_token": 48.0, "bytes_per_token": 40e6,
        "stall_ms_per_token": 36.0, "predicted_tps": 20.0, "floor_share": 0.96, "gap_closed": 0.0,
    });
    with(record, changes)
}

/// A file of results in a folder of its own.
pub struct Results {
    folder: TempDir,
    pub path: PathBuf,
    pub options: Options,
}

impl Results {
    pub fn of(records: &[Value]) -> Self {
        Self::with_text(records.iter().map(|record| format!("{record}\n")).collect::<String>())
    }

    pub fn with_text(text: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("results.jsonl");
        fs::write(&path, text).unwrap();
        Self { folder, path, options: Options::default() }
    }

    fn report(&self) -> anyhow::Result<Report> {
        Report::read(std::slice::from_ref(&self.path), &self.options)
    }

    /// With the file's folder left out.
    pub fn tables(&self, format: Format) -> String {
        let folder = format!("{}/", self.folder.path().display());
        self.report().unwrap().tables(format).replace(&folder, "")
    }

    pub fn error(&self) -> String {
        let error = format!("{:#}", self.report().err().unwrap());
        assert!(error.contains("results.jsonl"), "{error}");
        error
    }

    /// Everything that the report writes, by name.
    pub fn files(&self) -> BTreeMap<String, String> {
        let out = self.folder.path().join("out");
        self.report().unwrap().write(&out).unwrap();
        let file = |entry: fs::DirEntry| {
            let text = String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into_owned();
            (entry.file_name().into_string().unwrap(), text)
        };
        fs::read_dir(out).unwrap().map(Result::unwrap).map(file).collect()
    }

    /// The rows of the table at `index`, by way of CSV.
    pub fn rows(&self, index: usize) -> Vec<Row> {
        let tables = self.tables(Format::Csv);
        let mut lines = tables.split("\n\n").nth(index).unwrap().lines().map(fields);
        let keys = lines.next().unwrap();
        lines.map(|line| keys.iter().cloned().zip(line).collect()).collect()
    }
}

fn fields(line: &str) -> Vec<String> {
    let mut is_quoted = false;
    let is_separator = |c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    };
    line.split(is_separator).map(|field| field.trim_matches('"').to_owned()).collect()
}

pub fn column<'a>(rows: &'a [Row], key: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[key].as_str()).collect()
}

//! Files of results: one JSON record on each line.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Deserializer, Value};
use titan_files::MAX_DATA_BYTES;

const VERSION: f64 = 1.0;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Every record in the file. A last line that was cut off is left out, with a warning.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    Ok(read_placed(path)?.into_iter().map(|(_, record)| record).collect())
}

/// Each record with its place in the file, such as "line 3".
pub(crate) fn read_placed(path: &Path) -> Result<Vec<(String, Value)>> {
    let records = || -> Result<_> {
        let text = read_utf8(path)?;
        let records =
            parse_lines(&text, path).or_else(|error| parse_indented(&text).ok_or(error))?;
        for (place, record) in &records {
            check_version(record).with_context(|| place.clone())?;
        }
        Ok(records)
    };
    records().with_context(|| format!("cannot read {}", path.display()))
}

fn read_utf8(path: &Path) -> Result<Vec<u8>> {
    let bytes = titan_files::read_data(File::open(path)?)?;
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    };
    Ok(match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => bytes,
    })
}

fn parse_lines(text: &[u8], path: &Path) -> Result<Vec<(String, Value)>> {
    let lines = (1..).zip(text.split(|&byte| byte == b'\n').map(trim));
    let mut lines = lines.filter(|(_, line)| !line.is_empty()).peekable();
    let mut records = Vec::new();
    while let Some((number, line)) = lines.next() {
        match parse(line) {
            Ok(record @ Value::Object(_)) => records.push((format!("line {number}"), record)),
            Ok(_) => bail!("line {number} is not a JSON object"),
            Err(_) if is_cut_off(line) && lines.peek().is_none() => {
                tracing::warn!("{}: line {number} was cut off, and is left out", path.display());
            }
            Err(error) => {
                // serde_json was given one line, so its own line number is always 1.
                let cause = error.to_string().replace(" at line 1 column ", " at column ");
                bail!("line {number} is not valid JSON: {cause}");
            }
        }
    }
    Ok(records)
}

fn parse(line: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(line).or_else(|_| serde_json::from_slice(&null_non_finite(line)))
}

/// Python's `json` writes `NaN` and `Infinity`, which JSON lacks.
fn null_non_finite(mut rest: &[u8]) -> Vec<u8> {
    let (mut json, mut is_in_string, mut is_escaped) = (Vec::new(), false, false);
    while let [byte, tail @ ..] = rest {
        let words = ["NaN", "Infinity", "-Infinity"];
        match words.iter().find_map(|word| rest.strip_prefix(word.as_bytes())) {
            Some(after) if !is_in_string => {
                json.extend(b"null");
                rest = after;
            }
            _ => {
                is_in_string ^= *byte == b'"' && !is_escaped;
                is_escaped = *byte == b'\\' && !is_escaped;
                json.push(*byte);
                rest = tail;
            }
        }
    }
    json
}

/// Records as `jq` prints them: over several lines, or in an array.
fn parse_indented(text: &[u8]) -> Option<Vec<(String, Value)>> {
    let mut records = Vec::new();
    for value in Deserializer::from_slice(trim(text)).into_iter() {
        match value.ok()? {
            Value::Array(items) => records.extend(items),
            record => records.push(record),
        }
    }
    let placed = |(number, record): (usize, Value)| {
        record.is_object().then(|| (format!("record {number}"), record))
    };
    (1..).zip(records).map(placed).collect()
}

fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix(UTF8_MARK).unwrap_or(line).trim_ascii()
}

fn is_cut_off(line: &[u8]) -> bool {
    line.starts_with(b"{") && parse(line).is_err_and(|error| error.is_eof())
}

pub(crate) fn check_version(record: &Value) -> Result<()> {
    let version = &record["version"];
    ensure!(version.is_null() || version.is_number(), "`version` is not a number");
    ensure!(
        version.as_f64().is_none_or(|version| version <= VERSION),
        "the record has version {version}, and this titan-host reads up to version {VERSION}; \
         use a newer titan-host"
    );
    Ok(())
}

/// Adds whole lines to a file of results, which other processes may be adding to as well.
pub struct Appender {
    file: File,
    path: PathBuf,
}

impl Appender {
    /// Creates the file if need be. A last line that was cut off is removed, with a warning.
    pub fn open(path: &Path) -> Result<Self> {
        titan_files::check_not_input(path)?;
        let file = OpenOptions::new().read(true).append(true).create(true).open(path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let mut appender = Self { file, path: path.to_owned() };
        appender.write(b"")?;
        Ok(appender)
    }

    pub fn append(&mut self, record: &Value) -> Result<()> {
        self.write(format!("{record}\n").as_bytes())
    }

    fn write(&mut self, line: &[u8]) -> Result<()> {
        let mut write = || -> Result<()> {
            // Mending is safe only under the lock, which some cluster file systems lack.
            if !self.file.metadata()?.is_file() || self.file.lock().is_err() {
                return Ok(self.file.write_all(line)?);
            }
            let written = self.mend().and_then(|()| Ok(self.file.write_all(line)?));
            self.file.unlock()?;
            written
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Leaves the file ending in a whole line. Any writer may have been killed since the last look.
    fn mend(&mut self) -> Result<()> {
        let (start, tail) = self.last_line()?;
        let line = trim(&tail);
        if is_cut_off(line) {
            tracing::warn!("{}: the last line was cut off, and is removed", self.path.display());
            return Ok(self.file.set_len(start)?);
        }
        let is_record = || parse(line).is_ok_and(|record| record.is_object());
        ensure!(line.is_empty() || is_record(), "its last line is not a JSON record");
        if !tail.is_empty() && !tail.ends_with(b"\n") {
            self.file.write_all(b"\n")?;
        }
        Ok(())
    }

    /// Where the last line that is not blank starts, and everything from there on.
    fn last_line(&mut self) -> io::Result<(u64, Vec<u8>)> {
        let length = self.file.metadata()?.len();
        let mut reach = 16 << 10;
        loop {
            let start = self.file.seek(SeekFrom::Start(length.saturating_sub(reach)))?;
            let mut tail = Vec::new();
            self.file.read_to_end(&mut tail)?;
            match tail.trim_ascii_end().iter().rposition(|&byte| byte == b'\n') {
                Some(end) => return Ok((start + end as u64 + 1, tail.split_off(end + 1))),
                None if start == 0 || reach >= MAX_DATA_BYTES => return Ok((start, tail)),
                None => reach *= 4,
            }
        }
    }
}

//! Text as people save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::string::FromUtf8Error;

use anyhow::{Context, Result, ensure};
use titan::Tokenizer;
use titan::internal::utf8;

/// A text and its tokens are held in memory whole.
pub const MAX_BYTES: u64 = 16 << 20;

pub fn read(path: &Path) -> Result<String> {
    decode(&read_raw(path)?).with_context(|| failure(path))
}

/// As [`read`], for a file that the command may then replace.
pub fn read_output(path: &Path) -> Result<String> {
    let read = || decode(&read_raw_from(File::open(path)?)?);
    read().with_context(|| failure(path))
}

/// The bytes as they are stored.
pub fn read_raw(path: &Path) -> Result<Vec<u8>> {
    open(path).and_then(read_raw_from).with_context(|| failure(path))
}

pub fn read_raw_from(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the text is over {} MiB", MAX_BYTES >> 20);
    Ok(bytes)
}

/// A trace or a table, which may be far larger. Bytes that are not UTF-8 are left for the parser
/// to find, which can name their line.
pub fn read_data(path: &Path) -> Result<String> {
    let read = || -> Result<String> {
        let mut bytes = titan_files::read_data(open(path)?)?;
        match bytes.as_slice() {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return decode(&bytes),
            [0xef, 0xbb, 0xbf, ..] => drop(bytes.drain(..3)),
            _ => {}
        }
        let mend = |error: FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
        Ok(String::from_utf8(bytes).unwrap_or_else(mend))
    };
    read().with_context(|| failure(path))
}

fn open(path: &Path) -> Result<File> {
    titan_files::protect([path]);
    Ok(File::open(path)?)
}

pub fn failure(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// The text in a file's contents. Only a byte model can take what is not valid UTF-8.
pub fn for_model(tokenizer: &Tokenizer, raw: Vec<u8>) -> Result<Vec<u8>> {
    match tokenizer.takes_any_bytes() {
        true => Ok(lenient(raw)),
        false => decode(&raw).map(String::into_bytes),
    }
}

/// As [`decode`], but what is not text stays as it is. Stray bytes can look like UTF-16's mark, so
/// that takes a zero byte too, which any space or line break has.
pub fn lenient(bytes: Vec<u8>) -> Vec<u8> {
    match &bytes[..] {
        [0xef, 0xbb, 0xbf, rest @ ..] => rest.to_vec(),
        all if all.contains(&0) => decode(all).map_or(bytes, String::into_bytes),
        _ => bytes,
    }
}

/// UTF-8, or UTF-16 if a byte-order mark says so. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<String> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => utf8(rest).map(str::to_owned),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok().filter(|_| odd.is_empty()).context("the text is not valid UTF-16")
}

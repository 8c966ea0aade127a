//! Reads a large text file, such as a trace or results, and refuses a wrong one before it is in memory.

use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};

pub const MAX_DATA_BYTES: u64 = 1 << 30;
/// A file is judged by this much. A shorter one is left to its parser, which can say more.
const SAMPLE_BYTES: u64 = 1 << 20;

/// The bytes of a text of up to 1 GiB, in UTF-8 or in UTF-16 with a byte-order mark.
pub fn read_data(file: File) -> Result<Vec<u8>> {
    let too_large = || format!("it is over {} GiB", MAX_DATA_BYTES >> 30);
    ensure!(file.metadata()?.len() <= MAX_DATA_BYTES, too_large());
    let mut bytes = Vec::new();
    if (&file).take(SAMPLE_BYTES).read_to_end(&mut bytes)? as u64 == SAMPLE_BYTES {
        // A crash can leave zeros later in a text, but one that starts with them is something else.
        let is_utf16 = matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        ensure!(is_utf16 || !bytes[..1024].contains(&0), "it is not a text file");
        // A pipe does not know its length.
        file.take(MAX_DATA_BYTES + 1 - SAMPLE_BYTES).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_DATA_BYTES, too_large());
    }
    Ok(bytes)
}

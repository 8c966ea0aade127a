//! Files of plain keys, one integer on each line.

use std::io::BufRead;
use std::path::Path;

use anyhow::{Result, anyhow};
use titan_files::ReadLimit;

pub fn read_keys(path: &Path) -> Result<Vec<u64>> {
    let (mut keys, mut number) = (Vec::new(), 0_u64);
    for piece in titan_files::open_text(path, ReadLimit::DATA)?.split(b'\n') {
        // A file may end its lines with `\r` alone.
        for line in String::from_utf8_lossy(&piece?).trim_end().split('\r').map(str::trim) {
            number += 1;
            let wrong = |_| {
                let start: String = line.chars().take(40).collect();
                anyhow!("line {number}: {start:?} is not an integer from 0 to {}", u64::MAX)
            };
            if !line.is_empty() {
                keys.push(line.parse().map_err(wrong)?);
            }
        }
    }
    Ok(keys)
}

//! JSON Lines on stdout.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::Serializer;
use serde_json::ser::Formatter;

/// Writes one record as it is serialised, so that a long one is never held whole.
pub fn print_json(record: &impl Serialize) -> Result<()> {
    if let Some(listener) = super::listener::get() {
        listener.record(serde_json::to_string(record)?);
        return Ok(());
    }
    super::write_stdout(|stdout| {
        let mut buffered = BufWriter::new(stdout);
        record.serialize(&mut Serializer::with_formatter(&mut buffered, NoControls))?;
        buffered.write_all(b"\n").and_then(|()| buffered.flush())
    })?;
    super::MID_LINE.store(false, std::sync::atomic::Ordering::Relaxed);
    Ok(())
}

/// serde_json leaves DEL and the C1 controls as they are.
struct NoControls;

impl Formatter for NoControls {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.chars().try_for_each(|c| match c.is_control() {
            true => write!(out, "\\u{:04x}", u32::from(c)),
            false => write!(out, "{c}"),
        })
    }
}

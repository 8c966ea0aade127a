//! Reads of stdin that Ctrl-C can cut short.

use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::interrupt;
use crate::text_file;

/// A turn arrives once the memory is shared out, so its few copies must fit in the margin.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub fn is_terminal() -> bool {
    io::stdin().is_terminal()
}

pub fn read_all() -> Result<Vec<u8>> {
    interruptibly(|| text_file::read_raw_from(io::stdin()), || {})
}

/// The next line without its ending, or none at the end of the input. A terminal shows a prompt.
pub fn read_line() -> Result<Option<String>> {
    let read = || {
        let mut bytes = Vec::new();
        io::stdin().lock().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_LINE_BYTES,
            "a line is over {} MiB",
            MAX_LINE_BYTES >> 20
        );
        let line = text_file::decode(&bytes)?;
        Ok((!bytes.is_empty()).then(|| line.trim_end_matches(['\r', '\n']).to_owned()))
    };
    super::prompt();
    let line = interruptibly(read, super::prompt);
    super::leave_prompt();
    if is_terminal() && !matches!(line, Ok(Some(_))) {
        super::tell("");
    }
    line
}

/// A blocked read cannot be cancelled, so it runs on a thread that may be left behind.
fn interruptibly<T: Send + 'static>(read: fn() -> Result<T>, mut idle: impl FnMut()) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(read()))?;
    loop {
        interrupt::check()?;
        match receiver.recv_timeout(Duration::from_millis(50)) {
            Err(RecvTimeoutError::Timeout) => idle(),
            outcome => return outcome?.context("cannot read stdin"),
        }
    }
}

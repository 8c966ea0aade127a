//! What a guest logs and prints.

use std::mem;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::Level;

use crate::text::{MAX_CHARS, printable};
use crate::trap_message::TrapMessage;
use crate::wire;

const LINES_PER_WINDOW: u32 = 100;
const WINDOW: Duration = Duration::from_secs(5);
/// Room for one character more than is shown, so that a line that was cut can be marked.
const MAX_LINE_BYTES: usize = 4 * (MAX_CHARS + 1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

/// Passes a plugin's log lines on to the user, up to a rate limit. The plugin's instances share
/// one, so a sweep prints no more than a single run does.
pub struct LogSink {
    plugin: String,
    /// When the window began, and the lines since.
    window: Mutex<(Instant, u32)>,
}

impl LogSink {
    pub fn new(plugin: &str) -> Arc<Self> {
        Arc::new(Self { plugin: plugin.to_owned(), window: Mutex::new((Instant::now(), 0)) })
    }

    fn write(&self, level: wire::Level, message: &str) {
        // `tracing` wants each level as a constant.
        macro_rules! write_at {
            ($level:expr) => {
                if tracing::enabled!(target: "plugin", $level) && self.is_within_rate_limit() {
                    let line = printable(message);
                    tracing::event!(target: "plugin", $level, "{}: {line}", self.plugin);
                }
            };
        }
        match level {
            wire::Level::Debug => write_at!(Level::DEBUG),
            wire::Level::Info => write_at!(Level::INFO),
            wire::Level::Warn => write_at!(Level::WARN),
            wire::Level::Error => write_at!(Level::ERROR),
        }
    }

    fn is_within_rate_limit(&self) -> bool {
        let (start, lines) = &mut *self.window.lock().unwrap_or_else(PoisonError::into_inner);
        if start.elapsed() >= WINDOW {
            (*start, *lines) = (Instant::now(), 0);
        }
        *lines += 1;
        if *lines == LINES_PER_WINDOW + 1 {
            tracing::warn!(target: "plugin", "{}: logs too much; dropping lines", self.plugin);
        }
        *lines <= LINES_PER_WINDOW
    }
}

/// One instance's output.
pub struct Log {
    log_sink: Arc<LogSink>,
    /// For each stream, the start of a line that has not ended.
    unfinished: [Vec<u8>; 2],
    pub trap_message: TrapMessage,
}

impl Log {
    pub fn new(log_sink: Arc<LogSink>) -> Self {
        Self { log_sink, unfinished: Default::default(), trap_message: TrapMessage::default() }
    }

    pub fn write(&mut self, level: wire::Level, message: &str) {
        let message = message.trim_end();
        self.log_sink.write(level, message);
        if matches!(level, wire::Level::Error) {
            self.trap_message.logged(message);
        }
    }

    pub fn print(&mut self, stream: Stream, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut self.unfinished[stream as usize];
            line.extend(piece.iter().take(MAX_LINE_BYTES - line.len()));
            if piece.ends_with(b"\n") {
                self.end_line(stream);
            }
        }
    }

    /// Writes out the lines that will never be finished.
    pub fn flush(&mut self) {
        for stream in [Stream::Out, Stream::Err] {
            if !self.unfinished[stream as usize].is_empty() {
                self.end_line(stream);
            }
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let bytes = mem::take(&mut self.unfinished[stream as usize]);
        let line = String::from_utf8_lossy(&bytes);
        self.log_sink.write(wire::Level::Info, line.trim_end());
        if stream == Stream::Err {
            self.trap_message.printed(line.trim_end());
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}

//! The standard streams: results go to stdout, and everything else to stderr.

pub mod editor;
pub mod input;
pub mod interrupt;
mod json;
pub mod listener;
pub mod log;
mod progress;
mod type_ahead;

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use clap::ColorChoice;
use tracing::Level;
use tracing::level_filters::LevelFilter;

pub use json::print_json;
pub use progress::{Progress, count_bar, latest_bar};

/// Whether stdout or an aside, which may share a screen, has left a line unfinished.
static MID_LINE: AtomicBool = AtomicBool::new(false);
/// Whether a chat's prompt is the last thing on the screen.
static AT_PROMPT: AtomicBool = AtomicBool::new(false);

/// Nobody reads stdout any more, as in `titan-host ... | head`.
#[derive(Debug)]
struct ClosedPipe;

impl std::fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stdout is closed")
    }
}

/// Writes to stdout at once. A pipe or file gets the text as it is.
pub fn print(text: &str) -> Result<()> {
    if io::stdout().is_terminal() { print_styled(&escape(text)) } else { print_styled(text) }
}

/// As [`print`], for text whose only control sequences are our own.
pub fn print_styled(text: &str) -> Result<()> {
    if listener::get().is_some() {
        return Ok(());
    }
    write_stdout(|stdout| stdout.write_all(text.as_bytes()))?;
    if !text.is_empty() {
        MID_LINE.store(!text.ends_with('\n'), Relaxed);
    }
    Ok(())
}

fn write_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(error).context(ClosedPipe),
        result => result.context("cannot write to stdout"),
    }
}

pub fn wants_colour(choice: ColorChoice) -> bool {
    match choice {
        ColorChoice::Auto => io::stdout().is_terminal() && !refuses_colour(),
        choice => choice == ColorChoice::Always,
    }
}

fn refuses_colour() -> bool {
    std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Tells the user something on stderr, unless `--quiet`.
pub fn note(line: &str) {
    if !is_quiet() {
        tell(line);
    }
}

/// Writes part of a text to stderr, unless `--quiet`. On a terminal it is dimmed.
pub fn aside(text: &str) {
    if is_quiet() || text.is_empty() {
        return;
    }
    let dims = io::stderr().is_terminal() && !refuses_colour();
    let (dim, plain) = if dims { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
    let _ = write!(io::stderr(), "{dim}{}{plain}", escape(text));
    MID_LINE.store(!text.ends_with('\n'), Relaxed);
}

pub fn report(error: &anyhow::Error) {
    tell(&format!("error: {}{error:#}", rank_prefix()));
}

/// Writes a line to stderr, even with `--quiet`. If that fails, there is nowhere to report it.
pub fn tell(line: &str) {
    match listener::get() {
        Some(listener) => listener.message(Level::INFO, escape(line)),
        None => _ = writeln!(io::stderr(), "{}{}", line_break(), escape(line)),
    }
}

/// What a message needs in front of it to start a line of its own.
fn line_break() -> &'static str {
    if MID_LINE.swap(false, Relaxed) | AT_PROMPT.swap(false, Relaxed) { "\n" } else { "" }
}

/// Shows the prompt on a terminal, again if a message has come since.
fn prompt() {
    if io::stdin().is_terminal() && !AT_PROMPT.swap(true, Relaxed) {
        let _ = io::stderr().write_all(b"> ");
    }
}

fn leave_prompt() {
    AT_PROMPT.store(false, Relaxed);
}

fn is_quiet() -> bool {
    LevelFilter::current() == LevelFilter::OFF || is_follower()
}

/// Whether this process is an MPI rank other than the first, which shows only warnings and errors.
pub fn is_follower() -> bool {
    titan_ranks::launched().rank > 0
}

/// What a follower puts before a warning or an error.
fn rank_prefix() -> String {
    if is_follower() { format!("rank {}: ", titan_ranks::launched().rank) } else { String::new() }
}

/// Spells out the control characters that could drive a terminal.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Reports how the command ended, and gives its exit status.
pub fn exit_code(outcome: Result<()>) -> u8 {
    match outcome {
        _ if interrupt::is_pending() => interrupt::EXIT_CODE,
        Ok(()) => 0,
        Err(error) if error.is::<ClosedPipe>() => 0,
        Err(error) => {
            report(&error);
            1
        }
    }
}

#[test]
fn text_cannot_drive_the_terminal() {
    assert_eq!(escape("é\u{1b}[2J\r\u{9b}\u{7}\ta\\\n"), "é\\u{1b}[2J\\r\\u{9b}\\u{7}\ta\\\n");
}

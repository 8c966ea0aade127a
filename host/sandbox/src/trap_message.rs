//! Finds a failure's message and place in what a guest wrote during the call that trapped.

use std::collections::VecDeque;

use crate::text::printable;

/// A traceback's end and what a runtime adds after it fit in this many lines.
const KEPT_LINES: usize = 64;
/// How many of the last lines are shown when no runtime's error format is recognised.
const PLAIN_LINES: usize = 3;

#[derive(Default)]
pub struct TrapMessage {
    /// The last `error` in the log.
    logged: Option<String>,
    /// The end of stderr.
    printed: VecDeque<String>,
}

impl TrapMessage {
    pub fn logged(&mut self, message: &str) {
        self.logged = Some(printable(message));
    }

    pub fn printed(&mut self, line: &str) {
        if self.printed.len() == KEPT_LINES {
            self.printed.pop_front();
        }
        self.printed.extend((!line.is_empty()).then(|| line.to_owned()));
    }

    pub fn clear(&mut self) {
        self.logged = None;
        self.printed.clear();
    }

    /// The message as one line that is safe to print; none if the guest wrote nothing.
    pub fn summary(&self) -> Option<String> {
        let lines: Vec<_> = self.printed.iter().map(String::as_str).collect();
        // Rust comes last, since the other runtimes end their reports with a panic of their own.
        let report = [python_exception, quickjs_error, spidermonkey_error, rust_panic]
            .iter()
            .find_map(|form| form(&lines));
        let plain = || joined(&lines[lines.len().saturating_sub(PLAIN_LINES)..]);
        let printed = Some(report.unwrap_or_else(plain)).filter(|text| !text.is_empty());
        self.logged.clone().or(printed.as_deref().map(printable))
    }
}

/// ```text
///   File "/0/app.py", line 9, in rank
///     raise ValueError("no")
/// ValueError: no
/// ```
fn python_exception(lines: &[&str]) -> Option<String> {
    let frame = lines.iter().rposition(|line| line.starts_with("  File \""))?;
    let (path, place) = lines[frame].split_once('"')?.1.split_once('"')?;
    let file = path.rsplit('/').next()?;
    let message = lines[frame..].iter().find(|line| !line.starts_with(' '))?;
    Some(format!("{message} ({file}{place})"))
}

/// ```text
/// Failed to call 'on-routing': Error: no
///     at rank (/app.js:4:49)
/// ```
fn quickjs_error(lines: &[&str]) -> Option<String> {
    let start = lines.iter().rposition(|line| line.starts_with("Failed to call '"))?;
    let (_, message) = lines[start].split_once("': ")?;
    let mut frames = lines[start..].iter().filter_map(|line| line.strip_prefix("    at "));
    let place = frames.find(|frame| !frame.ends_with("(native)"));
    Some(place.map_or(message.to_owned(), |place| format!("{message}, at {place}")))
}

/// ```text
/// no
/// Stack:
///   rank@app.js:4:26
/// ```
fn spidermonkey_error(lines: &[&str]) -> Option<String> {
    let &[message, _, frame] = lines.windows(3).rfind(|three| three[1] == "Stack:")? else {
        return None;
    };
    Some(format!("{message}, at {}", frame.trim()))
}

/// ```text
/// thread '<unnamed>' (1) panicked at src/lib.rs:7:5:
/// no
/// note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
/// ```
fn rust_panic(lines: &[&str]) -> Option<String> {
    let is_start = |line: &&str| line.starts_with("thread '") && line.contains(" panicked at ");
    let start = lines.iter().position(is_start)?;
    let (_, place) = lines[start].split_once(" panicked at ")?;
    let rest = &lines[start + 1..];
    let end = rest.iter().position(|line| line.starts_with("note: ") || is_start(line));
    Some(format!("panicked at {place} {}", joined(&rest[..end.unwrap_or(rest.len())])))
}

fn joined(lines: &[&str]) -> String {
    lines.iter().map(|line| line.trim()).collect::<Vec<_>>().join("; ")
}

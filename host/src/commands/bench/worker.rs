//! The process that measures one cell, so that its peak memory and its crashes are its own.
//!
//! It reads a job as one line of JSON, and answers with a line for each run, or for an error.

use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::level_filters::LevelFilter;

use super::benchmark::Kind;
use crate::child::{Purpose, die_first_for_memory, exit_when_stdin_closes, program};
use crate::jsonl::Record;
use crate::terminal::{self, interrupt};

const INTERRUPT_POLL: Duration = Duration::from_millis(100);

/// A record, or the error that ended the job.
#[derive(Serialize, Deserialize)]
enum Answer {
    Record(Record),
    Failed(String),
    Exhausted(String),
}

/// The error of a job that ran out of memory.
#[derive(Debug)]
pub struct Exhausted(pub String);

impl fmt::Display for Exhausted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Exhausted {}

/// Hears each run's record.
pub type Sink<'a> = dyn FnMut(Record) -> Result<()> + 'a;

/// The sweep's end of a worker. Dropping it ends the process.
pub struct Worker {
    process: Child,
    lines: Receiver<String>,
}

impl Worker {
    pub fn start(kind: Kind, job: &Value) -> Result<Self> {
        let mut process = program(Purpose::Worker)?
            .args(["bench", "--worker", kind.name()])
            .args(verbosity())
            // Ctrl-C then reaches only the sweep, which cannot mistake it for a crash.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a process for the cell")?;
        let stdout = BufReader::new(process.stdout.take().context("the worker has no stdout")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        let stdin = process.stdin.as_mut().context("the worker has no stdin")?;
        // A worker that has died already shows as that in `next_record`.
        let _ = stdin.write_all(format!("{job}\n").as_bytes());
        Ok(Self { process, lines })
    }

    /// Waits for the next run. It fails if the worker does, and on Ctrl-C.
    pub fn next_record(&mut self) -> Result<Value> {
        loop {
            interrupt::check()?;
            match self.lines.recv_timeout(INTERRUPT_POLL) {
                // A line that is cut short means that the worker died, and the pipe closes next.
                Ok(line) => match serde_json::from_str(&line) {
                    Ok(Answer::Record(record)) => return Ok(record.into()),
                    Ok(Answer::Failed(error)) => bail!(error),
                    Ok(Answer::Exhausted(error)) => bail!(Exhausted(error)),
                    Err(error) => tracing::debug!("the worker's answer: {error}"),
                },
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let status = self.process.wait()?;
        match status.signal() {
            Some(libc::SIGKILL) => {
                bail!(Exhausted("its process was killed, as when memory runs out".to_owned()))
            }
            _ => bail!("its process ended early ({status})"),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Both fail only if the process has gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The worker's end.
pub fn serve<J: DeserializeOwned>(measure: fn(&J, &mut Sink) -> Result<()>) -> Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let job = serde_json::from_str(&line).context("stdin holds no job")?;
    // Going on after the sweep has died would disturb the next one.
    exit_when_stdin_closes();
    die_first_for_memory();
    measure(&job, &mut |record| terminal::print_json(&Answer::Record(record))).or_else(|error| {
        let answer = if error.is::<Exhausted>() { Answer::Exhausted } else { Answer::Failed };
        terminal::print_json(&answer(format!("{error:#}")))
    })
}

fn verbosity() -> Option<&'static str> {
    match terminal::log::level() {
        LevelFilter::OFF => Some("--quiet"),
        LevelFilter::INFO => Some("-v"),
        LevelFilter::DEBUG => Some("-vv"),
        LevelFilter::TRACE => Some("-vvv"),
        _ => None,
    }
}

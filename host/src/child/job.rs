//! Work whose cost a user's file decides, done by a child process.
//!
//! The child gives all of its memory back, and whatever it runs out of, it is the one that ends,
//! and not a server or a chat that has its model loaded.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::limits::Limits;
use super::{compiler, template};
use crate::terminal::interrupt;

const JOBS: [&Job; 2] = [&compiler::JOB, &template::JOB];
/// The exit code of a child whose output is an error's message.
const FAILED: u8 = 3;
const POLL: Duration = Duration::from_millis(20);

pub struct Job {
    /// The child's first argument, which is no command of the command line.
    pub command: &'static str,
    /// What errors call the work.
    pub title: &'static str,
    /// For an input of this many bytes.
    pub limits: fn(u64) -> Limits,
    /// What the child makes of an argument and an input.
    pub work: fn(&OsStr, &[u8]) -> Result<String>,
}

/// Does a job, if this process was started for one.
pub fn serve_if_asked(arguments: &[OsString]) -> Option<u8> {
    let [_, command, argument] = arguments else { return None };
    let job = JOBS.into_iter().find(|job| command == job.command)?;
    let (code, output) = match job.serve(argument) {
        Ok(output) => (0, output),
        Err(error) => (FAILED, format!("{error:#}")),
    };
    let mut stdout = io::stdout();
    let sent = stdout.write_all(output.as_bytes()).and_then(|()| stdout.flush());
    Some(sent.map_or(1, |()| code))
}

impl Job {
    /// What [`Self::work`] gives in a child.
    pub fn run(&self, argument: &OsStr, input: &[u8]) -> Result<String> {
        let mut child = super::program(super::Purpose::Job)?
            .args([self.command.as_ref(), argument])
            // Ctrl-C in a chat is meant for the answer.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot start a process for {}", self.title))?;
        // Held until the end, since the child exits when it closes.
        let mut stdin = child.stdin.take().context("no pipe to the child")?;
        // A child that has died already shows as that below.
        let length = (input.len() as u64).to_le_bytes();
        let _ = stdin.write_all(&length).and_then(|()| stdin.write_all(input));
        let (status, output) = wait(child)?;
        match status.code() {
            Some(0) => Ok(output),
            Some(code) if code == i32::from(FAILED) => bail!(output),
            _ => Err(self.explain(status, (self.limits)(input.len() as u64))),
        }
    }

    fn explain(&self, status: ExitStatus, limits: Limits) -> anyhow::Error {
        let title = self.title;
        match (status.signal(), limits.memory_bytes) {
            (Some(libc::SIGXCPU), _) => {
                anyhow!("{title} takes over {} s of processor time", limits.cpu_seconds)
            }
            (Some(libc::SIGABRT | libc::SIGSEGV), Some(bytes)) => {
                anyhow!("{title} takes over {} MiB of memory, or nests too deeply", bytes >> 20)
            }
            (Some(libc::SIGKILL), _) => anyhow!("{title} was killed, as when memory runs out"),
            _ => anyhow!("{title} ended early ({status})"),
        }
    }

    fn serve(&self, argument: &OsStr) -> Result<String> {
        super::die_first_for_memory();
        let mut length = [0; 8];
        io::stdin().read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        (self.limits)(length).impose()?;
        let mut input = Vec::new();
        io::stdin().take(length).read_to_end(&mut input)?;
        super::exit_when_stdin_closes();
        (self.work)(argument, &input)
    }
}

/// Ctrl-C ends the wait, unless it is in the background.
fn wait(mut child: Child) -> Result<(ExitStatus, String)> {
    let in_foreground = interrupt::is_foreground();
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let output = child.stdout.take().map_or(Ok(String::new()), io::read_to_string);
        sender.send(child.wait().and_then(|status| Ok((status, output?))))
    })?;
    loop {
        match receiver.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) if in_foreground => interrupt::check()?,
            Err(RecvTimeoutError::Timeout) => {}
            ending => return Ok(ending??),
        }
    }
}

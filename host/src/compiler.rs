//! Compiles large plugins in a process of their own.
//!
//! An interpreter takes hundreds of MiB to compile. A child gives all of that back, and if memory
//! runs out it is the one that is killed, not a run that has its model loaded.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use titan::internal::plugins;
use titan_sandbox::Limits;

use crate::child;
use crate::terminal::{self, interrupt};

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "compile-plugin";
const POLL: Duration = Duration::from_millis(20);

/// Has a child put `component` in the compiled cache.
pub fn compile(component: &[u8]) -> Result<()> {
    let mut child = child::this_program()?
        .args([COMMAND, "--quiet", &component.len().to_string()])
        // Ctrl-C in a chat is meant for the answer.
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start a process to compile it")?;
    // A child that has died already shows as that below.
    let _ = child.stdin.as_mut().map(|stdin| stdin.write_all(component));
    let status = wait(&mut child)?;
    let refusal = child.stdout.take().map(io::read_to_string).transpose()?.unwrap_or_default();
    match status.signal() {
        _ if !refusal.is_empty() => bail!(refusal),
        _ if status.success() => Ok(()),
        Some(libc::SIGKILL) => bail!(
            "its compiler was killed, as when memory runs out; \
             `titan-host plugin check` compiles it beforehand"
        ),
        _ => bail!("its compiler ended early ({status})"),
    }
}

fn wait(child: &mut Child) -> Result<ExitStatus> {
    let in_foreground = thread::current().name() == Some("main");
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if in_foreground {
            interrupt::check()?;
        }
        thread::sleep(POLL);
    }
}

/// The child's end: reads a component from stdin, and says on stdout if it does not compile.
pub fn serve(bytes: u64) -> Result<()> {
    child::die_first_for_memory();
    let mut component = Vec::new();
    io::stdin().take(bytes).read_to_end(&mut component)?;
    child::exit_when_stdin_closes();
    let outcome = plugins::sandbox(Limits::default(), None, None)?.precompile(&component);
    outcome.or_else(|error| terminal::print(&format!("{error:#}")))
}

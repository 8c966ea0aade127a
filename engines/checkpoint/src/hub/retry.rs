//! Trying again after a failure of the network or the server.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Error, Result};

use crate::Progress;

const RETRIES: u32 = 5;
/// Pauses double this many times, and then stay as they are.
const DOUBLINGS: u32 = 3;
/// The hub counts requests over five minutes. A server that asks for much more is not waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const CANCEL_POLL: Duration = Duration::from_millis(50);

/// A failure that trying again may cure.
#[derive(Debug)]
pub struct Transient {
    pub cause: String,
    /// How long the server asked to be left alone.
    pub wait: Option<Duration>,
}

impl Transient {
    pub fn new(cause: String) -> Self {
        Self { cause, wait: None }
    }
}

impl fmt::Display for Transient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Transient {}

/// The pauses between the attempts at one request.
pub struct Backoff {
    first_pause: Duration,
    failures: u32,
}

impl Backoff {
    pub fn new(first_pause: Duration) -> Self {
        Self { first_pause, failures: 0 }
    }

    /// Waits until it is time to try again, or returns the error if that would be of no use.
    pub fn wait(&mut self, error: Error, progress: &mut dyn Progress) -> Result<()> {
        let usual = self.first_pause * (1 << self.failures.min(DOUBLINGS));
        let pause = error.downcast_ref::<Transient>().map(|it| it.wait.unwrap_or(usual));
        let Some(pause) = pause.filter(|&pause| self.failures < RETRIES && pause <= LONGEST_WAIT)
        else {
            return Err(error);
        };
        self.failures += 1;
        tracing::warn!("{error:#}; trying again in {} s", pause.as_secs());
        let end = Instant::now() + pause;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            progress.advance(0)?;
            thread::sleep(left.min(CANCEL_POLL));
        }
        progress.advance(0)
    }
}

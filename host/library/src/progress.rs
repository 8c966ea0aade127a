//! How long tasks report to their caller, and how the caller cancels them.

use crate::error::{Error, ErrorKind};

/// The target of `tracing` events that the command line shows even without `--verbose`.
pub const NOTICE: &str = "titan::notice";

/// Hears of downloads, quantising and scoring, and may cancel them. `()` ignores them.
///
/// Its methods are called on the thread that passed it in, for one task at a time. They must not
/// call the engine, which is waiting for them.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// use titan::{ErrorKind, Loader, Options, Progress};
///
/// struct Deadline(Instant);
///
/// impl Progress for Deadline {
///     fn is_cancelled(&mut self) -> bool {
///         Instant::now() >= self.0
///     }
/// }
///
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/granite-tiny");
/// # let (cache, mut options) = (tempfile::tempdir()?, Options::default());
/// # options.cache = Some(cache.path().into());
/// let deadline = &mut Deadline(Instant::now() + Duration::ZERO);
/// let outcome = Loader::open(model, &options, deadline).and_then(|it| it.load(deadline));
/// assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Progress {
    /// A task begins.
    fn start(&mut self, _task: &Task) {}

    /// This much more of the task is done, in its unit.
    fn advance(&mut self, _amount: u64) {}

    /// The task has ended. This follows every `start`, even if the task failed.
    fn finish(&mut self) {}

    /// Asked between pieces of work. True ends the call with [`ErrorKind::Cancelled`].
    fn is_cancelled(&mut self) -> bool {
        false
    }
}

impl Progress for () {}

/// A piece of work that takes a while.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task {
    /// What it is, in words for people.
    pub label: String,
    /// How much there is to do. It is 0 for a wait of unknown length.
    pub total: u64,
    /// What `total` counts.
    pub unit: Unit,
}

/// What a [`Task`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Bytes that are downloaded, read or written.
    FileBytes,
    /// Tokens that go through the model.
    Tokens,
    /// Bytes of text that go through a byte model.
    TextBytes,
}

/// Lets a caller cancel a task that it is not told of.
pub struct CancelOnly<'a>(pub &'a mut dyn Progress);

impl Progress for CancelOnly<'_> {
    fn is_cancelled(&mut self) -> bool {
        self.0.is_cancelled()
    }
}

/// A caller's [`Progress`] in the form that the crates below take.
pub struct Reporter<'a>(pub &'a mut dyn Progress);

impl Reporter<'_> {
    /// Fails if the caller has cancelled.
    pub fn check(&mut self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.0.is_cancelled(), Error::new(ErrorKind::Cancelled, "cancelled"));
        Ok(())
    }
}

impl titan_checkpoint::Progress for Reporter<'_> {
    fn start(&mut self, label: &str, total_bytes: u64) {
        self.0.start(&Task { label: label.to_owned(), total: total_bytes, unit: Unit::FileBytes });
    }

    fn advance(&mut self, bytes: u64) -> anyhow::Result<()> {
        self.0.advance(bytes);
        self.check()
    }

    fn finish(&mut self) {
        self.0.finish();
    }
}

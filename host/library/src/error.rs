//! The library's one error type.

use std::fmt;

use titan_hooks::{Fault, Refusal};
use titan_runtime::{ContextFull, OutOfMemory};
use titan_text::FarTooLong;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed. Match on its [`kind`](Self::kind), and show its message to people.
///
/// A message names an option as the command line spells it: `--memory` is
/// [`Options::memory`](crate::Options::memory).
///
/// ```
/// use titan::{Engine, ErrorKind, Options};
///
/// # let cache = tempfile::tempdir()?;
/// let mut options = Options::default();
/// # options.cache = Some(cache.path().into());
/// options.plugins.push("missing.wasm".into());
/// let error = Engine::load(titan::DEFAULT_MODEL, &options).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Plugin);
/// assert!(error.to_string().contains("missing.wasm"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    minimum_memory: Option<u64>,
}

/// What a program can tell apart about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option is out of range, or does not apply to this model or this build.
    InvalidOptions,
    /// A prompt or a text to score is empty, or is not something that the model can take.
    InvalidInput,
    /// The tools or the choice among them are invalid or over a limit, or the model calls no tools.
    InvalidTools,
    /// [`GenerationOptions::schema`](crate::GenerationOptions::schema) cannot be enforced.
    InvalidSchema,
    /// The model could not be found, downloaded, quantised or read.
    Model,
    /// A plugin could not be loaded, or does not suit the model.
    Plugin,
    /// A running plugin failed, and [`Options::strict`](crate::Options::strict) is set.
    PluginFault,
    /// The input is longer than the context. The session can take a shorter one.
    ContextFull,
    /// The model or the input does not fit in the memory. See [`Error::minimum_memory`].
    OutOfMemory,
    /// The caller's [`Progress`](crate::Progress) cancelled the task.
    Cancelled,
    /// Anything else, such as a disk that failed.
    Other,
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For [`ErrorKind::OutOfMemory`], a value of [`Options::memory`](crate::Options::memory) that
    /// would have been enough, if that is known.
    pub fn minimum_memory(&self) -> Option<u64> {
        self.minimum_memory
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), minimum_memory: None }
    }

    pub(crate) fn needs_memory(minimum: u64) -> Self {
        let message = format!("--memory must be at least {} MiB", minimum >> 20);
        Self { kind: ErrorKind::OutOfMemory, message, minimum_memory: Some(minimum) }
    }

    /// Takes the kind from a cause that has one, and otherwise uses `fallback`.
    pub(crate) fn classify(error: &anyhow::Error, fallback: ErrorKind) -> Self {
        let (kind, minimum_memory) = if let Some(inner) = error.downcast_ref::<Self>() {
            (inner.kind, inner.minimum_memory)
        } else if error.is::<ContextFull>() || error.is::<FarTooLong>() {
            (ErrorKind::ContextFull, None)
        } else if let Some(shortage) = error.downcast_ref::<OutOfMemory>() {
            (ErrorKind::OutOfMemory, Some(shortage.needed))
        } else if error.is::<Fault>() {
            (ErrorKind::PluginFault, None)
        } else if error.is::<Refusal>() || error.is::<titan_sandbox::InPlugin>() {
            (ErrorKind::Plugin, None)
        } else {
            (fallback, None)
        };
        Self { kind, message: format!("{error:#}"), minimum_memory }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns the errors of the crates below into the library's own.
pub(crate) trait OrKind<T> {
    /// Gives the error this kind, unless one of its causes has a more exact one.
    fn or_kind(self, kind: ErrorKind) -> Result<T>;
}

impl<T> OrKind<T> for anyhow::Result<T> {
    fn or_kind(self, kind: ErrorKind) -> Result<T> {
        self.map_err(|error| Error::classify(&error, kind))
    }
}

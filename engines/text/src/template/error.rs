//! Errors on their way into a template's engine, and out of it.

use std::path::Path;

use anyhow::anyhow;
use minijinja::{Error, ErrorKind};

/// An error for a filter or a function to return.
pub fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// An error for the user, which names the file that holds the template.
pub fn failure(path: &Path, error: &Error) -> anyhow::Error {
    anyhow!("{}: {error}", path.display())
}

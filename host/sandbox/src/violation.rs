//! The errors with which the host stops a guest in the middle of a call.

use std::fmt;

/// A broken rule that the host noticed during a call, already worded as a cause.
#[derive(Debug)]
pub struct Violation(pub String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Violation {}

/// The guest asked to end its process.
#[derive(Debug)]
pub struct Exit;

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("exited")
    }
}

impl std::error::Error for Exit {}

pub fn violation(cause: String) -> wasmtime::Error {
    wasmtime::Error::new(Violation(cause))
}

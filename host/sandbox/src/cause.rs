//! Turns wasmtime's errors into one short cause.

use std::fmt;

use wasmtime::Trap;

use crate::limits::Budget;
use crate::text::{byte_size, printable};

/// A broken rule that the host noticed during a call, already worded as a cause.
#[derive(Debug)]
struct Breach(String);

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Breach {}

/// The guest asked to end its process.
#[derive(Debug)]
pub struct Exit;

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("exited")
    }
}

impl std::error::Error for Exit {}

pub fn breach(cause: String) -> wasmtime::Error {
    wasmtime::Error::new(Breach(cause))
}

/// `trap_message` is the guest's own account of what went wrong in the call.
pub fn explain(error: &wasmtime::Error, budget: Budget, trap_message: Option<String>) -> String {
    if let Some(Breach(cause)) = error.downcast_ref() {
        return printable(cause);
    }
    if error.is::<Exit>() {
        return trap_message.map_or(Exit.to_string(), |words| format!("{Exit}: {words}"));
    }
    let detail = printable(&error.root_cause().to_string());
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => format!("ran out of fuel ({} per call)", budget.fuel),
        Some(Trap::StackOverflow) => "overflowed its stack".to_owned(),
        Some(_) => {
            let trap = detail.trim_start_matches("wasm trap: ");
            format!("trapped: {}", trap_message.as_deref().unwrap_or(trap))
        }
        // wasmtime keeps this error's type private.
        None if detail.starts_with("too much data") => {
            format!("gave the host more than {} at once", byte_size(budget.answer_bytes))
        }
        None => format!("was stopped: {detail}"),
    }
}

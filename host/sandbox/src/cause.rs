//! Turns wasmtime's errors into one short cause.

use wasmtime::Trap;

use crate::limits::CallBudget;
use crate::text::{byte_size, printable};
use crate::violation::{Exit, Violation};

/// `trap_message` is the guest's own account of what went wrong in the call.
pub fn explain(
    error: &wasmtime::Error,
    budget: CallBudget,
    trap_message: Option<String>,
) -> String {
    if let Some(Violation(cause)) = error.downcast_ref() {
        return printable(cause);
    }
    if error.is::<Exit>() {
        return trap_message.map_or(Exit.to_string(), |message| format!("{Exit}: {message}"));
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

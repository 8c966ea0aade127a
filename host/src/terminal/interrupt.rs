//! Ctrl-C. The first asks the work in hand to stop; a second, before it has, ends the process.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};

/// What a shell reports for a process ended by SIGINT.
pub const EXIT_CODE: u8 = 130;

static PENDING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_FOREGROUND: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as the one that runs the command, whose waits Ctrl-C ends.
pub fn claim_foreground() {
    IS_FOREGROUND.set(true);
}

pub fn is_foreground() -> bool {
    IS_FOREGROUND.get()
}

/// Does what Ctrl-C does.
pub fn raise() {
    PENDING.store(true, Relaxed);
}

pub fn listen() -> Result<()> {
    let handler = || {
        if PENDING.swap(true, Relaxed) {
            super::type_ahead::release();
            std::process::exit(EXIT_CODE.into());
        }
    };
    ctrlc::set_handler(handler).context("cannot handle Ctrl-C")
}

/// Has SIGTERM too ask the work to stop, for a command that winds down by itself.
#[allow(unsafe_code)]
pub fn listen_for_termination() {
    extern "C" fn handler(_: libc::c_int) {
        PENDING.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which is safe at any point of any thread.
    unsafe { libc::signal(libc::SIGTERM, handler as *const () as libc::sighandler_t) };
}

pub fn is_pending() -> bool {
    PENDING.load(Relaxed)
}

/// Fails after Ctrl-C, to unwind work that has no partial result.
pub fn check() -> Result<()> {
    ensure!(!is_pending(), "interrupted");
    Ok(())
}

/// Marks Ctrl-C as dealt with, so that the process goes on.
pub fn dismiss() {
    PENDING.store(false, Relaxed);
}

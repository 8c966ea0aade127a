//! The commands inside another program, which has its own streams and its own Ctrl-C.
//!
//! Only one command, or one call that loads or scores, may run at a time.

mod model;

use std::ffi::OsString;

use anyhow::Result;
use titan::ErrorKind;

pub use self::model::{Input, Model};
pub use crate::child::{Purpose, set_program};
pub use crate::terminal::interrupt::raise as interrupt;
pub use crate::terminal::latest_bar;
pub use crate::terminal::listener::Listener;
use crate::terminal::{interrupt as ctrl_c, listener, log};
use crate::{child, cli, commands};

/// Sends all that commands would print to `listener`, from now on.
pub fn start(listener: &'static dyn Listener) {
    listener::set(listener);
    log::start(0, false);
    titan_text::render_templates_with(child::template::render);
}

/// Forgets any earlier [`interrupt`]. It comes before each command.
pub fn reset() {
    ctrl_c::dismiss();
}

/// Runs a command line, whose first word is the program.
pub fn run(arguments: Vec<OsString>) -> Result<()> {
    ctrl_c::claim_foreground();
    let command = || commands::dispatch(cli::parse::<commands::Cli>(arguments)?.command);
    titan_files::protect_during(command)
}

/// An error's kind, and its message on one line.
pub fn explain(error: &anyhow::Error) -> (ErrorKind, String) {
    match error.downcast_ref::<clap::Error>() {
        Some(usage) => (ErrorKind::InvalidOptions, cli::one_line(usage)),
        None => (titan::internal::classify(error).kind(), format!("{error:#}")),
    }
}

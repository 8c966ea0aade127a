//! Takes the place of the standard streams, when the commands run inside another program.

use std::sync::OnceLock;

use tracing::Level;

pub trait Listener: Send + Sync {
    /// A line that `--json` would print. Text for people is dropped.
    fn record(&self, json: String);

    /// A line that would go to stderr.
    fn message(&self, level: Level, text: String);
}

static LISTENER: OnceLock<&dyn Listener> = OnceLock::new();

/// The first stays for the life of the process.
pub fn set(listener: &'static dyn Listener) {
    LISTENER.get_or_init(|| listener);
}

pub(super) fn get() -> Option<&'static dyn Listener> {
    LISTENER.get().copied()
}

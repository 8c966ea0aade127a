//! Work on a thread of its own, so that Python's main thread stays free for Ctrl-C and progress.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use pyo3::prelude::*;
use titan_host::embed::{self, Listener};
use tracing::Level;

/// As much as a process's main thread has, which is what the commands are written for.
const STACK_BYTES: usize = 8 << 20;
/// Messages wait only until Python next looks, unless nothing is running.
const MAX_MESSAGES: usize = 1000;

/// `record` or `delta` and its JSON, or at the end `done`, or an error's kind and its message.
pub type Event = (String, String);

#[pyclass(frozen, module = "titan_host._native")]
pub struct Job {
    events: Mutex<Receiver<Event>>,
    cancel: Box<dyn Fn() + Send + Sync>,
}

impl Job {
    pub fn spawn(
        cancel: impl Fn() + Send + Sync + 'static,
        work: impl FnOnce(&Sender<Event>) -> Result<()> + Send + 'static,
    ) -> PyResult<Self> {
        let (sender, events) = mpsc::channel();
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let end = match work(&sender).map_err(|error| embed::explain(&error)) {
                Ok(()) => ("done".into(), String::new()),
                Err((kind, message)) => (format!("{kind:?}"), message),
            };
            let _ = sender.send(end);
        })?;
        Ok(Self { events: Mutex::new(events), cancel: Box::new(cancel) })
    }

    /// For work that stops on the commands' own interrupt.
    pub fn command(
        work: impl FnOnce(&Sender<Event>) -> Result<()> + Send + 'static,
    ) -> PyResult<Self> {
        embed::reset();
        Self::spawn(embed::interrupt, work)
    }
}

#[pymethods]
impl Job {
    fn wait(&self, py: Python<'_>, seconds: f64) -> Option<Event> {
        py.detach(|| match lock(&self.events).recv_timeout(Duration::from_secs_f64(seconds)) {
            Ok(event) => Some(event),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                Some(("Other".into(), "the work panicked".into()))
            }
        })
    }

    fn cancel(&self) {
        (self.cancel)();
    }
}

/// Where the running command's records go.
static RECORDS: Mutex<Option<Sender<Event>>> = Mutex::new(None);
/// Each with whether it is a warning.
static MESSAGES: Mutex<Vec<(bool, String)>> = Mutex::new(Vec::new());

pub struct Mailbox;

impl Listener for Mailbox {
    fn record(&self, json: String) {
        if let Some(sender) = &*lock(&RECORDS) {
            let _ = sender.send(("record".into(), json));
        }
    }

    fn message(&self, level: Level, text: String) {
        let mut messages = lock(&MESSAGES);
        if messages.len() < MAX_MESSAGES {
            messages.push((level <= Level::WARN, text));
        }
    }
}

#[pyfunction]
pub fn run(arguments: Vec<OsString>) -> PyResult<Job> {
    struct Closed;

    /// Even after a panic, so that the job's channel closes.
    impl Drop for Closed {
        fn drop(&mut self) {
            *lock(&RECORDS) = None;
        }
    }

    Job::command(move |sender| {
        let _closed = Closed;
        *lock(&RECORDS) = Some(sender.clone());
        embed::run(["titan-host".into()].into_iter().chain(arguments).collect())
    })
}

#[pyfunction]
pub fn messages() -> Vec<(bool, String)> {
    std::mem::take(&mut lock(&MESSAGES))
}

#[pyfunction]
pub fn progress() -> Option<(String, u64, u64)> {
    embed::latest_bar()
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

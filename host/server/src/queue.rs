//! Requests on their way from connections to the engine, and answers on their way back.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, watch};

use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::request::ParsedRequest;

/// An answer so far. The engine only appends to it, and so never waits for a client.
#[derive(Default)]
pub struct Progress {
    pub text: String,
    pub finish: Option<Result<Finish>>,
}

#[derive(Clone, Copy)]
pub struct Finish {
    /// OpenAI's `finish_reason`.
    pub reason: &'static str,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub answer_tokens: usize,
}

pub struct Job {
    pub parsed: ParsedRequest,
    pub arrived: Instant,
    /// Closed once the client has left.
    pub progress: watch::Sender<Progress>,
    _memory: OwnedSemaphorePermit,
}

impl Job {
    pub fn end(&self, finish: Result<Finish>) {
        self.progress.send_modify(|progress| progress.finish = Some(finish));
    }
}

/// A client's handle on its request. Dropping it cancels the request, waiting or running.
pub struct RequestHandle {
    pub progress: watch::Receiver<Progress>,
    /// Declared after `progress`, so that the channel is already closed when this is dropped.
    _remove: RemoveOnDrop,
}

struct RemoveOnDrop(Arc<Queue>);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        self.0.remove_abandoned();
    }
}

pub struct Queue {
    capacity: usize,
    state: Mutex<State>,
    changed: Condvar,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    closed: bool,
}

impl Queue {
    pub fn new(capacity: usize, metrics: Arc<Metrics>) -> Self {
        Self { capacity, state: Mutex::default(), changed: Condvar::new(), metrics }
    }

    /// `permit` accounts for the request's memory until the engine is done with it.
    pub fn submit(
        self: &Arc<Self>,
        parsed: ParsedRequest,
        permit: OwnedSemaphorePermit,
    ) -> Result<RequestHandle> {
        let mut state = self.lock();
        if state.closed {
            return Err(Error::shutting_down());
        }
        if state.waiting.len() >= self.capacity {
            return Err(Error::busy());
        }
        let (sender, progress) = watch::channel(Progress::default());
        let arrived = Instant::now();
        state.waiting.push_back(Job { parsed, arrived, progress: sender, _memory: permit });
        self.changed.notify_one();
        Ok(RequestHandle { progress, _remove: RemoveOnDrop(self.clone()) })
    }

    /// The oldest job, if there is one within `timeout`.
    pub fn next(&self, timeout: Duration) -> Option<Job> {
        let is_idle = |state: &mut State| state.waiting.is_empty() && !state.closed;
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, is_idle);
        waited.unwrap_or_else(PoisonError::into_inner).0.waiting.pop_front()
    }

    pub fn waiting(&self) -> usize {
        self.lock().waiting.len()
    }

    /// Turns away the jobs that wait, and all later ones.
    pub fn close(&self) {
        let mut state = self.lock();
        state.closed = true;
        state.waiting.drain(..).for_each(|job| job.end(Err(Error::shutting_down())));
        self.changed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.lock().closed
    }

    fn remove_abandoned(&self) {
        let waiting = &mut self.lock().waiting;
        let before = waiting.len();
        waiting.retain(|job| !job.progress.is_closed());
        (waiting.len()..before).for_each(|_| self.metrics.finished("cancelled"));
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! The engine's thread.
//!
//! The model is loaded on this thread and stays there, as an MLX back end must. Every other thread
//! sends it closures to run, which also puts the steps of all sessions in one order.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::model::Model;
use crate::progress::{Progress, Reporter, Task};

/// As much as a program's main thread has on Linux. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 8 << 20;
/// How often an idle engine that watches its plugins looks for a new build.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
pub const STOPPED: &str = "the engine's thread has stopped";

type Job = Box<dyn FnOnce(&mut Model) + Send>;

/// Runs closures on a model in the order that they arrive. Dropping it unloads the model, and waits
/// for that.
pub struct Worker {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Starts the thread, and waits until `load` has run on it.
    pub fn spawn(
        progress: &mut dyn Progress,
        load: impl FnOnce(&mut Reporter) -> Result<Model> + Send + 'static,
    ) -> Result<Self> {
        let ((jobs, queue), (sender, events)) = (mpsc::channel(), mpsc::channel());
        let run = move || {
            let mut relay = Relay(sender);
            match load(&mut Reporter(&mut relay)) {
                Ok(model) => {
                    relay.send(Event::Done(Ok(())));
                    work(model, &queue);
                }
                Err(error) => relay.send(Event::Done(Err(error))),
            }
        };
        let builder = thread::Builder::new().name("titan-engine".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(run).context("cannot start a thread")?;
        let worker = Self { jobs: Some(jobs), thread: Some(thread) };
        wait(events, progress).map(|()| worker)
    }

    /// Queues `job`, and does not wait for it.
    pub fn send(&self, job: impl FnOnce(&mut Model) + Send + 'static) {
        // A thread that has panicked drops the job, which whoever waits for it notices.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(Box::new(job)));
    }

    /// Runs `job`, and waits for its result.
    pub fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Model) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = mpsc::sync_channel(1);
        self.send(move |model| drop(reply.send(job(model))));
        result.recv().ok().context(STOPPED)?
    }

    /// As [`Self::call`], and passes what the job reports to `progress` on the calling thread.
    pub fn call_with_progress<T: Send + 'static>(
        &self,
        progress: &mut dyn Progress,
        job: impl FnOnce(&mut Model, &mut Reporter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, events) = mpsc::channel();
        self.send(move |model| {
            let mut relay = Relay(sender);
            let result = job(model, &mut Reporter(&mut relay));
            relay.send(Event::Done(result));
        });
        wait(events, progress)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.jobs = None;
        // A panic has already reached the callers as an error.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn work(mut model: Model, queue: &Receiver<Job>) {
    loop {
        let job = match model.is_watching() {
            true => queue.recv_timeout(WATCH_INTERVAL),
            false => queue.recv().map_err(RecvTimeoutError::from),
        };
        match job {
            Ok(job) => job(&mut model),
            Err(RecvTimeoutError::Timeout) => model.refresh_plugins(),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Passes a job's events to `progress`, and returns its result.
fn wait<T>(events: Receiver<Event<Result<T>>>, progress: &mut dyn Progress) -> Result<T> {
    loop {
        match events.recv().ok().context(STOPPED)? {
            Event::Start(task) => progress.start(&task),
            Event::Advance(amount) => progress.advance(amount),
            Event::Finish => progress.finish(),
            Event::IsCancelled(reply) => drop(reply.send(progress.is_cancelled())),
            Event::Done(result) => return result,
        }
    }
}

enum Event<T> {
    Start(Task),
    Advance(u64),
    Finish,
    IsCancelled(Sender<bool>),
    Done(T),
}

/// Stands in on the engine's thread for the caller's [`Progress`].
struct Relay<T>(Sender<Event<T>>);

impl<T> Relay<T> {
    fn send(&self, event: Event<T>) {
        // The caller is gone only if it panicked, which `is_cancelled` takes as a yes.
        let _ = self.0.send(event);
    }
}

impl<T> Progress for Relay<T> {
    fn start(&mut self, task: &Task) {
        self.send(Event::Start(task.clone()));
    }

    fn advance(&mut self, amount: u64) {
        self.send(Event::Advance(amount));
    }

    fn finish(&mut self) {
        self.send(Event::Finish);
    }

    fn is_cancelled(&mut self) -> bool {
        let (reply, answer) = mpsc::channel();
        self.send(Event::IsCancelled(reply));
        answer.recv().unwrap_or(true)
    }
}

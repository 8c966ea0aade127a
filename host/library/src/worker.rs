//! The engine's thread.
//!
//! An MLX back end must stay on the thread that made it, and MPI may be called only from the thread
//! that started it. So the model lives here, and every other thread sends closures to run on it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use titan_ranks::World;

use crate::model::Model;
use crate::progress::{Progress, Reporter, Task};

/// As much as a program's main thread has on Linux. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 8 << 20;
/// How often an idle engine that watches its plugins looks for a new build.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const STOPPED: &str = "the engine's thread has stopped";

/// What cannot leave the engine's thread. The model is dropped first, since that may use MPI.
#[derive(Default)]
pub struct Local {
    pub model: Option<Model>,
    pub world: Option<World>,
}

impl Local {
    pub fn model(&mut self) -> Result<&mut Model> {
        self.model.as_mut().context("no model is loaded")
    }
}

type Job = Box<dyn FnOnce(&mut Local) + Send>;

/// Runs closures in the order that they arrive. Dropping it waits for the thread to end.
pub struct Worker {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn spawn() -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let builder = thread::Builder::new().name("titan-engine".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || work(&queue)).context("cannot start a thread")?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    /// Queues `job`, and does not wait for it.
    pub fn send(&self, job: impl FnOnce(&mut Local) + Send + 'static) {
        // A thread that has panicked drops the job, which whoever waits for it notices.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(Box::new(job)));
    }

    /// Runs `job`, and waits for its result.
    pub fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Local) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = mpsc::sync_channel(1);
        self.send(move |local| drop(reply.send(job(local))));
        result.recv().ok().context(STOPPED)?
    }

    /// As [`Self::call`], and passes what the job reports to `progress` on the calling thread.
    pub fn call_with_progress<T: Send + 'static>(
        &self,
        progress: &mut dyn Progress,
        job: impl FnOnce(&mut Local, &mut Reporter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, events) = mpsc::channel();
        self.send(move |local| {
            let mut relay = Relay(sender);
            let result = job(local, &mut Reporter(&mut relay));
            relay.send(Event::Done(result));
        });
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
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.jobs = None;
        // A panic has already reached the callers as an error.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn work(queue: &Receiver<Job>) {
    let mut local = Local::default();
    loop {
        let job = match local.model.as_ref().is_some_and(|model| model.is_watching()) {
            true => queue.recv_timeout(WATCH_INTERVAL),
            false => queue.recv().map_err(RecvTimeoutError::from),
        };
        match job {
            Ok(job) => job(&mut local),
            Err(RecvTimeoutError::Timeout) => {
                local.model.iter_mut().for_each(Model::refresh_plugins)
            }
            Err(RecvTimeoutError::Disconnected) => return,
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

//! A step on the engine's thread, which its caller can follow and break off if it is a long one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};

use titan_runtime::{Interrupted, StepProgress};

use crate::error::{Error, ErrorKind, OrKind, Result};
use crate::model::Model;
use crate::worker::{STOPPED, Worker};

pub struct RunningStep<T> {
    reports: Receiver<Report<Result<T>>>,
    is_interrupted: Arc<AtomicBool>,
}

pub enum Report<T> {
    Progress(StepProgress),
    Done(T),
}

impl<T: Send + 'static> RunningStep<T> {
    pub fn start(
        worker: &Worker,
        step: impl FnOnce(&mut Model) -> anyhow::Result<T> + Send + 'static,
    ) -> Self {
        let ((sender, reports), is_interrupted) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let (progress, flag) = (sender.clone(), Arc::clone(&is_interrupted));
        let watcher = move |it| match flag.load(Ordering::Relaxed) {
            true => Err(Interrupted),
            false => progress.send(Report::Progress(it)).or(Err(Interrupted)),
        };
        worker.send(move |model| {
            model.runtime.watch(Some(Box::new(watcher)));
            let outcome = step(model).or_kind(ErrorKind::Other);
            model.runtime.watch(None);
            drop(sender.send(Report::Done(outcome)));
        });
        Self { reports, is_interrupted }
    }

    /// Has a long step end before its next layer.
    pub fn interrupt(&self) {
        self.is_interrupted.store(true, Ordering::Relaxed);
    }

    /// Waits for the next report. None follows an error or [`Report::Done`].
    pub fn wait(&self) -> Result<Report<T>> {
        match self.reports.recv().map_err(|_| Error::new(ErrorKind::Other, STOPPED))? {
            Report::Progress(progress) => Ok(Report::Progress(progress)),
            Report::Done(outcome) => outcome.map(Report::Done),
        }
    }
}

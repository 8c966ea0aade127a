//! What an engine and its sessions share.

use std::sync::Arc;

use crate::error::{ErrorKind, OrKind, Result};
use crate::model::Model;
use crate::tokenizer::Tokenizer;
use crate::worker::Worker;

/// A model on its thread, and the facts about it that never change. Dropping it unloads the model.
pub struct Handle {
    pub worker: Arc<Worker>,
    pub tokenizer: Tokenizer,
    pub name: String,
    pub context: usize,
    pub vocabulary: usize,
    pub reads_bytes: bool,
}

impl Handle {
    /// Runs `job` on the engine's thread, and waits for its result.
    pub fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Model) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.worker.call(|local| job(local.model()?)).or_kind(ErrorKind::Other)
    }

    /// Queues `job` for the engine's thread, and does not wait for it.
    pub fn send(&self, job: impl FnOnce(&mut Model) + Send + 'static) {
        self.worker.send(|local| local.model.as_mut().map_or((), job));
    }
}

impl Drop for Handle {
    /// Under MPI the thread outlives the model, so the model is dropped explicitly.
    fn drop(&mut self) {
        self.worker.send(|local| local.model = None);
    }
}

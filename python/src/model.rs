//! A model that stays loaded between calls.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use serde_json::json;
use titan_host::embed::{self, Input};

use crate::job::{Job, lock};

#[derive(FromPyObject)]
enum Prompt {
    Text(PyBackedBytes),
    Tokens(Vec<u32>),
    Chat(Vec<(String, String)>),
}

impl From<Prompt> for Input {
    fn from(prompt: Prompt) -> Self {
        match prompt {
            Prompt::Text(text) => Self::Text(text.to_vec()),
            Prompt::Tokens(ids) => Self::Tokens(ids),
            Prompt::Chat(messages) => Self::Chat(messages),
        }
    }
}

#[pyclass(frozen, module = "titan_host._native")]
#[derive(Default)]
pub struct Model(Arc<Mutex<Option<Arc<embed::Model>>>>);

#[pymethods]
impl Model {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn open(&self, flags: Vec<OsString>) -> PyResult<Job> {
        let place = self.0.clone();
        Job::command(move |_| {
            let model = embed::Model::open(flags)?;
            *lock(&place) = Some(model.into());
            Ok(())
        })
    }

    fn generate(&self, prompt: Prompt, flags: Vec<OsString>) -> PyResult<Job> {
        let (model, input) = (self.loaded()?, prompt.into());
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let asked = is_cancelled.clone();
        let cancel = move || asked.store(true, Relaxed);
        Job::spawn(cancel, move |sender| {
            let record = model.generate(input, flags, &mut |delta| {
                let fields = json!([delta.text, delta.reasoning, delta.token]);
                let is_empty = fields == json!(["", "", null]);
                let is_heard =
                    is_empty || sender.send(("delta".into(), fields.to_string())).is_ok();
                match is_heard && !is_cancelled.load(Relaxed) {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            })?;
            Ok(sender.send(("record".into(), record.to_string()))?)
        })
    }

    fn score(&self, text: Prompt, stepwise: bool) -> PyResult<Job> {
        let (model, input) = (self.loaded()?, text.into());
        Job::command(move |sender| {
            Ok(sender.send(("record".into(), model.score(input, stepwise)?.to_string()))?)
        })
    }

    /// The engine's thread is waited for, and a Python plugin there may need the GIL.
    fn close(&self, py: Python<'_>) {
        let model = lock(&self.0).take();
        py.detach(|| drop(model));
    }
}

impl Model {
    fn loaded(&self) -> PyResult<Arc<embed::Model>> {
        lock(&self.0).clone().ok_or_else(|| PyValueError::new_err("the model is closed"))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
    }
}

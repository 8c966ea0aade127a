use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use titan_hooks::{ModelShape, Role};

use crate::loaded::{Loaded, initial_memory};
use crate::{Instance, Interfaces, Manifest, Parameters, Signal};

/// A compiled plugin with its parameters. Clones share it.
#[derive(Clone)]
pub struct Plugin(Arc<Loaded>);

impl Plugin {
    pub(crate) fn new(loaded: Loaded) -> Self {
        Self(Arc::new(loaded))
    }

    /// The bundled name, or the file's stem.
    pub fn label(&self) -> &str {
        &self.0.label
    }

    /// The label and the parameters that the user set, in order of name: `lookahead:depth=2`.
    pub fn full_label(&self) -> &str {
        &self.0.full_label
    }

    pub fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    pub fn roles(&self) -> &[Role] {
        &self.0.roles
    }

    pub fn interfaces(&self) -> &Interfaces {
        &self.0.interfaces
    }

    /// The manifest's needs; an error if this host does not know one of them.
    pub fn needs(&self) -> Result<Vec<Signal>> {
        let needs = self.0.manifest.needs.iter().map(|need| Signal::needed_as(need));
        needs.collect::<Result<_>>().with_context(|| self.0.error_context())
    }

    /// The model that its fitted state is for.
    pub fn fitted_model(&self) -> Option<ModelShape> {
        Some(self.0.fitted.as_ref()?.header.model.as_ref()?.0)
    }

    /// The SHA-256 of the whole file, in hexadecimal.
    pub fn sha256(&self) -> &str {
        &self.0.sha256
    }

    /// Each parameter's value. It is the user's, else the preset's, else the fitted file's, else
    /// the default.
    pub fn parameters(&self) -> &Parameters {
        &self.0.parameters
    }

    /// The initial size of its largest linear memory, in bytes.
    pub fn initial_memory(&self) -> usize {
        initial_memory(self.0.linked.component())
    }

    /// The most bytes that the host holds while loading it: the file and its compiled code.
    pub fn loading_memory(&self) -> usize {
        let code = self.0.linked.component().image_range();
        self.0.file_bytes + (code.end.addr() - code.start.addr())
    }

    /// Starts a fresh instance for a run that offers `signals`, unless it needs others.
    pub fn instantiate(&self, signals: &[Signal]) -> Result<Instance> {
        Instance::start(&self.0, signals).with_context(|| self.0.error_context())
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.0.source).field(&self.0.parameters).finish()
    }
}

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use titan_hooks::{ModelShape, Role};

use crate::about::About;
use crate::instance::ComponentInstance;
use crate::loaded::{Loaded, initial_memory};
use crate::{Instance, Interfaces, Manifest, Parameters, Signal, native};

/// A plugin that is ready to start, with its parameters. Clones share it.
#[derive(Clone)]
pub struct Plugin {
    about: Arc<About>,
    code: Code,
}

#[derive(Clone)]
enum Code {
    Component(Arc<Loaded>),
    Native(Arc<native::Start>),
}

impl Plugin {
    pub(crate) fn new(loaded: Loaded) -> Self {
        Self { about: loaded.about.clone(), code: Code::Component(Arc::new(loaded)) }
    }

    pub(crate) fn native(about: About, start: Arc<native::Start>) -> Self {
        Self { about: Arc::new(about), code: Code::Native(start) }
    }

    fn component(&self) -> Option<&Loaded> {
        match &self.code {
            Code::Component(loaded) => Some(loaded),
            Code::Native(_) => None,
        }
    }

    /// False for a [`native`] plugin, which has neither limits nor fuel.
    pub fn is_sandboxed(&self) -> bool {
        self.component().is_some()
    }

    /// The bundled name, or the file's stem.
    pub fn label(&self) -> &str {
        &self.about.label
    }

    /// The label and the parameters that the user set, in order of name: `lookahead:depth=2`.
    pub fn full_label(&self) -> &str {
        &self.about.full_label
    }

    pub fn manifest(&self) -> &Manifest {
        &self.about.manifest
    }

    pub fn roles(&self) -> &[Role] {
        &self.about.roles
    }

    pub fn interfaces(&self) -> &Interfaces {
        &self.about.interfaces
    }

    /// The manifest's needs; an error if this host does not know one of them.
    pub fn needs(&self) -> Result<Vec<Signal>> {
        let needs = self.about.manifest.needs.iter().map(|need| Signal::needed_as(need));
        needs.collect::<Result<_>>().with_context(|| self.about.error_context())
    }

    /// The model that its fitted state is for.
    pub fn fitted_model(&self) -> Option<ModelShape> {
        Some(self.component()?.fitted.as_ref()?.header.model.as_ref()?.0)
    }

    /// The SHA-256 of the whole file, in hexadecimal.
    pub fn sha256(&self) -> &str {
        &self.about.sha256
    }

    /// Each parameter's value. It is the user's, else the preset's, else the fitted file's, else
    /// the default.
    pub fn parameters(&self) -> &Parameters {
        &self.about.parameters
    }

    /// The initial size of its largest linear memory, in bytes.
    pub fn initial_memory(&self) -> usize {
        self.component().map_or(0, |loaded| initial_memory(loaded.linked.component()))
    }

    /// The most bytes that the host holds while loading it: the file and its compiled code.
    pub fn loading_memory(&self) -> usize {
        let Some(loaded) = self.component() else { return 0 };
        let code = loaded.linked.component().image_range();
        loaded.file_bytes + (code.end.addr() - code.start.addr())
    }

    /// Starts a fresh instance for a run that offers `signals`, unless it needs others.
    pub fn instantiate(&self, signals: &[Signal]) -> Result<Instance> {
        let start = || -> Result<Instance> {
            Signal::check_needs(&self.about.manifest.needs, signals)?;
            match &self.code {
                Code::Component(loaded) => Ok(Arc::new(ComponentInstance::start(loaded, signals)?)),
                Code::Native(start) => start(&self.about.parameters, signals),
            }
        };
        start().with_context(|| self.about.error_context())
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.about.source).field(&self.about.parameters).finish()
    }
}

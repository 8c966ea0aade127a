//! A Python object as a native plugin. `_objects.py` has the other half, which takes and gives
//! plain tuples.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use titan_hooks::{Chunker, Policy, Predictor, Refusal, Rerouter, Role, Signal};
use titan_sandbox::native::{self, Native, Views};
use titan_sandbox::{Dataset, Instance, Manifest, Parameter, Parameters, Running, Usage, Value};

use crate::job::lock;

const ROLES: [Role; 4] = [Role::Policy, Role::Predictor, Role::Rerouter, Role::Chunker];

/// Its name, its doc and its default.
type PlainParameter = (String, String, ParameterValue);

/// As `_objects.Description` has it.
#[derive(FromPyObject)]
pub struct Description {
    label: String,
    manifest: (String, String, String, Vec<PlainParameter>, Vec<String>),
    roles: Vec<String>,
    extras: Vec<String>,
    sha256: String,
    start: Py<PyAny>,
}

#[derive(FromPyObject)]
enum ParameterValue {
    Boolean(bool),
    Integer(i64),
    Number(f64),
    Text(String),
}

#[pyfunction]
pub fn offer(plugins: Vec<Description>) {
    native::offer(plugins.into_iter().map(Native::from).collect());
}

impl From<Description> for Native {
    fn from(Description { label, manifest, roles, extras, sha256, start }: Description) -> Self {
        let (name, version, doc, parameters, needs) = manifest;
        let parameter = |(name, doc, default)| {
            let default = match default {
                ParameterValue::Boolean(value) => Value::Boolean(value),
                ParameterValue::Integer(value) => Value::Integer(value),
                ParameterValue::Number(value) => Value::Number(value),
                ParameterValue::Text(value) => Value::Text(value),
            };
            Parameter { name, doc, default }
        };
        let parameters = parameters.into_iter().map(parameter).collect();
        let roles: Vec<_> =
            ROLES.into_iter().filter(|it| roles.contains(&it.to_string())).collect();
        let traits =
            Arc::new(Traits { label: label.clone(), roles: roles.clone(), extras: extras.clone() });
        let start = move |parameters: &Parameters, signals: &[Signal]| -> Result<Instance> {
            let signals: Vec<_> = signals.iter().map(|signal| signal.name()).collect();
            let arguments = (serde_json::to_string(parameters)?, signals);
            let instance = Python::attach(|py| start.call1(py, arguments).map_err(raised))?;
            let (traits, state) = (traits.clone(), Mutex::default());
            let reroutes_prompts = titan_sandbox::reroutes_prompts(parameters);
            Ok(Arc::new(Object(Arc::new(Shared { instance, traits, reroutes_prompts, state }))))
        };
        let manifest = Manifest { name, version, doc, parameters, needs };
        Self { label, manifest, roles, extras, sha256, start: Arc::new(start) }
    }
}

struct Traits {
    label: String,
    roles: Vec<Role>,
    extras: Vec<String>,
}

/// One running copy of the user's object. Clones share it, and each role is one of those.
#[derive(Clone)]
pub struct Object(Arc<Shared>);

struct Shared {
    instance: Py<PyAny>,
    traits: Arc<Traits>,
    reroutes_prompts: bool,
    /// What it has cost, and the fault after which it is not called again.
    state: Mutex<(Usage, Option<String>)>,
}

impl Object {
    pub fn label(&self) -> &str {
        &self.0.traits.label
    }

    pub fn has(&self, extra: &str) -> bool {
        self.0.traits.extras.iter().any(|it| it == extra)
    }

    pub fn may_reroute_prompts(&self) -> bool {
        self.0.reroutes_prompts
    }

    /// Calls a method of the adapter, with `views` lent to what the plugin pulls.
    pub fn call<Arguments, Answer>(
        &self,
        method: &str,
        views: Views<'_>,
        arguments: Arguments,
    ) -> Result<Answer>
    where
        Arguments: for<'py> IntoPyObject<'py>,
        Answer: for<'py> FromPyObjectOwned<'py>,
    {
        if let Some(cause) = &lock(&self.0.state).1 {
            bail!("stopped earlier: {cause}");
        }
        let started = Instant::now();
        let answer = Python::attach(|py| {
            keep_thread_state(py);
            let call = || self.0.instance.bind(py).call_method1("call", (method, arguments));
            let answer = native::lend(&views, call).map_err(raised)?;
            answer
                .extract()
                .map_err(|error| anyhow!("gave an invalid answer: {}", Into::<PyErr>::into(error)))
        });
        let (usage, fault) = &mut *lock(&self.0.state);
        (usage.calls, usage.time) = (usage.calls + 1, usage.time + started.elapsed());
        answer.inspect_err(|error| *fault = Some(error.to_string()))
    }

    /// For a method that answers with its reason if it refuses.
    pub fn ask<Arguments>(&self, method: &str, refused: &str, arguments: Arguments) -> Result<()>
    where
        Arguments: for<'py> IntoPyObject<'py>,
    {
        let reason: Option<String> = self.call(method, Views::NONE, arguments)?;
        reason.map_or(Ok(()), |reason| Err(Refusal(format!("{refused}: {reason}")).into()))
    }

    fn take(&self, role: Role) -> Result<Box<Self>> {
        let Traits { label, roles, .. } = &*self.0.traits;
        ensure!(roles.contains(&role), "plugin `{label}` is a {}, not a {role}", roles[0]);
        Ok(Box::new(self.clone()))
    }
}

impl Running for Object {
    fn policy(&self) -> Result<Box<dyn Policy>> {
        Ok(self.take(Role::Policy)?)
    }

    fn predictor(&self) -> Result<Box<dyn Predictor>> {
        Ok(self.take(Role::Predictor)?)
    }

    fn rerouter(&self) -> Result<Box<dyn Rerouter>> {
        Ok(self.take(Role::Rerouter)?)
    }

    fn chunker(&self) -> Result<Box<dyn Chunker>> {
        Ok(self.take(Role::Chunker)?)
    }

    fn usage(&self) -> Usage {
        lock(&self.0.state).0
    }

    fn fit(&self, dataset: &dyn Dataset) -> Result<String> {
        ensure!(
            self.has("training"),
            "plugin `{}` cannot be fitted: it has no `fit`",
            self.label()
        );
        self.call("fit", Views { dataset: Some(dataset), ..Views::NONE }, ())
    }

    fn save(&self) -> Result<Vec<u8>> {
        self.call("save", Views::NONE, ()).map(|saved: PyBackedBytes| saved.to_vec())
    }

    fn load(&self, saved: &[u8]) -> Result<()> {
        self.ask("load", "refused the saved state", (saved,))
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.label()).finish()
    }
}

/// Python would otherwise make and free this thread's state, and map its stack, for every call.
#[allow(unsafe_code)]
fn keep_thread_state(_attached: Python<'_>) {
    thread_local!(static IS_KEPT: Cell<bool> = const { Cell::new(false) });
    if !IS_KEPT.replace(true) {
        // SAFETY: the thread is attached, so this only counts one more user of its state. Without
        // the matching release, the state lasts until the interpreter ends.
        unsafe { pyo3::ffi::PyGILState_Ensure() };
    }
}

fn raised(error: PyErr) -> anyhow::Error {
    anyhow!("raised {error}")
}

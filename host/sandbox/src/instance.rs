use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use anyhow::{Context, Result, anyhow, ensure};
use titan_hooks::{Chunker, ModelShape, Policy, Predictor, Refusal, Rerouter, Role};
use wasmtime::Store;

use crate::exports::{Acceptance, Exports};
use crate::fitted::{self, Header, Model};
use crate::guest::Guest;
use crate::host::Host;
use crate::loaded::Loaded;
use crate::text::printable;
use crate::views::Views;
use crate::{Dataset, Running, Signal, Usage, roles};

/// A running component. Clones share it.
#[derive(Clone)]
pub(crate) struct ComponentInstance {
    pub(crate) plugin: Arc<Loaded>,
    pub(crate) exports: Exports,
    running: Arc<Mutex<State>>,
}

struct State {
    guest: Guest,
    /// Roles that were handed out and have not had their `init`.
    awaiting_init: Vec<Role>,
    initialised: bool,
    /// Whether an `init` has run since fitted state was last loaded.
    load_is_due: bool,
}

impl ComponentInstance {
    pub(crate) fn start(plugin: &Arc<Loaded>, signals: &[Signal]) -> Result<Self> {
        let (mut guest, exports, _) =
            Guest::start(&plugin.linked, &plugin.log_sink, &plugin.limits)?;
        guest.host().parameters = plugin.about.parameters.clone();
        guest.host().signals = signals.to_vec();
        let running =
            State { guest, awaiting_init: Vec::new(), initialised: false, load_is_due: false };
        Ok(Self { plugin: plugin.clone(), exports, running: Arc::new(Mutex::new(running)) })
    }

    /// Calls a role's `init`, then loads fitted state unless another role's is still to come.
    pub(crate) fn init(
        &self,
        role: Role,
        model: Option<ModelShape>,
        init: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<(Acceptance,)>,
    ) -> Result<()> {
        let mut running = self.lock();
        let model = model.or(running.guest.host().model);
        running.guest.host().model = model;
        let has_state = self.plugin.fitted.as_ref().map_or(Ok(false), |state| state.suits(model));
        let has_state = has_state.map_err(|error| running.refuse(error.to_string()))?;
        let (acceptance,) = running.guest.call(self.plugin.limits.setup(), &Views::NONE, init)?;
        acceptance.map_err(|reason| running.refusal("refused to start", &reason))?;
        running.awaiting_init.retain(|awaited| *awaited != role);
        (running.initialised, running.load_is_due) = (true, has_state);
        if running.awaiting_init.is_empty() {
            self.load_if_due(&mut running)?;
        }
        Ok(())
    }

    /// Calls one of a role's own functions, which is given `items` things to work through.
    pub(crate) fn call<R>(
        &self,
        items: usize,
        views: &Views<'_>,
        enter: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<R>,
    ) -> Result<R> {
        let budget = self.plugin.limits.call(items, views.routing.tokens().len());
        self.ready()?.guest.call(budget, views, enter)
    }

    pub(crate) fn take_role<Funcs>(&self, role: Role, funcs: Option<Funcs>) -> Result<Funcs> {
        let funcs = funcs.ok_or_else(|| {
            let roles: Vec<_> = self.plugin.about.roles.iter().map(Role::to_string).collect();
            anyhow!(
                "{} is a {}, not a {role}",
                self.plugin.about.error_context(),
                roles.join(" and a ")
            )
        })?;
        self.lock().awaiting_init.push(role);
        Ok(funcs)
    }

    /// Holds callers to the contract's order: `init`, `load`, then everything else.
    fn ready(&self) -> Result<MutexGuard<'_, State>> {
        let mut running = self.lock();
        ensure!(running.initialised, "was called without a successful `init`");
        self.load_if_due(&mut running)?;
        Ok(running)
    }

    fn load_if_due(&self, running: &mut State) -> Result<()> {
        if mem::take(&mut running.load_is_due)
            && let Some(fitted) = &self.plugin.fitted
        {
            let saved = &self.plugin.bytes[fitted.state.clone()];
            self.load_state(running, saved, "refused its fitted state")?;
        }
        Ok(())
    }

    fn load_state(&self, running: &mut State, saved: &[u8], refused: &str) -> Result<()> {
        let state = self.exports.state.context("cannot load state: it exports no `state`")?;
        let budget = self.plugin.limits.setup();
        let (acceptance,) =
            running.guest.call(budget, &Views::NONE, |store| state.load.call(store, (saved,)))?;
        acceptance.map_err(|reason| running.refusal(refused, &reason))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        // After a panic in an import, wasmtime itself refuses to enter the guest again.
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Running for ComponentInstance {
    fn policy(&self) -> Result<Box<dyn Policy>> {
        roles::policy(self)
    }

    fn predictor(&self) -> Result<Box<dyn Predictor>> {
        roles::predictor(self)
    }

    fn rerouter(&self) -> Result<Box<dyn Rerouter>> {
        roles::rerouter(self)
    }

    fn chunker(&self) -> Result<Box<dyn Chunker>> {
        roles::chunker(self)
    }

    fn usage(&self) -> Usage {
        self.lock().guest.usage()
    }

    fn memory_bytes(&self) -> usize {
        self.lock().guest.host().memory.used()
    }

    fn set_memory_limit(&self, bytes: usize) {
        self.lock().guest.host().memory.limit = bytes;
    }

    fn fit(&self, dataset: &dyn Dataset) -> Result<String> {
        let run = || {
            let fit =
                self.exports.fit.context("cannot be fitted: it does not export `training`")?;
            let (limits, mut running) = (&self.plugin.limits, self.ready()?);
            running.guest.host().memory.limit = limits.fit_memory_bytes;
            let views = Views { dataset: Some(dataset), ..Views::NONE };
            match running.guest.call(limits.fit(), &views, |store| fit.call(store, ()))? {
                (Ok(report),) => Ok(printable(&report)),
                (Err(reason),) => Err(running.refusal("could not be fitted", &reason)),
            }
        };
        run().with_context(|| self.plugin.about.error_context())
    }

    fn save(&self) -> Result<Vec<u8>> {
        let run = || {
            let state = self.exports.state.context("has nothing to save: it exports no `state`")?;
            let budget = self.plugin.limits.save();
            self.ready()?.guest.call(budget, &Views::NONE, |store| state.save.call(store, ()))
        };
        run().map(|(saved,)| saved).with_context(|| self.plugin.about.error_context())
    }

    fn load(&self, saved: &[u8]) -> Result<()> {
        let run = || self.load_state(&mut *self.ready()?, saved, "refused the saved state");
        run().with_context(|| self.plugin.about.error_context())
    }

    fn write_fitted(&self, path: &Path, any_model: bool) -> Result<()> {
        let state = self.save()?;
        let model = self.lock().guest.host().model.map(Model);
        let header = Header { parameters: self.plugin.about.parameters.clone(), model, any_model };
        let bytes = fitted::embed(&self.plugin.bytes, &header, &state);
        titan_files::write(path, &bytes.with_context(|| titan_files::cannot_write(path))?)
    }
}

impl State {
    fn refusal(&mut self, what: &str, reason: &str) -> anyhow::Error {
        self.refuse(format!("{what}: {}", printable(reason)))
    }

    fn refuse(&mut self, cause: String) -> anyhow::Error {
        Refusal(self.guest.stop(cause).to_string()).into()
    }
}

impl fmt::Debug for ComponentInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instance").field(&self.plugin.about.source).finish()
    }
}

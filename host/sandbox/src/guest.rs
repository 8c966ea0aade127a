//! A guest's wasmtime store. Every call into the guest goes through [`Guest::call`].

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use wasmtime::Store;
use wasmtime::component::InstancePre;

use crate::exports::Exports;
use crate::host::{Host, Wasi};
use crate::limits::{CallBudget, MemoryLimit};
use crate::log::{Log, LogSink};
use crate::usage::UsageMeter;
use crate::views::{self, Views};
use crate::{Limits, Manifest, Parameters, Usage, cause};

/// Resource handles live in the host's memory, outside the guest's limit.
const MAX_HANDLES: usize = 10_000;

pub struct Guest {
    store: Store<Host>,
    meter: UsageMeter,
    /// Once set, the store is never entered again.
    fault: Option<String>,
}

impl Guest {
    /// Instantiates a component, checks its exports, and has it describe itself.
    pub fn start(
        linked: &InstancePre<Host>,
        log_sink: &Arc<LogSink>,
        limits: &Limits,
    ) -> Result<(Self, Exports, Manifest)> {
        let host = Host {
            log: Log::new(log_sink.clone()),
            wasi: Wasi::new(),
            memory: MemoryLimit::new(limits.memory_bytes),
            parameters: Parameters::new(),
            signals: Vec::new(),
            model: None,
        };
        let mut store = Store::new(linked.engine(), host);
        store.limiter(|host| &mut host.memory);
        store.set_max_component_handles(MAX_HANDLES);
        let mut guest = Self { store, meter: UsageMeter::default(), fault: None };

        let instance = guest
            .call(limits.setup(), &Views::NONE, |store| linked.instantiate(store))
            .context("failed to start")?;
        let exports = Exports::find(&mut guest.store, instance)?;
        let (manifest,) = guest
            .call(limits.setup(), &Views::NONE, |store| exports.describe.call(store, ()))
            .context("`describe` failed")?;
        guest.meter = UsageMeter::default();
        Ok((guest, exports, manifest))
    }

    /// Runs guest code under `budget`, with `views` lent to the imports. Any error is a fault.
    pub fn call<R>(
        &mut self,
        budget: CallBudget,
        views: &Views<'_>,
        enter: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<R>,
    ) -> Result<R> {
        if let Some(cause) = &self.fault {
            return Err(anyhow!("stopped earlier: {cause}"));
        }
        self.host().log.trap_message.clear();
        self.store.set_hostcall_fuel(budget.answer_bytes);
        let started = self.meter.start(budget.frequent);
        let result = views::lend(views, || {
            self.store.set_fuel(budget.fuel)?;
            enter(&mut self.store)
        });
        let fuel = budget.fuel.saturating_sub(self.store.get_fuel().unwrap_or(0));
        self.meter.stop(budget.frequent, started, fuel);
        result.map_err(|error| {
            let log = &mut self.host().log;
            log.flush();
            let cause = cause::explain(&error, budget, log.trap_message.summary());
            self.stop(cause)
        })
    }

    /// Records a fault, and returns it as an error.
    pub fn stop(&mut self, cause: String) -> anyhow::Error {
        self.fault.get_or_insert_with(|| cause.clone());
        anyhow!(cause)
    }

    pub fn host(&mut self) -> &mut Host {
        self.store.data_mut()
    }

    pub fn usage(&self) -> Usage {
        self.meter.usage
    }
}

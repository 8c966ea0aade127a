//! The memory that a bundled plugin takes on a given model.
//!
//! A plugin makes its tables in `init`, which needs the number of slots, and so comes after the
//! budget has been shared out. A spare instance is therefore started first, measured and dropped.

use anyhow::{Context, Result};
use titan_hooks::{CacheShape, ModelShape, Role, StageShape};
use titan_sandbox::{Instance, Limits};

use super::{Origin, Plugins, Running, limits};

/// What the plugins of a run will be started on.
#[derive(Clone, Copy)]
pub enum Target {
    Experts(ModelShape),
    Stages(usize),
}

impl Plugins {
    /// Measures each bundled plugin, and lets it grow from that size as a file's may from its first.
    pub(super) fn measure_bundled(mut self, target: Target) -> Result<Self> {
        let limits = limits(self.options.plugin_fuel, self.options.plugin_memory, self.budget);
        let most = match (self.options.plugin_memory, self.budget) {
            (None, Some(budget)) => {
                (budget as usize).clamp(limits.memory_bytes, Limits::default().memory_bytes)
            }
            _ => limits.memory_bytes,
        };
        let is_bundled = |it: &&mut Running| it.origin != Origin::File && it.plugin.is_sandboxed();
        for running in self.running.iter_mut().filter(is_bundled) {
            let bytes = running.memory_after_init(target, most)?;
            running.instance.set_memory_limit(most.min(bytes.saturating_add(limits.growth_bytes)));
            running.measured_bytes = bytes as u64;
        }
        Ok(self)
    }
}

impl Running {
    fn memory_after_init(&self, target: Target, limit: usize) -> Result<usize> {
        let spare = self.plugin.instantiate(&self.signals)?;
        spare.set_memory_limit(limit);
        let outcome = self.roles.iter().try_for_each(|&role| self.init(&spare, role, target));
        // Any other failure comes again in the real `init`, whose caller reports it.
        if spare.memory_bytes() > limit {
            let name = self.plugin.label();
            outcome.with_context(|| {
                format!(
                    "plugin `{name}` is too large for this model; \
                     raise --memory or --plugin-memory, or choose another"
                )
            })?;
        }
        Ok(spare.memory_bytes())
    }

    /// With a slot for every expert, since a policy may size its tables by the slots.
    fn init(&self, instance: &Instance, role: Role, target: Target) -> Result<()> {
        match (target, role) {
            (Target::Stages(stages), _) => {
                let (stage, stages) = (self.identity.stage.unwrap_or(0) as u32, stages as u32);
                instance.chunker()?.init(StageShape { stage, stages, hidden_size: 0 })
            }
            (Target::Experts(model), Role::Policy) => {
                let (pools, capacity) = (model.layers, model.experts);
                instance.policy()?.init(CacheShape { pools, capacity, model: Some(model) })
            }
            (Target::Experts(model), Role::Predictor) => {
                instance.predictor()?.init(model, model.top_k)
            }
            (Target::Experts(model), _) => instance.rerouter()?.init(model),
        }
    }
}

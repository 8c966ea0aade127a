//! Sharing out the memory, and reading the weights.

use std::time::Instant;

use anyhow::Result;
use titan_backends::BackendKind;
use titan_cache::{ExpertShard, Pooling};
use titan_ops::Backend;
use titan_runtime::{Demand, Memory, MemoryBudget, Runtime};

use super::ranks::Membership;
use super::running::Model;
use super::settings;
use super::source::Source;
use crate::error::{ErrorKind, OrKind};
use crate::options::Pool;
use crate::process_memory::{self, ProcessMemory};
use crate::progress::{CancelOnly, NOTICE, Reporter};

/// The code and the threads' stacks that stay resident after packing, for an error to allow for.
pub(super) const LEFT_BY_PACKING: u64 = 4 << 20;

impl Source {
    /// Loads the model, which is packed by now. The minimum memory that an error names has room for
    /// `tokens`.
    pub fn load(
        mut self,
        tokens: usize,
        rank: Option<Membership>,
        progress: &mut Reporter,
    ) -> Result<Model> {
        let start = Instant::now();
        let shard = rank.as_ref().map_or(ExpertShard::WHOLE, |rank| rank.link.shard());
        let held = match shard.rank {
            0 => self.checkpoint.clone(),
            _ => self.checkpoint.experts_only(),
        };
        let kind = settings::backend(&held, &self.options, rank.is_some());
        let backend_settings = settings::for_backend(&held, &self.options);
        let backend = kind.open(&held, backend_settings).or_kind(ErrorKind::InvalidOptions)?;

        // A CUDA GPU has memory of its own, and the budget is then for that.
        let is_ours = kind != BackendKind::Cuda;
        let process =
            is_ours.then(|| ProcessMemory::measure(&self.options, &self.plugins)).flatten();
        let device = self.options.memory.map(|budget| Memory { budget, overhead: 0 });
        let memory = process.map(|process| process.memory).or(device);
        let mut options = settings::for_runtime(&held, &self.options);
        (options.memory, options.shard) = (memory, shard);

        let all_fit = MemoryBudget::new(&held, &*backend, &options)?.all_fit(&*backend);
        if let Some(shape) = held.expert_shape() {
            if let Some(policy) = self.plugins.named_default_policy(shape)
                && self.options.pool.is_none()
                && !all_fit
            {
                crate::plugins::warn_of_changed_pool(policy);
            }
            self.options.pool = Some(self.pool(all_fit));
            options.pooling = self.pooling(all_fit);
        }
        let budget = MemoryBudget::new(&held, &*backend, &options)?;
        let most_fit = budget.most_fit(&*backend);
        let fits = budget.check_start(&*backend, tokens).map_err(|mut error| {
            if let Demand::Other(what) = &mut error.what {
                *what = format!("{what} at {} precision", backend_settings.precision);
            }
            anyhow::Error::from(error)
        });
        let runtime = fits.and_then(|()| self.start(&held, backend, &options, most_fit, progress));
        let mut runtime =
            runtime.map_err(|error| process_memory::explain(error, process, &self.plugins))?;

        // Only with every expert resident can MLX run a token without waiting in each layer.
        self.options.preload |=
            all_fit && kind == BackendKind::Mlx && self.options.capacity.is_none();
        if self.options.preload {
            runtime.preload()?;
        }
        let (threads, slots) =
            (backend_settings.threads, self.has_experts().then(|| runtime.slots()));
        tracing::info!(threads, slots, "loaded in {:.0?}", start.elapsed());
        if held.is_random() {
            tracing::info!(target: NOTICE, "this model has random weights, so its output means nothing");
        }

        let Self { name, options, checkpoint, plugins, reloader } = self;
        let mut model = Model {
            runtime,
            name,
            options,
            backend_settings,
            memory_budget: memory.map(|memory| memory.budget),
            process,
            most_fit,
            plugins,
            reloader,
            old_faults: Vec::new(),
            ranks: Vec::new(),
            answering: Vec::new(),
            is_batching: false,
            chunker_swaps: 0,
        };
        if let Some(rank) = rank {
            model.meet_ranks(&checkpoint, rank, progress)?;
        }
        Ok(model)
    }

    /// Refuses a model, not yet packed or downloaded, that would not start in the memory.
    pub(super) fn check_fits(&self, packed: &titan_models::Model, tokens: usize) -> Result<()> {
        let kind = settings::backend(packed, &self.options, false);
        let backend = kind.open(packed, settings::for_backend(packed, &self.options));
        let backend = backend.or_kind(ErrorKind::InvalidOptions)?;
        let Some(process) = ProcessMemory::quietly(&self.options, &self.plugins) else {
            return Ok(());
        };
        let mut options = settings::for_runtime(packed, &self.options);
        options.memory = Some(process.memory);
        options.pooling = self.pooling(false);
        let fits = MemoryBudget::new(packed, &*backend, &options)?.check_start(&*backend, tokens);
        fits.map_err(|mut shortage| {
            shortage.needed += LEFT_BY_PACKING;
            process_memory::explain(shortage.into(), Some(process), &self.plugins)
        })
    }

    /// One pool suits both default policies, but hurts `lru` and its like. With nothing to evict,
    /// slots by layer let MLX route on the device.
    fn pool(&self, all_fit: bool) -> Pool {
        let shares_slots = self.plugins.has_default_policy() && !all_fit;
        self.options.pool.unwrap_or(if shares_slots { Pool::Global } else { Pool::Layer })
    }

    pub(super) fn pooling(&self, all_fit: bool) -> Pooling {
        match self.pool(all_fit) {
            Pool::Layer => Pooling::Layer,
            Pool::Global => Pooling::Global,
        }
    }

    /// Reads the weights, and hands the runtime its plugins.
    fn start(
        &mut self,
        model: &titan_models::Model,
        backend: Box<dyn Backend>,
        options: &titan_runtime::Options,
        most_fit: bool,
        progress: &mut Reporter,
    ) -> Result<Runtime> {
        let Some(shape) = model.expert_shape() else {
            let mut runtime = Runtime::new(model, backend, None, options, progress)?;
            let chunkers = self.plugins.chunkers()?;
            runtime.set_chunkers(chunkers, options.strict).or_kind(ErrorKind::Plugin)?;
            return Ok(runtime);
        };
        if most_fit {
            self.plugins.drop_default_predictor();
        }
        // The dense weights are a small part of such a model, and not worth a progress bar.
        let (hooks, quiet) = (self.plugins.hooks()?, &mut CancelOnly(progress.0));
        let runtime = Runtime::new(model, backend, Some(hooks), options, &mut Reporter(quiet));
        match options.check_capacity(shape).is_err() {
            true => Ok(runtime.or_kind(ErrorKind::InvalidOptions)?),
            false => runtime,
        }
    }
}

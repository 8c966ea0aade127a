//! What a batch needs ready before the model is loaded, so that the memory budget counts it.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use titan_runtime::serving::{Batcher, Sizes, Store};

use super::answers::Answers;
use crate::error::{ErrorKind, OrKind, Result};
use crate::model::Model;
use crate::options::Options;
use crate::plugins::Plugins;

/// What is not set is chosen by the memory.
#[derive(Clone, Debug, Default)]
pub struct BatchOptions {
    /// The most requests that run at once.
    pub parallel: Option<usize>,
    /// Slots in the pool of KV blocks, and the spec of their policy.
    pub blocks: Option<usize>,
    pub policy: Option<String>,
    /// A folder that keeps blocks, and its most bytes.
    pub store: Option<(PathBuf, u64)>,
    /// Whether every prompt is computed whole.
    pub reuses_nothing: bool,
}

pub struct BatchSetup {
    options: BatchOptions,
    policy: Plugins,
    store: Option<Store>,
}

impl BatchSetup {
    /// Starts the policy and opens the store, and reserves their memory in `model`.
    pub fn new(options: BatchOptions, model: &mut Options) -> Result<Self> {
        let policy = Plugins::for_kv_blocks(options.policy.as_deref(), model);
        let policy = policy.context("--kv-plugin").or_kind(ErrorKind::Plugin)?;
        let store = open_store(&options, model).or_kind(ErrorKind::InvalidOptions)?;
        model.reserved_memory +=
            policy.reserved_memory() + store.as_ref().map_or(0, |_| Store::MEMORY);
        Ok(Self { options, policy, store })
    }

    pub(super) fn start(self, model: &mut Model) -> anyhow::Result<(Sizes, Answers)> {
        let Self { options, policy, store } = self;
        let usual = Sizes::of(&model.runtime, model.prefill_chunk());
        let usual = usual.with_parallel(&model.runtime, options.parallel.unwrap_or(usual.parallel));
        let sizes = Sizes {
            blocks: options.blocks.unwrap_or(usual.blocks),
            checkpoint_bytes: usual.checkpoint_bytes.filter(|_| !options.reuses_nothing),
            ..usual
        };
        let store =
            store.map(|store| anyhow::Ok(store.for_model(&model.identity()?))).transpose()?;
        let strict = model.options().strict;
        let batcher = Batcher::new(&model.runtime, sizes, policy.hooks()?.policy, strict, store)?;
        Ok((sizes, Answers::new(model, batcher, policy)))
    }
}

fn open_store(options: &BatchOptions, model: &Options) -> anyhow::Result<Option<Store>> {
    let Some((folder, limit)) = &options.store else { return Ok(None) };
    ensure!(
        !(model.lossy && model.watch),
        "--kv-store keeps what one rerouter computed, so it does not go with --lossy and --watch"
    );
    Store::open(folder, *limit).map(Some)
}

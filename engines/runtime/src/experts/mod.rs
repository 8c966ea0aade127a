//! Experts that stay on disk until they are needed: their cache, its plugins, and the reader.
//!
//! `layer.rs` has one layer's way through them.

mod layer;
mod ranks;
mod signals;
mod slots;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use titan_cache::{ExpertCache, ExpertShard, Lease, Phase, Plugins, Settings};
use titan_checkpoint::WeightReader;
use titan_hooks::{Fault, ModelShape, Routing};
use titan_models::Model;
use titan_offload::ExpertReader;
use titan_ops::{Backend, Device, Manifest, Tensor};

use crate::budget::MemoryBudget;
use crate::options::Options;
use crate::ranks::{Followers, Order};
use crate::router::Router;
use crate::routes::Routes;
use crate::stats::{DeviceWork, Stats, Times};
use signals::Lookahead;

/// Sees each token just after each layer has routed it, as a step of that token alone. It also
/// gets the id of the token's request, which is 0 outside a batch.
pub type Observer = Box<dyn FnMut(usize, &dyn Routing) -> Result<()> + Send>;

pub(crate) struct Experts {
    manifest: Arc<Manifest>,
    shape: ModelShape,
    reader: ExpertReader,
    cache: ExpertCache,
    has_predictor: bool,
    pub observer: Option<Observer>,
    pub rerouter_is_suspended: bool,
    max_step: usize,
    /// The slots that it started with, and the most tokens that it has given some up for.
    first_slots: usize,
    paid_tokens: usize,
    /// Whether a device can route by itself; none until it has been told of every expert's slot.
    mapped: Option<bool>,

    // The current step.
    phase: Phase,
    routes: Routes,
    /// For each of its tokens, whether that is of a prompt, and its request. Only the first rank
    /// knows.
    pub of_prompts: Vec<bool>,
    pub requests: Vec<usize>,
    /// Whether the device routes it, so that the cache has nothing to decide.
    on_device: bool,
    /// The layer that has been routed and not yet run, with its router's logits.
    routed: Option<(usize, Tensor)>,
    lookahead: Lookahead,
    /// The current batch's experts that have not been computed.
    unfinished: Vec<Lease>,
    /// The layers that it has yet to finish. If a step ends before them, nothing more can run.
    layers_left: usize,
    clock: Instant,

    times: Times,
    device_work: DeviceWork,
    shard: ExpertShard,
    /// The other ranks, if this one leads.
    followers: Option<Followers>,
    /// If this one follows: its messages, and how many faults the leader has heard of.
    message: Vec<u8>,
    reported_faults: usize,
}

/// A cache whose plugins have started, and whether one of them predicts.
pub(crate) struct StartedCache(ExpertCache, bool);

impl Experts {
    /// Starts the plugins, which may refuse the run before any weight is read. None for a model
    /// without experts.
    pub fn cache(
        model: &Model,
        backend: &dyn Backend,
        budget: &MemoryBudget,
        plugins: Option<Plugins>,
        options: &Options,
    ) -> Result<Option<StartedCache>> {
        let Some(shape) = model.expert_shape() else { return Ok(None) };
        let plugins = plugins.context("a model with experts needs a policy")?;
        let top_k = shape.top_k as usize;
        match options.capacity {
            Some(_) => options.check_capacity(shape)?,
            None => budget.check_start(backend, 1)?,
        }
        let settings = Settings {
            model: shape,
            pooling: options.pooling,
            slots: budget.first_slots(backend)?,
            expert_bytes: budget.slot_bytes,
            guesses_per_layer: options.guesses_per_layer.unwrap_or(top_k),
            eager_guesses: options.reader.eager_guesses,
            strict: options.strict,
        };
        let has_predictor = plugins.predictor.is_some();
        let cache = ExpertCache::for_shard(options.shard, settings, plugins)?;
        Ok(Some(StartedCache(cache, has_predictor)))
    }

    pub fn new(
        model: &Model,
        backend: &mut dyn Backend,
        StartedCache(cache, has_predictor): StartedCache,
        files: WeightReader,
        budget: &MemoryBudget,
        options: &Options,
    ) -> Result<Self> {
        let shape = model.expert_shape().context("this model has no experts")?;
        let (slots, layout) = (cache.capacity(), backend.device().map(Device::layout));
        if files.is_direct() && layout.is_some_and(|layout| layout.exact) {
            tracing::warn!(
                "this checkpoint's experts are not aligned for direct reads into the engine's \
                 tables; reading through the page cache"
            );
        }
        let routers = Router::of_each_layer(&model.manifest, &files)?;
        let mut reader = ExpertReader::new(model.experts(), files, slots, layout, options.reader)?;
        if let Some(device) = backend.device_mut() {
            reader.attach(device.reserve_slots(slots)?)?;
        }
        Ok(Self {
            manifest: Arc::clone(&model.manifest),
            shape,
            reader,
            cache,
            has_predictor,
            observer: None,
            rerouter_is_suspended: false,
            max_step: budget.max_step,
            first_slots: slots,
            paid_tokens: 0,
            mapped: None,
            phase: Phase::Prefill,
            routes: Routes::new(shape, routers, budget.max_step),
            of_prompts: Vec::with_capacity(budget.max_step),
            requests: Vec::with_capacity(budget.max_step),
            on_device: false,
            routed: None,
            lookahead: Lookahead::default(),
            unfinished: Vec::with_capacity(shape.experts as usize),
            layers_left: 0,
            clock: Instant::now(),
            times: Times::default(),
            device_work: DeviceWork::default(),
            shard: options.shard,
            followers: None,
            message: Vec::new(),
            reported_faults: 0,
        })
    }

    pub fn check_usable(&self) -> Result<()> {
        ensure!(self.layers_left == 0, "the engine stopped at an earlier error");
        Ok(())
    }

    /// Tells the plugins. Experts stay in their slots.
    pub fn begin_sequence(&mut self) -> Result<()> {
        self.order_followers(|_| Order::BeginSequence)?;
        self.cache.begin_sequence(&mut self.reader)?;
        self.hear_followers()
    }

    pub fn replace_plugins(&mut self, plugins: Plugins) -> Result<()> {
        self.check_usable()?;
        let has_predictor = plugins.predictor.is_some();
        self.cache.replace_plugins(plugins, &mut self.reader)?;
        self.has_predictor = has_predictor;
        Ok(())
    }

    /// Sizes the lists that have an item for each token of a step.
    pub fn fit_steps_of(&mut self, tokens: usize) {
        self.routes = Routes::new(self.shape, std::mem::take(&mut self.routes.routers), tokens);
        (self.of_prompts, self.requests) = (Vec::with_capacity(tokens), Vec::with_capacity(tokens));
        self.max_step = tokens;
    }

    pub fn direct_io(&self) -> bool {
        self.reader.is_direct()
    }

    pub fn faults(&self) -> &[Fault] {
        self.followers.as_ref().map_or(self.cache.faults(), |followers| &followers.faults)
    }

    fn own_stats(&self, backend: &dyn Backend) -> Stats {
        let (mut cache, mut device) = (self.cache.stats(), self.device_work);
        cache.decode.hits += device.hits;
        device.synchronisations = backend.device().map_or(0, Device::synchronisations);
        let traffic = self.followers.as_ref().map(|it| it.traffic).unwrap_or_default();
        Stats { cache, reads: self.reader.reads(), times: self.times, device, traffic }
    }

    /// Charges the time since the last lap to one of the [`Times`].
    fn lap(&mut self, account: impl FnOnce(&mut Times) -> &mut Duration) {
        let started = std::mem::replace(&mut self.clock, Instant::now());
        *account(&mut self.times) += self.clock - started;
    }
}

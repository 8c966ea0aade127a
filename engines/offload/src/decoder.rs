//! A sequence, and what its steps may ask of the memory. `layers` has the loop itself.

mod device;
mod kv;
mod layers;
mod ranks;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use titan_cache::{ExpertCache, ExpertShard, Lease, Phase, Plugins, Settings};
use titan_checkpoint::MoeModel;
use titan_hooks::{Fault, ModelShape, Routing};

use crate::budget::{self, Budget, Full};
use crate::disk::{Files, Reader};
use crate::ranks::{Followers, Order};
use crate::routes::Routes;
use crate::{Backend, DeviceWork, MAX_LOGIT_ROWS, Options, Stats, Times};

/// Sees each token just after each layer has routed it, as a step of that token alone.
type Observer = Box<dyn FnMut(&dyn Routing) -> Result<()> + Send>;

/// Runs one sequence at a time through a model whose experts stay on disk until they are needed.
pub struct Decoder {
    /// First, so that its threads stop before a device frees the slots.
    reader: Reader,
    backend: Box<dyn Backend>,
    cache: ExpertCache,
    routes: Routes,
    observer: Option<Observer>,
    has_predictor: bool,
    /// Whether a device can route by itself; none until it has been told of every expert's slot.
    mapped: Option<bool>,
    device_work: DeviceWork,
    settings: Settings,
    budget: Budget,
    vocabulary: usize,
    tokens: Vec<u32>,
    /// The length of sequence that the KV cache has memory for.
    kv_length: usize,
    /// The tokens of the last step, if their logits can still be had.
    rows: usize,
    logits: Vec<f32>,
    /// The current batch's experts that have not been computed.
    unfinished: Vec<Lease>,
    times: Times,
    /// A step was left half done.
    broken: bool,
    shard: ExpertShard,
    /// The other ranks, if this one leads.
    followers: Option<Followers>,
    /// If this one follows: its messages, and how many faults the leader has heard of.
    message: Vec<u8>,
    reported_faults: usize,
}

impl Decoder {
    /// Whether these options give every expert a slot.
    pub fn all_fit(model: &MoeModel, backend: &dyn Backend, options: &Options) -> bool {
        let budget = Budget::new(model, backend, options);
        let experts = options.shard.count(model.architecture.experts);
        budget.slots(backend, 1) == budget.all_slots
            && options.capacity.is_none_or(|capacity| capacity >= experts)
    }

    pub fn new(
        model: &MoeModel,
        mut backend: Box<dyn Backend>,
        plugins: Plugins,
        options: Options,
    ) -> Result<Self> {
        let architecture = &model.architecture;
        let top_k = architecture.top_k;
        let shard = options.shard;
        if shard != ExpertShard::WHOLE {
            ranks::rows(&mut *backend)?;
        }
        if let Some(capacity) = options.capacity {
            let least = top_k.min(shard.count(architecture.experts));
            ensure!(
                capacity >= least,
                "a capacity of {capacity} is below the minimum of {least}: \
                 this model's top-k picks {top_k} experts in each layer"
            );
        }
        let budget = Budget::new(model, &*backend, &options);
        let wanted = options.capacity.map(|capacity| capacity.saturating_mul(architecture.layers));
        let settings = Settings {
            model: budget::shape(architecture),
            pooling: options.pooling,
            slots: budget.first_slots(&*backend, wanted)?,
            expert_bytes: budget.slot_bytes,
            guesses_per_layer: options.guesses_per_layer.unwrap_or(top_k),
            eager_guesses: options.eager_guesses,
            strict: options.strict,
        };
        let has_predictor = plugins.predictor.is_some();
        let cache = ExpertCache::for_shard(shard, settings, plugins)?;
        let settings = Settings { slots: cache.capacity(), ..settings };

        let direct = options.direct_io || budget.slots(&*backend, 1) < budget.all_slots;
        let files = Arc::new(Files::open(&model.files, direct)?);
        backend.load(&files, budget.chunk)?;
        tracing::debug!(slots = cache.capacity(), direct, "loaded the dense weights");
        if direct && backend.device().is_some_and(|device| device.layout().exact) {
            tracing::warn!(
                "this checkpoint's experts are not aligned for direct reads into the engine's \
                 tables; reading through the page cache"
            );
        }
        Ok(Self {
            reader: Reader::new(model, files, cache.capacity(), backend.device_mut(), &options)?,
            backend,
            has_predictor,
            mapped: None,
            device_work: DeviceWork::default(),
            cache,
            routes: Routes::new(architecture, budget.chunk),
            observer: None,
            settings,
            vocabulary: architecture.vocabulary,
            tokens: Vec::with_capacity(budget.context.min(1 << 16)),
            kv_length: 0,
            message: Vec::with_capacity(if shard.rank > 0 { budget.message_bytes } else { 0 }),
            budget,
            rows: 0,
            logits: vec![0.0; MAX_LOGIT_ROWS * architecture.vocabulary],
            unfinished: Vec::with_capacity(architecture.experts),
            times: Times::default(),
            broken: false,
            shard,
            followers: None,
            reported_faults: 0,
        })
    }

    /// Shows `observer` the routing of every token from now on, in prompts too.
    pub fn observe(&mut self, observer: Observer) {
        self.observer = Some(observer);
    }

    /// Feeds up to [`Self::prefill_chunk`] tokens of a prompt, reading each expert at most once.
    pub fn prefill(&mut self, tokens: &[u32]) -> Result<()> {
        self.step(tokens, Phase::Prefill)
    }

    /// Feeds one token, with prediction.
    pub fn decode(&mut self, token: u32) -> Result<()> {
        self.step(&[token], Phase::Decode)
    }

    /// [rows, vocabulary] for up to [`MAX_LOGIT_ROWS`] tokens of the last step.
    pub fn logits(&mut self, rows: Range<usize>) -> Result<&[f32]> {
        ensure!(
            rows.end <= self.rows && (1..=MAX_LOGIT_ROWS).contains(&rows.len()),
            "logits {rows:?} were asked of a step of {} tokens",
            self.rows
        );
        let mut clock = Instant::now();
        let out = &mut self.logits[..rows.len() * self.vocabulary];
        self.backend.logits(rows, out)?;
        self.reader.release();
        self.times.logits += lap(&mut clock);
        Ok(out)
    }

    pub fn last_logits(&mut self) -> Result<&[f32]> {
        self.logits(self.rows.saturating_sub(1)..self.rows)
    }

    /// Everything fed so far.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Keeps the first `len` tokens and their KV cache.
    pub fn rewind(&mut self, len: usize) {
        if len < self.tokens.len() {
            self.tokens.truncate(len);
            self.rows = 0;
        }
    }

    /// Forgets the tokens and tells the plugins. Experts stay in their slots.
    pub fn begin_sequence(&mut self) -> Result<()> {
        self.rewind(0);
        self.order_followers(|| Order::BeginSequence)?;
        self.cache.begin_sequence(&mut self.reader)?;
        self.hear_followers()
    }

    /// Changes plugins, keeping the sequence and the experts. On an error the old ones stay.
    pub fn replace_plugins(&mut self, plugins: Plugins) -> Result<()> {
        ensure!(!self.broken, "the engine stopped at an earlier error");
        let has_predictor = plugins.predictor.is_some();
        self.cache.replace_plugins(plugins, &mut self.reader)?;
        self.has_predictor = has_predictor;
        Ok(())
    }

    /// Fills every free slot now, instead of at its first use.
    pub fn preload(&mut self) -> Result<()> {
        self.settle()?;
        self.cache.preload(&mut self.reader);
        self.reader.wait_until_idle()
    }

    /// Whether a sequence of this length is within the context and the memory budget.
    pub fn check_length(&self, tokens: usize) -> Result<(), Full> {
        self.budget.check(&*self.backend, tokens)
    }

    pub fn shape(&self) -> ModelShape {
        self.settings.model
    }

    /// The size of a slot.
    pub fn expert_bytes(&self) -> u64 {
        self.settings.expert_bytes
    }

    pub fn prefill_chunk(&self) -> usize {
        self.budget.chunk
    }

    pub fn context(&self) -> usize {
        self.budget.context
    }

    /// This rank's slots in all layers. It is lower while the KV cache needs their memory.
    pub fn slots(&self) -> usize {
        self.cache.capacity()
    }

    /// Whether reads bypass the page cache.
    pub fn direct_io(&self) -> bool {
        self.reader.is_direct()
    }

    pub fn stats(&self) -> Stats {
        let followers = self.ranks().skip(1).map(|(_, stats)| stats);
        followers.fold(self.own_stats(), Stats::with_follower)
    }

    pub fn faults(&self) -> &[Fault] {
        self.followers.as_ref().map_or(self.cache.faults(), |followers| &followers.faults)
    }

    fn own_stats(&self) -> Stats {
        let (mut cache, mut device) = (self.cache.stats(), self.device_work);
        cache.decode.hits += device.hits;
        device.synchronisations = self.backend.device().map_or(0, |it| it.synchronisations());
        let traffic = self.followers.as_ref().map(|it| it.traffic).unwrap_or_default();
        Stats { cache, reads: self.reader.reads(), times: self.times, device, traffic }
    }

    fn check_step(&self, tokens: &[u32]) -> Result<()> {
        ensure!(!self.broken, "the engine stopped at an earlier error");
        ensure!(
            (1..=self.budget.chunk).contains(&tokens.len()),
            "a step takes 1 to {} tokens",
            self.budget.chunk
        );
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= self.vocabulary) {
            anyhow::bail!("token id {token} is outside the vocabulary of {}", self.vocabulary);
        }
        Ok(())
    }

    fn step(&mut self, tokens: &[u32], phase: Phase) -> Result<()> {
        self.check_step(tokens)?;
        ensure!(
            self.shard == ExpertShard::WHOLE || self.followers.is_some(),
            "this decoder has only some of the experts, and leads no other ranks"
        );
        let (position, length) = (self.tokens.len(), self.tokens.len() + tokens.len());
        self.check_length(length)?;

        (self.broken, self.rows) = (true, 0);
        self.refund_kv(length);
        self.pay_for_kv(length)?;
        self.order_followers(|| Order::Step { tokens: tokens.to_vec(), position, phase })?;
        if self.device_can_route() {
            self.forward_on_device(tokens, phase)?;
        } else {
            self.forward(tokens, phase)?;
        }
        self.hear_followers()?;
        self.tokens.extend_from_slice(tokens);
        (self.broken, self.rows) = (false, tokens.len());
        Ok(())
    }
}

/// The time since the last lap.
fn lap(clock: &mut Instant) -> Duration {
    let started = std::mem::replace(clock, Instant::now());
    *clock - started
}

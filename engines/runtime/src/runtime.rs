//! Loading a model, and what can be asked of it besides steps.

use anyhow::{Context, Result, bail, ensure};
use titan_cache::{ExpertShard, Plugins};
use titan_checkpoint::{Progress, WeightReader, track};
use titan_hooks::Fault;
use titan_models::{Model, Sequence};
use titan_ops::{Backend, MatrixId, Op};

use crate::budget::{Cached, Load, MemoryBudget};
use crate::chunking::Chunking;
use crate::entry::Entry;
use crate::experts::{Experts, Observer};
use crate::long_step::Watcher;
use crate::options::Options;
use crate::ranks::Link;
use crate::services::Activity;
use crate::stats::Stats;

/// Sequences never affect each other: on the CPU each gets the bits that it would get alone.
pub struct Runtime {
    pub(crate) model: Model,
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) experts: Option<Experts>,
    pub(crate) chunking: Chunking,
    pub(crate) budget: MemoryBudget,
    pub(crate) load: Load,
    pub(crate) cached: Cached,
    pub(crate) peak_bytes: u64,
    /// Both by [`SequenceId`]. A closed sequence is empty and has no entry.
    pub(crate) sequences: Vec<Sequence>,
    pub(crate) entries: Vec<Option<Entry>>,
    /// For each level.
    pub(crate) activity: Vec<Activity>,
    pub(crate) watcher: Option<Watcher>,
}

impl Runtime {
    /// Checks the model against the back end and the memory, and then reads its dense weights.
    /// A model with experts needs `plugins`. No sequence is open yet.
    pub fn new(
        model: &Model,
        mut backend: Box<dyn Backend>,
        plugins: Option<Plugins>,
        options: &Options,
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        check_support(model, &*backend, options)?;
        let budget = MemoryBudget::new(model, &*backend, options)?;
        let cache = Experts::cache(model, &*backend, &budget, plugins, options)?;
        budget.check_start(&*backend, 1)?;
        model.prepare(options.subwords.as_deref(), progress)?;

        let direct = options.direct_io || !budget.could_hold_all(&*backend);
        let files = WeightReader::open(model.sources(), direct)?;
        let label = if model.is_random() { "Drawing weights" } else { "Loading weights" };
        let matrices =
            (0..model.manifest.matrices.len()).map(|id| backend.matrix_bytes(MatrixId(id)));
        track(progress, label, matrices.sum(), |progress| backend.load(&files, progress))?;
        tracing::debug!(direct, "loaded the dense weights");

        let start = |cache| Experts::new(model, &mut *backend, cache, files, &budget, options);
        let mut runtime = Self {
            experts: cache.map(start).transpose()?,
            model: model.clone(),
            backend,
            chunking: Chunking::new(model),
            load: budget.idle(),
            cached: Cached::default(),
            budget,
            peak_bytes: 0,
            sequences: Vec::new(),
            entries: Vec::new(),
            activity: Vec::new(),
            watcher: None,
        };
        runtime.reset();
        Ok(runtime)
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.budget.context
    }

    /// The most tokens of one sequence in a step. With experts, it is of all sequences together.
    /// A prompt that runs alone may take [more](Self::step_len).
    pub fn max_step(&self) -> usize {
        self.budget.max_step
    }

    /// The memory of the dense weights.
    pub fn weight_bytes(&self) -> u64 {
        self.budget.weight_bytes()
    }

    /// The dense weights that one decode step reads at each level.
    pub fn level_bytes(&self) -> Vec<u64> {
        let (manifest, mut levels) = (&self.model.manifest, vec![0; self.activity.len()]);
        let bytes_of = |id| self.backend.matrix_bytes(MatrixId(id));
        let matrices =
            manifest.matrices.iter().enumerate().map(|(id, it)| (it.level, bytes_of(id)));
        for (level, bytes) in
            matrices.chain(manifest.vectors.iter().map(|it| (it.level, it.bytes())))
        {
            level.into_iter().for_each(|level| levels[level] += bytes);
        }
        levels
    }

    /// The most bytes that were counted against the budget at once since the last reset, apart from
    /// the caller's overhead.
    pub fn peak_memory(&self) -> u64 {
        self.peak_bytes
    }

    /// For each level, since the last reset.
    pub fn activity(&self) -> &[Activity] {
        &self.activity
    }

    /// Zero for a model without experts.
    pub fn stats(&self) -> Stats {
        let mut ranks = self.ranks().map(|(_, stats)| stats);
        ranks.next().map(|own| ranks.fold(own, Stats::with_follower)).unwrap_or_default()
    }

    /// The slots and totals of each rank alone, this one first; none without experts.
    pub fn ranks(&self) -> impl Iterator<Item = (usize, Stats)> {
        self.experts.iter().flat_map(|experts| experts.ranks(&*self.backend))
    }

    /// Of the present chunkers, or of every one of the experts' plugins so far.
    pub fn faults(&self) -> &[Fault] {
        self.experts.as_ref().map_or(&self.chunking.faults, Experts::faults)
    }

    /// Whether a chunk's boundary can depend on the byte that is predicted from it, which flatters
    /// a score.
    pub fn uses_lookahead(&self) -> bool {
        self.chunking.uses_lookahead()
    }

    /// This rank's slots in all layers. It is lower while sequences need their memory.
    pub fn slots(&self) -> usize {
        self.experts.as_ref().map_or(0, Experts::slots)
    }

    /// The size of a slot.
    pub fn expert_bytes(&self) -> u64 {
        self.budget.slot_bytes
    }

    /// Whether reads of experts bypass the page cache.
    pub fn direct_io(&self) -> bool {
        self.experts.as_ref().is_some_and(Experts::direct_io)
    }

    /// Fills every free slot now, instead of at its first use.
    pub fn preload(&mut self) -> Result<()> {
        self.experts.as_mut().map_or(Ok(()), |experts| experts.preload(&mut *self.backend))
    }

    /// Changes the experts' plugins, keeping the sequences and the experts. On an error the
    /// old ones stay.
    pub fn replace_plugins(&mut self, plugins: Plugins) -> Result<()> {
        experts_of(&mut self.experts)?.replace_plugins(plugins)
    }

    /// Shows `observer` the routing of every token from now on, in prompts too.
    pub fn observe(&mut self, observer: Observer) -> Result<()> {
        experts_of(&mut self.experts)?.observer = Some(observer);
        Ok(())
    }

    /// While it is suspended the rerouter is not asked, and so routing is exact.
    pub fn suspend_rerouter(&mut self, is_suspended: bool) {
        self.experts.iter_mut().for_each(|experts| experts.rerouter_is_suspended = is_suspended);
    }

    /// Makes this rank 0, once the others have loaded. They stop when it is dropped.
    pub fn lead(&mut self, link: Box<dyn Link>) -> Result<()> {
        experts_of(&mut self.experts)?.lead(link)
    }

    /// Carries out rank 0's next order. Returns false if that is to stop.
    pub fn follow(&mut self, link: &mut dyn Link) -> Result<bool> {
        experts_of(&mut self.experts)?.follow(&mut *self.backend, link)
    }
}

fn experts_of(experts: &mut Option<Experts>) -> Result<&mut Experts> {
    experts.as_mut().context("this model has no experts")
}

/// Refuses, by name, a model that uses an operation which the back end lacks.
fn check_support(model: &Model, backend: &dyn Backend, options: &Options) -> Result<()> {
    let (engine, title) = (backend.name(), model.family.title);
    if let Some(op) = model.manifest.ops.iter().find(|&&op| !backend.supports(op)) {
        bail!("the {engine} engine does not run {title}, as it lacks {op}; use --engine cpu");
    }
    ensure!(
        options.shard == ExpertShard::WHOLE || backend.supports(Op::Ranks),
        "this engine cannot share a model among ranks; use --engine cpu"
    );
    Ok(())
}

//! The cells of a mixture-of-experts model.

mod flags;
mod job;
mod page_cache;
mod text;

use anyhow::{Result, ensure};
use indicatif::BinaryBytes;
use serde_json::Value;
use titan::internal::Reporter;
use titan::internal::system::process;
use titan_checkpoint::{Hub, NoProgress};
use titan_hooks::Role;
use titan_models::Model;

pub use self::flags::Flags;
pub use self::job::measure;

use self::flags::Capacity;
use self::job::{Job, Run};
use self::page_cache::PageCache;
use self::text::Text;
use super::benchmark::{Benchmark, Kind};
use super::cell::{Cell, Grid, name_of};
use super::flags::Shared;
use super::plugin_spec::PluginSpec;
use crate::plugins::{DEFAULT_POLICY, DEFAULT_REROUTER};
use crate::prompts::{self, PromptFlags};
use crate::sweep::{self, Candidate, Candidates};
use crate::terminal::Progress;
use crate::{load, plugins};

pub struct Sweep<'a> {
    shared: &'a Shared,
    flags: &'a Flags,
    /// What the cells have in common.
    base: Job,
}

impl<'a> Sweep<'a> {
    pub fn new(shared: &'a Shared, flags: &'a Flags, warmups: usize) -> Result<Self> {
        ensure!(shared.model.len() == 1, "a sweep takes one expert model, or several byte models");
        let mut model = shared.model_flags(&shared.model[0]);
        model.issue_all = flags.issue_all;
        model.prefill_chunk = flags.prefill_chunk.or(model.prefill_chunk);
        let base = Job {
            default_policy: default_policy(&model.source.model),
            model,
            generation: shared.generation.clone(),
            cache: PageCache::Cold,
            raw: shared.raw,
            policy: None,
            predictor: None,
            rerouter: None,
            runs: if flags.text.is_some() { Vec::new() } else { runs(&shared.prompts, warmups)? },
            text: flags.text.as_deref().map(Text::open).transpose()?,
        };
        Ok(Self { shared, flags, base })
    }
}

impl Benchmark for Sweep<'_> {
    fn kind(&self) -> Kind {
        if self.base.text.is_some() { Kind::Quality } else { Kind::Experts }
    }

    fn cells(&self, tag: &str) -> Result<Vec<Cell>> {
        let Self { shared, flags, .. } = self;
        let sandbox = plugins::sandbox(shared.plugins.limits.resolve(None))?;
        let mut candidates = sweep::candidates(&sandbox, &shared.plugins.specs)?;
        if shared.plugins.lossy && candidates.rerouters.is_empty() {
            let progress = &mut Progress::default();
            let model = Model::find(&self.base.model.source.model, &mut Reporter(progress))?;
            let name = DEFAULT_REROUTER.choose(&model);
            candidates.rerouters = sweep::bundled(&sandbox, &[name])?.rerouters;
        }
        if flags.pool.is_empty() {
            candidates.warn_if_default_is_named(self.base.default_policy);
        }
        let rerouters = rerouters(&candidates, shared.plugins.lossy)?;

        let mut grid = Grid::new(self.base.clone());
        grid.vary(&flags.capacity, |job, &capacity| {
            let (slots, preload, words) = match capacity {
                Capacity::Slots(slots) => (slots, false, format!("{slots} slots")),
                Capacity::All => (usize::MAX, true, "all resident".to_owned()),
            };
            (job.model.capacity, job.model.preload) = (Some(slots), preload);
            Some(words)
        })?;
        grid.vary(&shared.memory, |job, &bytes| {
            job.model.memory = Some(bytes);
            Some(BinaryBytes(bytes).to_string())
        })?;
        grid.vary(&flags.pool, |job, &pool| {
            job.model.pool = Some(pool);
            Some(format!("{} pool", name_of(pool)?))
        })?;
        grid.vary(&candidates.policies, |job, policy| {
            Some(job.policy.insert(plugin_spec(Some(policy))).label.clone())
        })?;
        grid.vary(&candidates.predictors, |job, predictor| {
            Some(job.predictor.insert(plugin_spec(predictor.as_ref())).label.clone())
        })?;
        grid.vary(&rerouters, |job, rerouter| {
            job.rerouter = rerouter.clone();
            Some(rerouter.as_ref().map_or("exact", |rerouter| &rerouter.label).to_owned())
        })?;
        grid.vary(&flags.m, |job, &m| {
            job.model.m = job.may_predict().then_some(m);
            job.model.m.map(|m| format!("m={m}"))
        })?;
        grid.vary(&shared.threads, |job, &threads| {
            job.model.threads = Some(threads);
            Some(format!("threads={threads}"))
        })?;
        grid.vary(&flags.prefetch_workers, |job, &workers| {
            job.model.prefetch_workers = workers;
            Some(format!("workers={workers}"))
        })?;
        grid.vary(&flags.cache, |job, &cache| {
            job.cache = cache;
            name_of(cache)
        })?;
        grid.vary(&flags.projections, |job, &projections| {
            job.model.projections = projections;
            name_of(projections)
        })?;
        grid.cells(tag)
    }

    /// Downloads and quantises the model here, so that no cell's memory pays for it, and a bad
    /// model is one error rather than a failure of every cell.
    fn prepare(&mut self) -> Result<()> {
        let model = &self.base.model.source.model;
        let progress = &mut Progress::default();
        ensure!(
            Model::locate(model, &mut Reporter(progress))?
                .model()
                .and_then(Model::expert_shape)
                .is_some(),
            "{model} has no experts; for a sweep of byte models, give it as NAME={model}"
        );
        load::source(model, &load::expert_options(&self.base.model))?
            .pack(&mut Reporter(progress))?;
        process::settled_memory();
        Ok(())
    }

    fn speed(&self, record: &Value) -> String {
        format!("{:.1} tok/s", record["gen_tps"].as_f64().unwrap_or_default())
    }
}

/// The policy that `run` would take, if the model is on disk. A label is not worth a download.
fn default_policy(model: &str) -> &'static str {
    let shape = || {
        let hub = Hub { offline: true, ..Hub::from_env().ok()? };
        Model::open(&hub.resolve(model, &mut NoProgress).ok()?).ok()?.expert_shape()
    };
    shape().map_or(DEFAULT_POLICY.few_experts, |shape| DEFAULT_POLICY.choose(shape))
}

/// Exact routing and then each rerouter, or nothing unless the sweep is lossy.
fn rerouters(candidates: &Candidates, is_lossy: bool) -> Result<Vec<Option<PluginSpec>>> {
    if is_lossy {
        let rerouters = candidates.rerouters.iter().map(|it| Some(plugin_spec(Some(it))));
        return Ok([None].into_iter().chain(rerouters).collect());
    }
    for Candidate { label, plugin, .. } in &candidates.rerouters {
        ensure!(
            plugin.roles().iter().any(|role| matches!(role, Role::Policy | Role::Predictor)),
            "plugin `{label}` is a rerouter, which changes the output; allow that with --lossy"
        );
    }
    Ok(Vec::new())
}

/// Warm-ups take the last prompts, so that the first measured one does not follow itself.
fn runs(flags: &PromptFlags, warmups: usize) -> Result<Vec<Run>> {
    let prompts = prompts::held_out(flags)?;
    let warming = prompts.iter().rev().cycle().take(warmups);
    let runs = warming.chain(&prompts).enumerate().map(|(index, prompt)| Run {
        prompt: prompt.text.clone(),
        family: prompt.family.clone(),
        split: prompt.split.to_string(),
        warmup: index < warmups,
    });
    Ok(runs.collect())
}

fn plugin_spec(candidate: Option<&Candidate>) -> PluginSpec {
    candidate.map_or_else(PluginSpec::none, |it| PluginSpec::new(&it.spec, &it.plugin))
}

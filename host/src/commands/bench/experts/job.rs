//! One cell of an expert model, and its measurement.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use titan::internal::EngineExt;
use titan::{Engine, Loader, Message, Prompt, ScoreOptions};

use super::page_cache::PageCache;
use super::text::Text;
use crate::cli::{GenerationFlags, ModelFlags, Projections};
use crate::commands::bench::cell;
use crate::commands::bench::plugin_spec::PluginSpec;
use crate::commands::bench::worker::Sink;
use crate::plugins::NO_PREDICTOR;
use crate::terminal::Progress;
use crate::{jsonl, load};

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub model: ModelFlags,
    pub generation: GenerationFlags,
    pub cache: PageCache,
    pub raw: bool,
    /// None leaves the role to `run`'s default.
    pub policy: Option<PluginSpec>,
    pub predictor: Option<PluginSpec>,
    /// The name of that default policy, for a cell without a measurement.
    #[serde(skip)]
    pub default_policy: &'static str,
    /// None routes exactly. This and `text` are left out when absent, so that older cells keep
    /// their ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerouter: Option<PluginSpec>,
    pub runs: Vec<Run>,
    /// What to score, in place of `runs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<Text>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub prompt: String,
    pub family: String,
    pub split: String,
    pub warmup: bool,
}

impl Job {
    pub fn may_predict(&self) -> bool {
        match &self.predictor {
            Some(predictor) => predictor.sha256.is_some(),
            None => !self.model.preload && self.rerouter.is_none(),
        }
    }

    fn flags(&self) -> ModelFlags {
        let mut flags = self.model.clone();
        flags.nocache = self.cache == PageCache::Cold;
        let spec = |plugin: &Option<PluginSpec>| plugin.as_ref().map(|plugin| plugin.spec.clone());
        let plugins = &mut flags.plugins;
        (plugins.lossy, plugins.rerouter) = (self.rerouter.is_some(), spec(&self.rerouter));
        if self.may_predict() {
            (plugins.policy, plugins.predictor) = (spec(&self.policy), spec(&self.predictor));
        } else {
            (plugins.policy, plugins.specs) = (spec(&self.policy), vec![NO_PREDICTOR.to_owned()]);
        }
        flags
    }

    fn plugin_specs(&self) -> impl Iterator<Item = &PluginSpec> {
        self.policy.iter().chain(&self.predictor).chain(&self.rerouter)
    }

    /// Fills or empties the page cache. It first refuses to measure something other than what the
    /// cell's records would say.
    fn prepare(&self, engine: &Engine) -> Result<()> {
        let (stats, status) = (engine.stats()?, engine.status()?);
        self.plugin_specs().try_for_each(|plugin| plugin.check(&stats))?;
        let experts = status.experts().context("the model has no experts")?;
        ensure!(
            self.cache == PageCache::Cold || !experts.direct_io,
            "--cache warm needs memory for the whole model; limit the slots with --capacity"
        );
        experts.files.iter().try_for_each(|path| self.cache.prepare(path))
    }
}

impl cell::Job for Job {
    fn settings(&self) -> Value {
        let Self { model, generation, policy, predictor, .. } = self;
        let plugins = self.plugin_specs().filter_map(PluginSpec::entry);
        json!({
            "backend": "titan",
            "model": model.source.model,
            "capacity": model.capacity.filter(|_| !model.preload),
            "memory_bytes": model.memory,
            "preload": model.preload,
            "pool": model.pool,
            "policy": policy.as_ref().map_or(self.default_policy, |policy| &policy.label),
            "predictor": predictor.as_ref().map(|predictor| &predictor.label),
            "lossy": self.rerouter.is_some(),
            "rerouter": self.rerouter.as_ref().map(|rerouter| &rerouter.label),
            "m": model.m,
            "issue_all": model.issue_all,
            "threads": model.threads,
            "prefetch_workers": model.prefetch_workers,
            "fused_upgate": model.projections == Projections::Fused,
            "cache": self.cache,
            "raw": self.raw,
            "max_tokens": generation.max_tokens,
            "ignore_eos": generation.ignore_eos,
            "temperature": jsonl::as_typed(generation.temperature),
            "seed": generation.seed,
            "plugins": plugins.collect::<Vec<_>>(),
        })
    }

    fn runs(&self) -> Vec<Value> {
        self.runs.iter().map(|run| json!(run)).chain(self.text.as_ref().map(Text::run)).collect()
    }
}

/// Loads the model and makes the job's runs. Experts stay in their slots from one to the next.
pub fn measure(job: &Job, sink: &mut Sink) -> Result<()> {
    let mut options = load::expert_options(&job.flags());
    options.raw = job.raw || job.text.is_some();
    let loader = load::open(&job.model.source.model, &options)?;
    match &job.text {
        Some(text) => score(job, text, loader, sink),
        None => answer(job, loader, sink),
    }
}

fn score(job: &Job, text: &Text, loader: Loader, sink: &mut Sink) -> Result<()> {
    let passage = text.passage(loader.tokenizer())?;
    let engine = load::finish(loader, passage.tokens().len())?;
    job.prepare(&engine)?;
    let mut options = ScoreOptions::default();
    options.stepwise = true;
    let score = engine.session()?.score(passage.clone(), &options, &mut Progress::default())?;
    let mut record = jsonl::score(&score, &passage, engine.tokenizer(), true);
    let own = json!({"cache": job.cache, "gen_tps": score.cost.tokens_per_second()});
    record.extend(jsonl::merge([own]));
    sink(record)
}

fn answer(job: &Job, loader: Loader, sink: &mut Sink) -> Result<()> {
    let tokenize = |run: &Run| loader.tokenizer().encode_chat(&[Message::user(&run.prompt)]);
    let prompts: Vec<_> = job.runs.iter().map(tokenize).collect::<Result<_, _>>()?;

    let engine = load::finish(loader, prompts.iter().map(Vec::len).max().unwrap_or(1))?;
    job.prepare(&engine)?;
    let mut session = engine.session()?;
    for (run, tokens) in job.runs.iter().zip(&prompts) {
        // Otherwise the KV cache would spare each prompt the template's opening.
        session.clear()?;
        let prompt = if job.raw { Prompt::Tokens(tokens) } else { Prompt::ChatTokens(tokens) };
        let generation = session.generate(prompt, &job.generation.options())?;
        let mut record = jsonl::generation(&job.generation.options(), &run.prompt, &generation);
        record.extend(jsonl::merge([json!({"cache": job.cache, "raw": job.raw})]));
        sink(record)?;
    }
    Ok(())
}

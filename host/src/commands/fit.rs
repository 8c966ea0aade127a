//! `fit`: a plugin trains itself, and is written out with what it learned.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::value_parser;
use indicatif::DecimalBytes;
use serde_json::{Value, json};
use titan_hooks::{CacheShape, ModelShape, Role, Signal, StageShape};
use titan_sandbox::{Dataset, Instance, Limits, Plugin};
use titan_trace::Trace;

use crate::cli::{Pool, size};
use crate::fit_split::FitSplit;
use crate::terminal::{self, interrupt};
use crate::traces::{self, TraceFlags};
use crate::{jsonl, plugins, text_file};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// What to fit: a .wasm file or a bundled name, then optionally :key=value,...
    #[arg(long, value_name = "SPEC")]
    plugin: String,
    #[command(flatten)]
    traces: TraceFlags,
    /// The texts for a chunker, in place of traces
    #[arg(long, value_name = "FILE", num_args = 1..)]
    #[arg(conflicts_with_all = ["files", "capacity", "pool", "m"])]
    text: Vec<PathBuf>,
    /// The fitted plugin to write
    #[arg(long, value_name = "FILE.wasm")]
    out: PathBuf,
    /// Fuel for the whole fit, roughly in instructions
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    #[arg(default_value_t = Limits::default().fit_fuel)]
    fit_fuel: u64,
    /// Memory for the plugin while it is fitted [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    fit_memory: Option<u64>,
    /// The slots for each layer that a policy is told of [default: half of the experts]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    capacity: Option<u32>,
    /// The pools that a policy is told of
    #[arg(long, ignore_case = true, default_value = "layer")]
    pool: Pool,
    /// The guesses for each layer that a predictor is told of [default: the model's top-k]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    m: Option<u32>,
    /// On a model of another shape, have the result start untrained rather than refuse to run
    #[arg(long)]
    any_model: bool,
    /// Print a JSON record
    #[arg(long)]
    json: bool,
}

pub fn execute(flags: &Flags) -> Result<()> {
    titan_files::check(&flags.out)?;
    let plugin = plugins::sandbox(limits(flags))?.load(&flags.plugin.parse()?)?;
    if !flags.text.is_empty() {
        let instance = start_on_text(&plugin)?;
        let texts = Texts(flags.text.iter().map(|path| read_text(path)).collect::<Result<_>>()?);
        let names: Vec<_> = flags.text.iter().map(|path| path.to_string_lossy()).collect();
        let bytes = texts.0.iter().map(Vec::len).sum();
        return fit(
            flags,
            &plugin,
            &instance,
            &texts,
            &[],
            ("bytes", bytes),
            json!({ "texts": names }),
        );
    }
    let traces = traces::open(&flags.traces)?;
    let names: Vec<_> = traces.iter().map(Trace::name).collect();
    let failure = || format!("cannot fit on the trace {}", names.join(" and "));
    let dataset = FitSplit::of(&traces).with_context(failure)?;
    let instance = start_on_experts(flags, &plugin, &traces).with_context(failure)?;
    let source = json!({"traces": names, "model": traces[0].model()});
    fit(flags, &plugin, &instance, &dataset, &traces, ("rows", dataset.rows()), source)
}

/// `source` has the record's fields for where the dataset came from.
fn fit(
    flags: &Flags,
    plugin: &Plugin,
    instance: &Instance,
    dataset: &dyn Dataset,
    traces: &[Trace],
    (unit, size): (&str, usize),
    source: Value,
) -> Result<()> {
    let start = Instant::now();
    let report = instance.fit(dataset)?;
    let seconds = start.elapsed().as_secs_f64();
    interrupt::check()?;
    traces::check_unchanged(traces)?;
    instance.write_fitted(&flags.out, flags.any_model)?;
    let bytes = flags.out.metadata()?.len();

    match flags.json {
        false => terminal::print(&format!("{report}\n"))?,
        true => terminal::print_json(&jsonl::merge([
            json!({
                "version": jsonl::VERSION,
                "kind": "fit",
                "plugin": plugin.label(),
                "parameters": plugin.parameters(),
                "sha256": plugin.sha256(),
                "sequences": dataset.sequences(),
                unit: size,
                "report": report,
                "time_s": seconds,
                "fuel": instance.usage().fuel,
                "out": flags.out.to_string_lossy(),
                "out_bytes": bytes,
            }),
            source,
        ]))?,
    }
    terminal::note(&format!(
        "wrote {} ({}), fitted in {seconds:.1} s | sequences: {}, {unit}: {size}",
        flags.out.display(),
        DecimalBytes(bytes),
        dataset.sequences(),
    ));
    Ok(())
}

fn limits(flags: &Flags) -> Limits {
    let defaults = Limits::default();
    let memory = flags.fit_memory.map_or(defaults.fit_memory_bytes, |bytes| bytes as usize);
    Limits { fit_fuel: flags.fit_fuel, fit_memory_bytes: memory, ..defaults }
}

struct Texts(Vec<Vec<u8>>);

impl Dataset for Texts {
    fn sequences(&self) -> u32 {
        self.0.len() as u32
    }

    fn bytes(&self, sequence: u32) -> Vec<u8> {
        self.0.get(sequence as usize).cloned().unwrap_or_default()
    }
}

fn read_text(path: &Path) -> Result<Vec<u8>> {
    text_file::read_raw(path).map(text_file::lenient)
}

/// An instance whose chunker has been told of one stage, and no model. It is asked for no decision,
/// so it may need any signal that chunkers have.
fn start_on_text(plugin: &Plugin) -> Result<Instance> {
    let named = format!("plugin `{}`", plugin.label());
    ensure!(
        plugin.roles().contains(&Role::Chunker),
        "--text is for chunkers, and {named} is not one"
    );
    let mut signals = plugin.needs()?;
    signals.retain(|need| matches!(need, Signal::Boundaries | Signal::Hidden | Signal::NextByte));
    let instance = plugin.instantiate(&signals)?;
    instance.chunker()?.init(StageShape { stage: 0, stages: 1, hidden_size: 0 }).context(named)?;
    Ok(instance)
}

/// An instance whose roles have been told of the traces' model.
fn start_on_experts(flags: &Flags, plugin: &Plugin, traces: &[Trace]) -> Result<Instance> {
    let is = |role| plugin.roles().contains(&role);
    let named = || format!("plugin `{}`", plugin.label());
    ensure!(
        is(Role::Policy) || is(Role::Predictor) || is(Role::Rerouter),
        "{} is a chunker, and a trace fits only the other roles; give it --text",
        named()
    );
    let instance = plugin.instantiate(&traces::signals(traces))?;
    let policy = is(Role::Policy).then(|| instance.policy()).transpose()?;
    let predictor = is(Role::Predictor).then(|| instance.predictor()).transpose()?;
    let rerouter = is(Role::Rerouter).then(|| instance.rerouter()).transpose()?;
    let model = traces[0].shape();
    if let Some(mut policy) = policy {
        policy.init(cache_shape(flags, model)).with_context(named)?;
    }
    if let Some(mut predictor) = predictor {
        let guesses = flags.m.unwrap_or(model.top_k).min(model.experts);
        predictor.init(model, guesses).with_context(named)?;
    }
    if let Some(mut rerouter) = rerouter {
        rerouter.init(model).with_context(named)?;
    }
    Ok(instance)
}

fn cache_shape(flags: &Flags, model: ModelShape) -> CacheShape {
    let slots = flags.capacity.unwrap_or(model.experts / 2).clamp(model.top_k, model.experts);
    let (pools, capacity) = match flags.pool {
        Pool::Layer => (model.layers, slots),
        Pool::Global => (1, slots * model.layers),
    };
    CacheShape { pools, capacity, model: Some(model) }
}

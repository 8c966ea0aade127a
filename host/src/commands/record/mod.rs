//! `record`: a routing trace of a model answering prompts, or reading texts.

mod inputs;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use clap::Args;
use indicatif::DecimalBytes;
use serde::Serialize;
use serde_json::json;
use titan::internal::batch::{Batch, BatchOptions, BatchSetup, Event};
use titan::internal::{EngineExt, StatsExt};
use titan::{Finish, Prompt};
use titan_trace::Writer;

use self::inputs::Input;
use crate::cli::{GenerationFlags, MAX_PARALLEL, ModelFlags, up_to};
use crate::prompts::{self, PromptFlags};
use crate::recording::SignalFlags;
use crate::terminal::{self, interrupt};
use crate::{jsonl, load, summary};

#[derive(Args)]
#[group(skip)]
#[command(mut_args(ModelFlags::hide_byte_flags))]
#[command(mut_arg("max_tokens", |flag| flag.default_value("128")))]
pub struct Flags {
    /// The trace to write
    #[arg(long, value_name = "FILE", default_value = "trace.safetensors")]
    out: PathBuf,
    #[command(flatten)]
    signals: SignalFlags,
    /// Trace these texts as if the model wrote them, in sequences of --max-tokens, instead of its
    /// answers. The last third of each is held out, unless --split names the split of all
    #[arg(long, value_name = "FILE", num_args = 1..)]
    #[arg(conflicts_with_all = ["prompts", "family", "system", "raw", "lossy"])]
    text: Vec<PathBuf>,
    /// The system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue each prompt as plain text, without the chat template
    #[arg(long)]
    raw: bool,
    /// The most prompts that are answered at once
    /// [default: as `serve` chooses, or 1 under --json]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_PARALLEL))]
    parallel: Option<usize>,
    /// Print a JSON record
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    prompts: PromptFlags,
    #[command(flatten)]
    generation: GenerationFlags,
    #[command(flatten)]
    pub model: ModelFlags,
}

/// What the live cache did in one phase, over all the prompts. The lookups of a step with several
/// tokens count as prefill.
#[derive(Default, Serialize)]
struct Counts {
    tokens: usize,
    #[serde(flatten)]
    lookups: Option<Lookups>,
}

#[derive(Serialize)]
struct Lookups {
    hits: u64,
    misses: u64,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let prompts = if flags.text.is_empty() { prompts::load(&flags.prompts)? } else { Vec::new() };
    let mut options = load::expert_options(&flags.model);
    options.raw = flags.raw || !flags.text.is_empty();
    // A record's counts are those that `simulate` gives, which shared steps would change.
    let parallel = flags.parallel.or(flags.json.then_some(1));
    // With nothing to reuse, each whole prompt is routed, and so is in the trace.
    let batching = BatchOptions { parallel, reuses_nothing: true, ..Default::default() };
    let setup = BatchSetup::new(batching, &mut options)?;
    let loader = load::open(&flags.model.source.model, &options)?;
    let mut inputs = inputs::of_texts(
        &flags.text,
        flags.generation.max_tokens,
        &flags.prompts,
        loader.tokenizer(),
    )?;
    for prompt in prompts {
        inputs.push(Input::of_prompt(prompt, flags.system.as_deref(), loader.tokenizer())?);
    }
    let longest = inputs.iter().map(|input| input.tokens.len()).max().unwrap_or(1);
    let engine = load::finish(loader, longest)?;
    for (number, input) in (1..).zip(&inputs) {
        let too_long = || match flags.text.is_empty() {
            true => format!("prompt {number} is too long"),
            false => "the sequences are too long; lower --max-tokens".to_owned(),
        };
        engine.check_length(input.tokens.len()).with_context(too_long)?;
    }

    let recording =
        flags.signals.recording(&engine.status()?).context("the model has no experts")?;
    let writer = Arc::new(Mutex::new(Writer::create(&flags.out, recording)?));
    let (observed, mut generation) = (writer.clone(), flags.generation.options());
    let max_tokens = flags.generation.max_tokens;
    if !flags.text.is_empty() {
        // A token is routed alike in a prompt and alone, so a text runs as a prompt, which is faster.
        generation.max_tokens = 1;
    }
    let stride = longest.saturating_add(generation.max_tokens).min(engine.context());
    engine.observe(Box::new(move |index, step| {
        lock(&observed).write_row(step, index * stride + step.position() as usize)
    }))?;
    let (mut batch, before) = (Batch::start(&engine, setup)?, engine.stats()?);
    let (mut prefill, mut decode) = (Counts::default(), Counts::default());
    let bar = terminal::count_bar("Recording", max_tokens.saturating_mul(inputs.len()), "tokens");
    let (mut rows, mut submitted, mut ended) = (vec![0; inputs.len()], 0, 0);
    while ended < inputs.len() {
        while submitted < inputs.len().min(ended + batch.sizes().parallel) {
            generation.seed = Some(flags.generation.seed.wrapping_add(submitted as u64));
            let prompt = engine
                .tokenizer()
                .prepare(Prompt::Tokens(&inputs[submitted].tokens), &generation)?;
            submitted = batch.submit(&prompt, &generation)? + 1;
        }
        let step = batch.step_unless(&|_| interrupt::is_pending())?;
        interrupt::check()?;
        for (index, event) in step.events {
            let Event::End(answer) = event else { continue };
            let answer = answer?.generation;
            if matches!(answer.finish, Finish::Context | Finish::Memory) {
                let number = index + 1;
                tracing::warn!(
                    "the answer to prompt {number} was cut short by --context or --memory"
                );
            }
            (rows[index], ended) = (answer.prefill.tokens + answer.decode.tokens, ended + 1);
            prefill.tokens += answer.prefill.tokens;
            decode.tokens += answer.decode.tokens;
            bar.inc(max_tokens as u64);
        }
    }
    drop(bar);
    for (index, input) in inputs.iter().enumerate() {
        let span = index * stride..index * stride + rows[index];
        lock(&writer).add_sequence(span, &input.family, input.split, input.prompt_tokens)?;
    }
    let bytes = lock(&writer).finish()?;
    let stats = engine.stats()?.after(&before);
    let lookups = stats.counters().cache;
    if flags.text.is_empty() {
        prefill.lookups =
            Some(Lookups { hits: lookups.prefill.hits, misses: lookups.prefill.misses });
        decode.lookups = Some(Lookups { hits: lookups.decode.hits, misses: lookups.decode.misses });
    } else {
        // The trace calls them decoded, so what the cache did for them as prompts says nothing of it.
        decode.tokens += std::mem::take(&mut prefill.tokens);
    }

    if flags.json {
        let result = json!({
            "trace": flags.out.to_string_lossy(),
            "trace_bytes": bytes,
            "sequences": inputs.len(),
            "max_tokens": max_tokens,
            "prefill": prefill,
            "decode": decode,
            "parallel": batch.sizes().parallel,
        });
        terminal::print_json(&jsonl::build("record", &engine.status()?, &stats, [result]))?;
    }
    let counts = match batch.sizes().parallel {
        1 => format!("prefill: {prefill} | decode: {decode}"),
        _ => format!("prefill: {} tokens | decode: {} tokens", prefill.tokens, decode.tokens),
    };
    terminal::note(&format!(
        "wrote {} ({}), sequences: {} | {counts}{}",
        flags.out.display(),
        DecimalBytes(bytes),
        inputs.len(),
        summary::lossy(&engine.status()?)
    ));
    Ok(())
}

fn lock(writer: &Mutex<Writer>) -> MutexGuard<'_, Writer> {
    writer.lock().unwrap_or_else(PoisonError::into_inner)
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} tokens", self.tokens)?;
        self.lookups.iter().try_for_each(|it| write!(f, ", {} hits, {} misses", it.hits, it.misses))
    }
}

//! `chunk`: where a text's chunks start.

mod record;
mod spans;
mod statistics;
mod view;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ColorChoice};
use itertools::Itertools;
use serde_json::json;
use titan::internal::{HasStatus, Reporter, chunk_without_model};
use titan::{Chunks, Passage, ScoreOptions};
use titan_files::{AtomicFile, Kind};

use crate::cli::{ModelFlags, narrowed};
use crate::jsonl::{self, Record};
use crate::terminal::{self, Progress};
use crate::{load, summary, sweep, text_file};
use statistics::Statistics;
use view::Panel;

#[derive(Args)]
#[group(skip)]
#[command(mut_args(ModelFlags::hide_expert_flags))]
#[command(mut_arg("model", |flag| {
    flag.default_value("").hide_default_value(true).help("An H-Net or a Bolmo [default: no model]")
}))]
#[command(mut_arg(
    "engine",
    narrowed("The back end that computes: auto, cpu or cuda; auto is cpu")
))]
#[command(mut_arg(
    "quant",
    narrowed("How to quantise the model: none, 16 or q8 [default: none, or 16 with cuda]")
))]
#[command(mut_arg("specs", |flag| flag.help(
    "A .wasm file or a bundled name, then optionally :key=value,...; give one chunker for all \
     stages, or one for each [default: the model's own, or else whitespace]"
)))]
pub struct Flags {
    /// The text; any bytes will do
    file: PathBuf,
    /// Take each --plugin as another way to cut the text, and show them side by side
    #[arg(long, requires = "specs")]
    compare: bool,
    /// Write a web page, and print only the statistics
    #[arg(long, value_name = "FILE.html")]
    html: Option<PathBuf>,
    /// Whether to shade the chunks, or to part them with │; auto shades on a terminal
    #[arg(long, value_name = "WHEN", ignore_case = true, default_value = "auto")]
    color: ColorChoice,
    /// Print a JSON record, with every chunk's offset
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

/// A text's chunks, and what is known of how they came about.
struct Outcome {
    chunks: Chunks,
    record: Record,
    /// The model's bits per byte, as a line for people.
    score_line: Option<String>,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let text = text_file::lenient(text_file::read_raw(&flags.file)?);
    ensure!(!text.is_empty(), "{} is empty", flags.file.display());
    flags.html.as_deref().map(titan_files::check).transpose()?;
    let model = Some(&flags.model.source.model).filter(|model| !model.is_empty());
    let cut = |flags: &ModelFlags| match model {
        None => without_model(flags, &text),
        Some(_) => with_model(flags, &text),
    };
    let outcomes: Vec<_> = alternatives(flags)?.iter().map(cut).collect::<Result<_>>()?;
    let statistics =
        |it: &Outcome| it.chunks.stages.iter().map(|it| Statistics::of(it, &text)).collect();
    let statistics: Vec<Vec<_>> = outcomes.iter().map(statistics).collect();
    let panels: Vec<_> =
        outcomes.iter().zip(&statistics).flat_map(|(it, all)| panels(it, all)).collect();
    if let Some(path) = &flags.html {
        let name = flags.file.file_name().unwrap_or_default().display();
        let title = model.map_or(name.to_string(), |model| format!("{name} on {model}"));
        let mut file = AtomicFile::create(path, Kind::Output)?;
        let page = view::page(&title, &text, &panels, flags.compare);
        in_batches(page, |batch| file.append(batch.as_bytes()))?;
        file.commit()?;
        terminal::note(&format!("wrote {}", path.display()));
    }

    if flags.json {
        let file = json!({"file": flags.file.to_string_lossy(), "bytes": text.len()});
        return outcomes.iter().zip(&statistics).try_for_each(|(outcome, statistics)| {
            let record = jsonl::merge([outcome.record.clone().into(), file.clone()]);
            terminal::print_json(&record::with_chunks(record, &outcome.chunks, statistics))
        });
    }
    let shaded = terminal::wants_colour(flags.color);
    if flags.html.is_none() && flags.compare {
        in_batches(view::line_by_line(&text, &panels, shaded), terminal::print_styled)?;
    } else if flags.html.is_none() {
        for panel in &panels {
            in_batches(view::terminal(&text, panel.stage, shaded), terminal::print_styled)?;
        }
    }
    let mut lines = panels.iter().flat_map(|it| [Some(&*it.heading), it.score_line]).flatten();
    lines.try_for_each(|line| terminal::print(&format!("{line}\n")))
}

/// The flags of each way to cut the text.
fn alternatives(flags: &Flags) -> Result<Vec<ModelFlags>> {
    if !flags.compare {
        return Ok(vec![flags.model.clone()]);
    }
    let alone = |spec| {
        let mut model = flags.model.clone();
        model.plugins.specs = vec![spec];
        model
    };
    Ok(sweep::expand(&flags.model.plugins.specs)?.into_iter().map(alone).collect())
}

/// One for each stage. The score goes with the last.
fn panels<'a>(
    outcome: &'a Outcome,
    statistics: &'a [Statistics],
) -> impl Iterator<Item = Panel<'a>> {
    let stages = &outcome.chunks.stages;
    stages.iter().zip(statistics).enumerate().map(|(index, (stage, statistics))| Panel {
        stage,
        heading: format!("stage {index}, {}: {statistics}", stage.chunker),
        score_line: outcome.score_line.as_deref().filter(|_| index + 1 == stages.len()),
    })
}

/// A view can be sixty times its text, so it is written as it is made.
fn in_batches(
    pieces: impl Iterator<Item = String>,
    mut write: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    pieces.chunks(1024).into_iter().try_for_each(|mut batch| write(&batch.join("")))
}

fn without_model(flags: &ModelFlags, text: &[u8]) -> Result<Outcome> {
    let progress = &mut Progress::default();
    let (chunks, plugins) =
        chunk_without_model(&load::options(flags), text, &mut Reporter(progress))?;
    let fields = json!({"model": null, "plugins": jsonl::plugins(&plugins)});
    Ok(Outcome { chunks, record: jsonl::merge([jsonl::header("chunk"), fields]), score_line: None })
}

fn with_model(flags: &ModelFlags, text: &[u8]) -> Result<Outcome> {
    let (name, mut options) = (&flags.source.model, load::options(flags));
    (options.score_only, options.raw) = (true, true);
    let loader = load::open(name, &options)?;
    ensure!(loader.reads_bytes(), "{name} has no chunks; --model takes an H-Net or a Bolmo here");
    let passage = Passage::from_text(loader.tokenizer(), text)?;
    let engine = load::finish(loader, passage.tokens().len())?;
    let score =
        engine.session()?.score(passage, &ScoreOptions::default(), &mut Progress::default())?;

    let (bits, caveats) = (score.bits_per_byte(), summary::caveats(&score));
    let status = score.status().clone();
    let chunks = score.chunks.context("the model gave no chunks")?;
    let fields = json!({"bits_per_byte": bits, "lookahead": chunks.used_lookahead});
    Ok(Outcome {
        chunks,
        record: jsonl::build("chunk", &status, &engine.stats()?, [fields]),
        score_line: bits.map(|it| format!("bits per byte: {it:.4}{caveats}")),
    })
}

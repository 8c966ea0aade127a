//! `score`: how well a model predicts a text.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use titan::internal::HasStatus;
use titan::{Passage, ScoreOptions, Tokenizer};

use crate::cli::ModelFlags;
use crate::terminal::{self, Progress};
use crate::{jsonl, load, summary, text_file};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// A text to score, in windows of --context tokens
    #[arg(long, value_name = "FILE", required_unless_present = "ids", conflicts_with = "ids")]
    text: Option<PathBuf>,
    /// The model's exact input, in place of a text
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    #[arg(value_parser = |id: &str| id.trim().parse::<u32>())]
    ids: Vec<u32>,
    /// Save the f32 tensor `logits`, [positions, vocabulary]
    #[arg(long, value_name = "FILE.safetensors")]
    logits: Option<PathBuf>,
    /// Feed one token at a time, as generation does: predictors run, and chunkers cannot peek
    #[arg(long)]
    stepwise: bool,
    /// Print a JSON record
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub model: ModelFlags,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let raw = flags.text.as_deref().map(text_file::read_raw).transpose()?;
    flags.logits.as_deref().map(titan_files::check).transpose()?;
    let mut options = load::options(&flags.model);
    (options.score_only, options.raw, options.skip_tokenizer) = (true, true, raw.is_none());
    let loader = load::open(&flags.model.source.model, &options)?;
    let passage = match flags.text.as_deref().zip(raw) {
        Some((path, raw)) => passage_of_file(loader.tokenizer(), path, raw)?,
        None => Passage::from_tokens(flags.ids.clone())?,
    };
    let mut session = load::finish(loader, passage.tokens().len())?.session()?;
    let mut scoring = ScoreOptions::default();
    (scoring.stepwise, scoring.logits) = (flags.stepwise, flags.logits.clone());
    let score = session.score(passage, &scoring, &mut Progress::default())?;

    let (status, cost) = (score.status(), &score.cost);
    if flags.json {
        let fields = json!({
            "stepwise": flags.stepwise,
            "positions": cost.tokens,
            "scored_tokens": score.scored_tokens,
            "scored_bytes": score.scored_bytes,
            "nll": score.nll,
            "perplexity": score.perplexity(),
            "bits_per_byte": score.bits_per_byte(),
            "lookahead": score.chunks.as_ref().is_some_and(|chunks| chunks.used_lookahead),
            "prompt_tps": cost.tokens_per_second(),
            "total_s": cost.time.as_secs_f64(),
            "bytes_per_token": cost.bytes_per_token(),
        });
        let chunks = score.chunks.as_ref().map(|chunks| jsonl::chunks(chunks, false));
        let own = [fields].into_iter().chain(chunks);
        terminal::print_json(&jsonl::build("score", status, &cost.stats, own))?;
    } else {
        let caveats = summary::caveats(&score);
        let show =
            |figure: Option<f64>| figure.map_or("n/a".into(), |it| format!("{it:.4}{caveats}"));
        let (perplexity, bits_per_byte) = (show(score.perplexity()), show(score.bits_per_byte()));
        let mut lines = format!("perplexity: {perplexity}\nbits per byte: {bits_per_byte}\n");
        let sizes = score.chunks.as_ref().map(summary::chunk_sizes);
        lines.extend(sizes.map(|sizes| format!("bytes per chunk: {sizes}\n")));
        terminal::print(&lines)?;
    }
    let (units, costs) =
        (summary::units(status.reads_bytes), summary::costs(status, cost, &cost.stats));
    terminal::note(&format!("scored: {} {units}, {costs}", score.scored_tokens));
    Ok(())
}

fn passage_of_file(tokenizer: &Tokenizer, path: &Path, raw: Vec<u8>) -> Result<Passage> {
    let text = text_file::for_model(tokenizer, raw).with_context(|| text_file::failure(path))?;
    ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(Passage::from_text(tokenizer, text)?)
}

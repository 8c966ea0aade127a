//! `score`: how well a model predicts a text.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use crate::cli::ModelFlags;
use crate::codec::Codec;
use crate::generate::Phase;
use crate::model::Source;
use crate::record::{self, Record};
use crate::scoring::Scoring;
use crate::{terminal, text_file};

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
    let logits = flags.logits.as_deref();
    logits.map(|path| titan_files::check(path, &flags.text)).transpose()?;
    let source = Source::fetch_to_score(&flags.model)?;
    let Input { tokens, text, bytes } = match flags.text.as_deref().zip(raw) {
        Some((path, raw)) => Input::of_file(&source.codec()?, path, raw)?,
        None => {
            let bytes = if source.reads_bytes() { flags.ids.len() - 1 } else { 0 };
            Input { tokens: flags.ids.clone(), text: None, bytes }
        }
    };
    let mut model = source.load_for(tokens.len())?;

    let (start, before) = (Instant::now(), model.work());
    let scoring = Scoring { text: text.as_deref(), stepwise: flags.stepwise, logits };
    let scores = scoring.run(&mut *model, &tokens)?;
    let work = model.work().since(&before);
    let phase = Phase { tokens: scores.positions, time: start.elapsed(), stats: work.stats };

    let scored = tokens.len() - 1;
    let perplexity = (scored > 0).then(|| (scores.nats / scored as f64).exp());
    let bits_per_byte = scores.bits_per_byte(bytes);
    let fields = json!({
        "stepwise": flags.stepwise,
        "positions": scores.positions,
        "scored_tokens": scored,
        "scored_bytes": (bytes > 0).then_some(bytes),
        "nll": scores.nats,
        "perplexity": perplexity,
        "bits_per_byte": bits_per_byte,
        "lookahead": scores.chunks.as_ref().is_some_and(|chunks| chunks.used_lookahead),
        "prompt_tps": phase.tokens_per_second(),
        "total_s": phase.time.as_secs_f64(),
        "bytes_per_token": phase.bytes_per_token(),
    });
    let chunks = scores.chunks.as_ref().map(|chunks| chunks.fields(false));
    let record = record::build("score", &*model, &work, [fields].into_iter().chain(chunks));
    if flags.json {
        terminal::print_json(&record)?;
    } else {
        let labels = labels(&record);
        let show =
            |figure: Option<f64>| figure.map_or("n/a".into(), |it| format!("{it:.4}{labels}"));
        let (perplexity, bits_per_byte) = (show(perplexity), show(bits_per_byte));
        let mut lines = format!("perplexity: {perplexity}\nbits per byte: {bits_per_byte}\n");
        lines.extend(scores.chunks.map(|it| format!("bytes per chunk: {}\n", it.rates())));
        terminal::print(&lines)?;
    }
    let line = model.summary(&phase, &work);
    terminal::note(&format!("scored: {scored} {}, {line}", model.units()));
    Ok(())
}

/// What must be said beside a record's score, if anything.
pub fn labels(record: &Record) -> String {
    let is_set = |field| record.get(field).is_some_and(|value| value == true);
    let mut faults = record.get("faults").and_then(Value::as_array).into_iter().flatten();
    let labels = [
        (is_set("lookahead"), " (with lookahead)"),
        (is_set("random_weights"), " (random weights)"),
        (faults.any(|fault| fault["role"] == "chunker"), " (after a chunker failed)"),
    ];
    labels.into_iter().filter_map(|(applies, label)| applies.then_some(label)).collect()
}

struct Input {
    tokens: Vec<u32>,
    text: Option<Vec<u8>>,
    /// Those that all but the first token spell, as nothing predicts that one; 0 if unknown.
    bytes: usize,
}

impl Input {
    fn of_file(codec: &Codec, path: &Path, raw: Vec<u8>) -> Result<Self> {
        let text = codec.read(raw).with_context(|| text_file::failure(path))?;
        ensure!(!text.is_empty(), "{} is empty", path.display());
        let tokens = codec.encode_to_score(&text)?;
        let first = codec.decode(tokens.get(..1).context("the text has no tokens")?)?;
        let bytes = text.strip_prefix(first.as_bytes()).unwrap_or(&text).len();
        Ok(Self { tokens, text: Some(text), bytes })
    }
}

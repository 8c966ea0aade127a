//! `score`: how well a model predicts some texts.

mod logprobs;
mod texts;

use std::collections::VecDeque;
use std::f64::consts::LN_2;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args};
use titan::internal::EngineExt;
use titan::internal::{HasStatus, ScoreExt, SessionExt};
use titan::{Logprob, Passage, Score, ScoreOptions, Tokenizer};
use titan_report::statistics::{self, Estimate};

pub use self::texts::passage_of_file;
use self::texts::{Passages, Texts};
use crate::cli::ModelFlags;
use crate::terminal::{self, Progress, interrupt};
use crate::{jsonl, load, summary};

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("input").required(true).args(["text", "texts", "ids"])))]
pub struct Flags {
    /// Texts to score, each on its own and in windows of --context tokens
    #[arg(long, value_name = "FILE", num_args = 1..)]
    text: Vec<PathBuf>,
    /// A file with a text on each line, or JSON Lines with the field `text`
    #[arg(long, value_name = "FILE")]
    texts: Option<PathBuf>,
    /// The model's exact input, in place of a text
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    #[arg(value_parser = |id: &str| id.trim().parse::<u32>())]
    ids: Vec<u32>,
    /// Give each token's log probability, and the N likeliest tokens in its place
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "0")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=20))]
    logprobs: Option<usize>,
    /// Save the f32 tensor `logits`, [positions, vocabulary]
    #[arg(long, value_name = "FILE.safetensors")]
    logits: Option<PathBuf>,
    /// Feed one token at a time, as generation does: predictors run, and chunkers cannot peek;
    /// --lossy always does
    #[arg(long)]
    stepwise: bool,
    /// Print a JSON record of each text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub model: ModelFlags,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let texts = Texts::read(&flags.text, flags.texts.as_deref())?;
    ensure!(flags.logits.is_none() || texts.count() <= 1, "--logits takes only one text");
    flags.logits.as_deref().map(titan_files::check).transpose()?;
    let mut options = load::options(&flags.model);
    (options.score_only, options.raw, options.skip_tokenizer) = (true, true, texts.count() == 0);
    // No text has more tokens than bytes, but for those around it.
    let most_tokens = texts.longest_bytes().max(flags.ids.len());
    options.reserved_memory += texts.later_memory() as u64;
    options.reserved_memory +=
        flags.logprobs.map_or(0, |top| most_tokens * token_bytes(top)) as u64;

    let loader = load::open(&flags.model.source.model, &options)?;
    let tokenizer = loader.tokenizer().clone();
    let (passages, longest): (Passages, _) = match texts.count() {
        0 => {
            let passage = Passage::from_tokens(flags.ids.clone())?;
            (Box::new([Ok((None, passage))].into_iter()), flags.ids.len())
        }
        _ => texts.tokenize(&tokenizer)?,
    };
    let engine = load::finish(loader, longest)?;
    let (mut session, chunk) = (engine.session()?, engine.status()?.prefill_chunk);
    let mut scoring = ScoreOptions::default();
    (scoring.stepwise, scoring.logits) = (flags.stepwise, flags.logits.clone());
    scoring.logprobs = flags.logprobs;

    let (mut total, is_one_of_many) = (Total::default(), passages.len() > 1);
    let (mut passages, mut ahead) = (passages.fuse(), VecDeque::<(_, Passage)>::new());
    loop {
        // Only the texts that could share the next step are held as tokens.
        while ahead.iter().map(|it| it.1.tokens().len()).sum::<usize>() < chunk
            && let Some(passage) = passages.next()
        {
            ahead.push_back(passage?);
        }
        interrupt::check()?;
        let texts = ahead.iter().map(|(_, passage)| passage);
        let scores = session.score_some(texts, &scoring, &mut Progress::default())?;
        if scores.is_empty() {
            break;
        }
        for ((source, passage), score) in ahead.drain(..scores.len()).zip(&scores) {
            if let Some(source) = source.as_ref().filter(|_| is_one_of_many && !flags.json) {
                terminal::print(&format!("{source}\n"))?;
            }
            let own_tokens = (scores.len() > 1).then_some(passage.tokens().len());
            report(flags, &tokenizer, source, (&passage, score), own_tokens)?;
            total.add(score);
        }
    }
    if is_one_of_many && !flags.json { terminal::print(&total.lines()) } else { Ok(()) }
}

/// The memory that one token's log probability takes, in a list that grows by doubling.
fn token_bytes(top: usize) -> usize {
    2 * size_of::<Logprob>() + 8 * top + 32
}

/// `own_tokens` is set if the text shared its step, and its cost, with others.
fn report(
    flags: &Flags,
    tokenizer: &Tokenizer,
    source: Option<String>,
    (passage, score): (&Passage, &Score),
    own_tokens: Option<usize>,
) -> Result<()> {
    let (status, cost) = (score.status(), &score.cost);
    let tokens = logprobs::Tokens { logprobs: &score.logprobs, tokenizer };
    if flags.json {
        let mut record = jsonl::score(score, passage, tokenizer, flags.stepwise);
        record.insert("source".into(), source.into());
        if let Some(tokens) = own_tokens {
            record.insert("positions".into(), tokens.into());
            record.insert("batch_positions".into(), cost.tokens.into());
        }
        match flags.logprobs {
            Some(_) => tokens.print_in(&record)?,
            None => terminal::print_json(&record)?,
        }
    } else {
        tokens.print_table()?;
        let mut lines =
            figures(score.perplexity(), score.bits_per_byte(), &summary::caveats(score));
        lines.extend(interval(score.windows()));
        let sizes = score.chunks.as_ref().map(summary::chunk_sizes);
        lines.extend(sizes.map(|sizes| format!("bytes per chunk: {sizes}\n")));
        lines.extend(summary::quality(score));
        terminal::print(&lines)?;
    }
    let (units, costs) =
        (summary::units(status.reads_bytes), summary::costs(status, cost, &cost.stats));
    terminal::note(&format!("scored: {} {units}, {costs}", score.scored_tokens));
    Ok(())
}

fn figures(perplexity: Option<f64>, bits_per_byte: Option<f64>, caveats: &str) -> String {
    let show = |figure: Option<f64>| figure.map_or("n/a".into(), |it| format!("{it:.4}{caveats}"));
    format!("perplexity: {}\nbits per byte: {}\n", show(perplexity), show(bits_per_byte))
}

/// The line for the perplexity's interval, if there are several windows.
fn interval(windows: &[(usize, f64)]) -> Option<String> {
    let Estimate { value, margin } =
        statistics::ratio(windows.iter().map(|&(tokens, nll)| [nll, tokens as f64]))?;
    let [low, high] = [value - margin?, value + margin?].map(f64::exp);
    Some(format!("95% interval: {low:.4} to {high:.4}, over {} windows\n", windows.len()))
}

/// Several texts together, in which each token counts the same.
#[derive(Default)]
struct Total {
    texts: usize,
    nll: f64,
    tokens: usize,
    bytes: usize,
    windows: Vec<(usize, f64)>,
    caveats: String,
}

impl Total {
    fn add(&mut self, score: &Score) {
        self.texts += 1;
        self.nll += score.nll;
        self.tokens += score.scored_tokens;
        self.bytes += score.scored_bytes.unwrap_or(0);
        self.windows.extend(score.windows().iter().filter(|window| window.0 > 0));
        self.caveats = summary::caveats(score);
    }

    fn lines(&self) -> String {
        let per = |count: usize| (count > 0).then(|| self.nll / count as f64);
        let (perplexity, bits) =
            (per(self.tokens).map(f64::exp), per(self.bytes).map(|it| it / LN_2));
        let interval = interval(&self.windows).unwrap_or_default();
        format!("all {} texts\n{}{interval}", self.texts, figures(perplexity, bits, &self.caveats))
    }
}

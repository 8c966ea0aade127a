//! The scoring loop.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::chunks::Chunks;
use crate::logits_file::LogitsFile;
use crate::logprobs::{Logprob, negative_log_probability};
use crate::model::{Model, SequenceId};
use crate::progress::{Reporter, Task, Unit};
use crate::quality::Comparison;
use crate::score::{Passage, Quality, Score, ScoreOptions};
use crate::stats::Phase;
use crate::windows::{Window, windows};

/// Runs a passage, whose ids are all in the vocabulary, through `sequence`.
pub fn score(
    model: &mut Model,
    sequence: SequenceId,
    passage: &Passage,
    options: &ScoreOptions,
    progress: &mut Reporter,
) -> Result<Score> {
    let (start, before) = (Instant::now(), model.stats());
    let windows = windows(model, sequence, passage)?;
    let positions = windows.iter().map(|window| window.inputs.len()).sum();
    let create = |path| LogitsFile::create(path, positions, model.vocabulary());
    let mut file = options.logits.as_deref().map(create).transpose()?;
    let compare = || Comparison::new(model.options().cache.as_deref(), model.vocabulary());
    let mut comparison = model.options().lossy.then(compare).transpose()?;

    let unit = if model.reads_bytes() { Unit::TextBytes } else { Unit::Tokens };
    progress.0.start(&Task { label: "Scoring".to_owned(), total: positions as u64, unit });
    let outcome =
        run(model, sequence, &windows, options, file.as_mut(), comparison.as_mut(), progress);
    progress.0.finish();
    let (tally, chunks) = outcome?;
    file.map(LogitsFile::finish).transpose()?;

    let stats = model.stats().since(&before);
    let time = start.elapsed() - comparison.as_ref().map(|it| it.overhead).unwrap_or_default();
    let quality = match comparison {
        Some(comparison) => {
            compare_exact(model, sequence, &windows, comparison, tally.nll, progress)?
        }
        None => None,
    };
    let cost = Phase { tokens: positions, time, stats };
    Ok(Score { chunks, quality, ..new_score(model, passage, tally, cost) })
}

/// How many tokens of several passages may share a step.
pub fn shared_tokens(model: &Model, options: &ScoreOptions) -> usize {
    let is_alone = options.stepwise || options.logits.is_some() || model.options().lossy;
    if is_alone { 0 } else { model.prefill_chunk().min(model.context()) }
}

/// Runs passages of at most [`shared_tokens`] in all in one step, and empties `sequence`.
pub fn score_together(
    model: &mut Model,
    sequence: SequenceId,
    passages: &[Passage],
    top: Option<usize>,
) -> Result<Vec<Score>> {
    let (start, before) = (Instant::now(), model.stats());
    let (vocabulary, input_ids) = (model.vocabulary(), model.input_ids());
    model.runtime.begin_sequence(sequence)?;
    let mut texts = Vec::new();
    let mut run = || {
        for passage in passages {
            texts.push((model.open()?, &passage.tokens[..]));
        }
        let mut tallies = vec![Tally::default(); texts.len()];
        model.runtime.score(&texts, usize::MAX, &mut |id, rows| {
            let index = texts.iter().position(|text| text.0 == id).context("no such text")?;
            let (tally, tokens) = (&mut tallies[index], texts[index].1);
            check_finite(rows)?;
            let mut pairs = rows.chunks(vocabulary).zip(&tokens[tally.tokens + 1..]);
            pairs.try_for_each(|(logits, &target)| tally.add(logits, target, top, input_ids))
        })?;
        let tokens = passages.iter().map(|passage| passage.tokens.len()).sum();
        let cost = Phase { tokens, time: start.elapsed(), stats: model.stats().since(&before) };
        let scores = passages.iter().zip(tallies).zip(&texts).map(|((passage, tally), text)| {
            Score { chunks: model.chunks(text.0), ..new_score(model, passage, tally, cost.clone()) }
        });
        Ok(scores.collect())
    };
    let scores = run();
    texts.into_iter().for_each(|(id, _)| model.close(id));
    scores
}

/// What has been scored of one passage.
#[derive(Clone, Default)]
struct Tally {
    tokens: usize,
    nll: f64,
    logprobs: Vec<Logprob>,
    /// The tokens and the `nll` of each window. It is empty if there was only one, in a shared step.
    windows: Vec<(usize, f64)>,
}

impl Tally {
    /// `top` is the number of alternatives, if log probabilities are wanted.
    fn add(
        &mut self,
        logits: &[f32],
        target: u32,
        top: Option<usize>,
        input_ids: usize,
    ) -> Result<()> {
        self.tokens += 1;
        self.nll += negative_log_probability(logits, target, input_ids);
        self.logprobs
            .extend(top.map(|top| Logprob::new(logits, target, top, input_ids)).transpose()?);
        Ok(())
    }
}

fn new_score(model: &Model, passage: &Passage, tally: Tally, cost: Phase) -> Score {
    let scored_bytes = passage.text_bytes.or(model.reads_bytes().then_some(tally.tokens));
    Score {
        nll: tally.nll,
        scored_tokens: tally.tokens,
        scored_bytes: scored_bytes.filter(|&bytes| bytes > 0),
        logprobs: tally.logprobs,
        windows: match tally.windows.is_empty() {
            true => vec![(tally.tokens, tally.nll)],
            false => tally.windows,
        },
        cost,
        chunks: None,
        quality: None,
        status: Arc::new(model.status()),
    }
}

/// Scores all the windows' targets, and returns their chunks too.
fn run(
    model: &mut Model,
    sequence: SequenceId,
    windows: &[Window],
    options: &ScoreOptions,
    mut file: Option<&mut LogitsFile>,
    mut comparison: Option<&mut Comparison>,
    progress: &mut Reporter,
) -> Result<(Tally, Option<Chunks>)> {
    let (vocabulary, input_ids) = (model.vocabulary(), model.input_ids());
    let (mut tally, mut chunks) = (Tally::default(), None::<Chunks>);
    // A rerouter is for decoding, and its decisions depend on what each token leaves in the slots.
    let stepwise = options.stepwise || comparison.is_some();
    progress.check()?;
    for window in windows {
        let (mut targets, before) = (window.targets.iter(), (tally.tokens, tally.nll));
        model.score(sequence, &window.inputs, stepwise, &mut |rows| {
            check_finite(rows)?;
            for (logits, &target) in rows.chunks(vocabulary).zip(&mut targets) {
                tally.add(logits, target, options.logprobs, input_ids)?;
                comparison.as_mut().map_or(Ok(()), |it| it.keep_rerouted(logits))?;
            }
            file.as_mut().map_or(Ok(()), |file| file.append(rows))?;
            progress.0.advance((rows.len() / vocabulary) as u64);
            progress.check()
        })?;
        if tally.tokens > before.0 {
            tally.windows.push((tally.tokens - before.0, tally.nll - before.1));
        }
        match (&mut chunks, model.chunks(sequence)) {
            (Some(all), Some(next)) => all.append(next),
            (all, first) => *all = first,
        }
    }
    Ok((tally, chunks))
}

/// Runs the windows again with exact routing. `nll` is what the rerouted pass gave.
fn compare_exact(
    model: &mut Model,
    sequence: SequenceId,
    windows: &[Window],
    mut comparison: Comparison,
    nll: f64,
    progress: &mut Reporter,
) -> Result<Option<Quality>> {
    let (vocabulary, input_ids, mut exact_nll) = (model.vocabulary(), model.input_ids(), 0.0);
    let total = windows.iter().map(|window| window.inputs.len() as u64).sum();
    progress.0.start(&Task { label: "Scoring exactly".to_owned(), total, unit: Unit::Tokens });
    let outcome = windows.iter().try_for_each(|window| {
        let mut targets = window.targets.iter();
        model.score_exactly(sequence, &window.inputs, &mut |rows| {
            check_finite(rows)?;
            for (logits, &target) in rows.chunks(vocabulary).zip(&mut targets) {
                exact_nll += negative_log_probability(logits, target, input_ids);
                comparison.compare_exact(logits, target)?;
            }
            progress.0.advance((rows.len() / vocabulary) as u64);
            progress.check()
        })
    });
    progress.0.finish();
    outcome.map(|()| comparison.finish(nll, exact_nll))
}

fn check_finite(logits: &[f32]) -> Result<()> {
    ensure!(
        logits.iter().all(|logit| logit.is_finite()),
        "the model's logits hold NaN or infinity"
    );
    Ok(())
}

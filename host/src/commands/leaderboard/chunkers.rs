//! The suite for chunkers, which needs a byte model and a text.

use std::f64::consts::LN_2;
use std::path::PathBuf;

use anyhow::{Context, Result};
use titan::ScoreOptions;
use titan::internal::ScoreExt;

use super::suites::Outcome;
use crate::cli::parse_flags;
use crate::commands::score::passage_of_file;
use crate::terminal::Progress;
use crate::{load, summary, text_file};

/// Each window is one sample for the intervals.
const WINDOW_BYTES: usize = 1024;

pub struct Chunking {
    model: String,
    path: PathBuf,
    text: Vec<u8>,
}

impl Chunking {
    pub fn new(model: &str, path: PathBuf) -> Result<Self> {
        Ok(Self { model: model.to_owned(), text: text_file::read_raw(&path)?, path })
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// The text's bits and bytes, with the chunker that the flag `plugin` names in every stage.
    pub fn score(&self, plugin: String) -> Result<Outcome> {
        let model = format!("--model={}", self.model);
        let words = [model, plugin, format!("--context={WINDOW_BYTES}"), "--strict".to_owned()];
        let mut options = load::options(&parse_flags(words)?);
        (options.score_only, options.raw) = (true, true);
        let loader = load::open(&self.model, &options)?;
        let passage = passage_of_file(loader.tokenizer(), &self.path, self.text.clone())?;
        let mut session = load::finish(loader, passage.tokens().len())?.session()?;
        let score = session.score(passage, &ScoreOptions::default(), &mut Progress::default())?;

        let chunks = score.chunks.as_ref().context("it is not a byte model")?;
        let size = chunks.stages.last().and_then(|stage| summary::bytes_per_chunk(chunks, stage));
        let caveats = summary::caveats(&score);
        Ok(Outcome {
            setting: size.map(|size| format!("{size:.2} bytes per chunk{caveats}")),
            terms: score.windows().iter().map(|&(bytes, nll)| [nll / LN_2, bytes as f64]).collect(),
        })
    }
}

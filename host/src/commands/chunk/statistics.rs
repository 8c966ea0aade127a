//! Figures for the sizes of chunks.

use std::fmt;

use serde::Serialize;
use titan::Stage;

use super::spans::{character_across, spans};

/// The sizes of one stage's chunks, in bytes. A percentile is that of the nearest rank.
#[derive(Serialize)]
pub struct Statistics {
    #[serde(skip)]
    chunks: usize,
    mean: f64,
    shortest: usize,
    median: usize,
    p95: usize,
    longest: usize,
    /// Chunks that start inside a UTF-8 character.
    inside_characters: usize,
}

impl Statistics {
    /// `text` is not empty.
    pub fn of(stage: &Stage, text: &[u8]) -> Self {
        let mut sizes: Vec<_> = spans(stage, text).map(|span| span.len()).collect();
        sizes.sort_unstable();
        let at = |percent: usize| sizes[(sizes.len() * percent).div_ceil(100).saturating_sub(1)];
        let severed = stage.starts.iter().filter_map(|&start| character_across(text, start));
        Self {
            chunks: sizes.len(),
            mean: text.len() as f64 / sizes.len() as f64,
            shortest: at(0),
            median: at(50),
            p95: at(95),
            longest: at(100),
            inside_characters: severed.count(),
        }
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { chunks, mean, shortest, median, p95, longest, inside_characters } = self;
        write!(
            f,
            "{chunks} chunk{}, {mean:.2} bytes per chunk (shortest {shortest}, median {median}, \
             95% within {p95}, longest {longest}), {inside_characters} inside a character",
            if *chunks == 1 { "" } else { "s" }
        )
    }
}

//! The sequences into which a trace's rows are cut.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

const MAX_FAMILY_CHARS: usize = 64;

/// One prompt and its answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub family: String,
    pub split: Split,
    pub rows: Range<usize>,
    /// How many of its first rows were prefilled. The rest were decoded one at a time.
    pub prompt_tokens: usize,
}

/// Whether `fit` may learn from a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Fit,
    Heldout,
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fit => "fit",
            Self::Heldout => "heldout",
        })
    }
}

impl FromStr for Split {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().replace(['-', '_', ' '], "").as_str() {
            "fit" | "train" => Ok(Self::Fit),
            "heldout" | "test" => Ok(Self::Heldout),
            _ => bail!("the split {text:?} is neither `fit` nor `heldout`"),
        }
    }
}

/// Refuses a name that could not label a row of a table.
pub fn check_family(family: &str) -> Result<()> {
    ensure!(
        (1..=MAX_FAMILY_CHARS).contains(&family.chars().count())
            && !family.contains(char::is_control),
        "a family's name takes 1 to {MAX_FAMILY_CHARS} printable characters"
    );
    ensure!(
        !family.eq_ignore_ascii_case("all"),
        "the family `all` is reserved for the sum of the families"
    );
    Ok(())
}

/// A sequence as the metadata lists it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub rows: usize,
    #[serde(default)]
    pub prompt_tokens: usize,
    pub family: Option<String>,
    pub split: Option<String>,
}

impl Entry {
    fn starting_at(self, start: usize) -> Result<Sequence> {
        let Self { rows, prompt_tokens, family, split } = self;
        ensure!(rows > 0, "it has no rows");
        ensure!(prompt_tokens <= rows, "it has {prompt_tokens} prompt tokens in {rows} rows");
        let family = family.unwrap_or_else(|| "general".to_owned());
        check_family(&family)?;
        let split = split.map_or(Ok(Split::Fit), |split| split.parse())?;
        Ok(Sequence { family, split, rows: start..start.saturating_add(rows), prompt_tokens })
    }
}

/// Cuts `rows` as `list` says. Without a list they are one sequence.
pub(crate) fn parse(list: Option<&str>, rows: usize) -> Result<Vec<Sequence>> {
    let entries = match list {
        Some(list) => serde_json::from_str(list).context("its `sequences` are invalid")?,
        None => vec![Entry { rows, prompt_tokens: 0, family: None, split: None }],
    };
    let mut sequences = Vec::with_capacity(entries.len());
    let mut end = 0;
    for (index, entry) in entries.into_iter().enumerate() {
        let sequence = entry.starting_at(end).with_context(|| format!("sequence {index}"))?;
        end = sequence.rows.end;
        sequences.push(sequence);
    }
    ensure!(end == rows, "its sequences add up to {end} rows, but `picks` has {rows}");
    Ok(sequences)
}

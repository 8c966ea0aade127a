use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

/// A snapshot's first line is these two words.
pub const MAGIC: &str = "titan-snapshot";
pub const VERSION: &str = "1";
const CONTEXT_LINES: usize = 3;

/// The first event at which two snapshots part.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// In the stored text, from 1.
    pub line: usize,
    /// The lines just before, on which they agree.
    pub context: Vec<String>,
    /// None where that snapshot has ended.
    pub stored: Option<String>,
    pub new: Option<String>,
}

impl Difference {
    /// Whether the two are of different runs, rather than of different decisions in one.
    pub fn is_in_settings(&self) -> bool {
        [&self.stored, &self.new]
            .iter()
            .all(|line| line.as_ref().is_none_or(|it| it.starts_with('#')))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context.iter().try_for_each(|line| writeln!(f, "          {line}"))?;
        writeln!(f, "- stored  {}", self.stored.as_deref().unwrap_or("(the end)"))?;
        writeln!(f, "+ new     {}", self.new.as_deref().unwrap_or("(the end)"))
    }
}

/// The numbered lines, without what editors add: a byte-order mark, blank lines and outer spaces.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    let lines = text.trim_start_matches('\u{feff}').split(line_end).map(str::trim);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

fn version(text: &str) -> Option<&str> {
    lines(text).next()?.1.strip_prefix(MAGIC).map(str::trim)
}

/// Whether `text` is a snapshot of any version.
pub fn is_snapshot(text: &str) -> bool {
    version(text).is_some()
}

/// None if the two hold the same decisions.
pub fn compare(stored: &str, new: &str) -> Result<Option<Difference>> {
    let version = version(stored)
        .with_context(|| format!("it is not a snapshot, which starts with `{MAGIC} {VERSION}`"))?;
    ensure!(
        version == VERSION,
        "its format is `{version:.20}`, but this build reads {VERSION}; it may need a newer titan-host"
    );
    let [stored, new]: [Vec<_>; 2] = [stored, new].map(|text| lines(text).collect());
    let same = stored.iter().zip(&new).take_while(|(a, b)| a.1 == b.1).count();
    let text = |&(_, line): &(usize, &str)| line.to_owned();
    Ok((same < stored.len().max(new.len())).then(|| Difference {
        line: stored.get(same).map_or_else(|| stored[same - 1].0 + 1, |&(number, _)| number),
        context: stored[same.saturating_sub(CONTEXT_LINES)..same].iter().map(text).collect(),
        stored: stored.get(same).map(text),
        new: new.get(same).map(text),
    }))
}

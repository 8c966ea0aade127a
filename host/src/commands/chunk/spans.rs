//! The bytes of chunks, and the characters that they cut.

use std::ops::Range;

use itertools::Itertools;
use titan::Stage;

/// Where each of a stage's chunks lies in `text`.
pub fn spans(stage: &Stage, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let edges = stage.starts.iter().copied().chain([text.len()]);
    edges.tuple_windows().map(|(start, end)| start..end)
}

/// The character that a cut at `offset` falls inside, and the offset of its end.
pub fn character_across(text: &[u8], offset: usize) -> Option<(char, usize)> {
    let at = |start: usize| {
        let piece = text[start..text.len().min(start + 4)].utf8_chunks().next()?;
        piece.valid().chars().next().map(|it| (it, start + it.len_utf8()))
    };
    (offset.saturating_sub(3)..offset).filter_map(at).find(|&(_, end)| end > offset)
}

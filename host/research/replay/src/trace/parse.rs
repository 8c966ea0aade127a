//! Chooses the reader for a trace's format.

use anyhow::{Result, bail, ensure};

use super::{MAX_TOKENS, Trace, frontier, json_lines, lines};
use crate::table::{Table, excerpt};

impl Trace {
    /// Tells the format from the text. `block_tokens` replaces the format's own size of a block.
    pub fn parse(text: &str, block_tokens: Option<usize>) -> Result<Self> {
        ensure!(
            block_tokens.is_none_or(|tokens| (1..=MAX_TOKENS).contains(&tokens)),
            "a block must have from 1 to {MAX_TOKENS} tokens"
        );
        let Some((number, first)) = lines(text).next() else { bail!("it has no requests") };
        let mut trace = if first.starts_with(['{', '[']) {
            json_lines::parse(text, block_tokens)?
        } else if let Some(table) = Table::find(text, frontier::ARRIVAL) {
            frontier::parse(&table, block_tokens)?
        } else {
            bail!(
                "line {number}: {} is neither a JSON object (Mooncake, Qwen-Bailian) \
                 nor a CSV heading with `{}` (Frontier)",
                excerpt(first),
                frontier::ARRIVAL
            );
        };
        ensure!(!trace.rows.is_empty(), "it has no requests");
        // A position among the ids must fit 32 bits.
        ensure!(trace.ids.len() < u32::MAX as usize, "it has over {} block ids", u32::MAX - 1);
        trace.rows.sort_by(|a, b| a.arrival_ms.total_cmp(&b.arrival_ms));
        trace.retime(1.0);
        Ok(trace)
    }
}

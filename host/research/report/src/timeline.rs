//! What became of each layer's picks, token by token.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const MAX_CELLS: usize = 1 << 16;
/// A cell's size in SVG units, the gap to its neighbours included.
const CELL: (usize, usize) = (14, 14);
const MARGIN_LEFT: usize = 46;
const MARGIN_TOP: usize = 4;
const MARGIN_BOTTOM: usize = 40;
const LABEL_EVERY: usize = 4;

/// The record's field for each outcome, which is also its class on the page. Bottom to top.
pub const OUTCOMES: [&str; 3] = ["misses", "prefetches", "hits"];

pub struct Timeline {
    pub label: String,
    layers: usize,
    /// [tokens, layers], in the order of `OUTCOMES`.
    cells: Vec<[u16; 3]>,
}

impl Timeline {
    /// Gives nothing for a timeline of no tokens.
    pub fn parse(label: String, timeline: &Value) -> Result<Option<Self>> {
        let tokens = timeline["hits"].as_array().map_or(0, Vec::len);
        let layers = timeline["hits"][0].as_array().map_or(0, Vec::len);
        let size = tokens.saturating_mul(layers);
        ensure!(size <= MAX_CELLS, "`timeline` has over {MAX_CELLS} cells");
        let mut cells = vec![[0; 3]; size];
        for (index, outcome) in OUTCOMES.into_iter().enumerate() {
            let counts = grid(&timeline[outcome], tokens, layers).with_context(|| {
                format!("`timeline.{outcome}` is not {tokens} rows of {layers} small counts")
            })?;
            cells.iter_mut().zip(counts).for_each(|(cell, count)| cell[index] = count);
        }
        Ok((size > 0).then_some(Self { label, layers, cells }))
    }

    /// In the order of `OUTCOMES`.
    pub fn totals(&self) -> [u64; 3] {
        [0, 1, 2].map(|index| self.cells.iter().map(|cell| u64::from(cell[index])).sum())
    }

    /// Each cell is a stacked bar. The page's style sheet has the colours.
    pub fn svg(&self) -> String {
        let tokens = self.cells.len() / self.layers;
        let (grid_width, grid_height) = (tokens * CELL.0, self.layers * CELL.1);
        let width = (MARGIN_LEFT + grid_width + CELL.0).max(160);
        let height = MARGIN_TOP + grid_height + MARGIN_BOTTOM;
        let mut svg = format!(
            "<svg class=\"timeline\" role=\"img\" aria-label=\"Layer by token\" width=\"{width}\" \
             height=\"{height}\" viewBox=\"-{MARGIN_LEFT} -{MARGIN_TOP} {width} {height}\">\n"
        );
        for (index, outcome) in OUTCOMES.into_iter().enumerate() {
            svg += &format!("<path class=\"{outcome}\" d=\"{}\"/>\n", self.bars(index));
        }
        for token in (0..tokens).step_by(LABEL_EVERY) {
            let (x, y) = (token * CELL.0 + CELL.0 / 2 - 1, grid_height + 13);
            svg += &format!("<text x=\"{x}\" y=\"{y}\">{token}</text>");
        }
        for layer in (0..self.layers).step_by(LABEL_EVERY) {
            svg += &format!("<text x=\"-13\" y=\"{}\">{layer}</text>", layer * CELL.1 + 10);
        }
        let (x, y) = (grid_width / 2, grid_height + 32);
        svg += &format!("\n<text x=\"{x}\" y=\"{y}\">Token decoded</text>");
        let x = grid_height / 2;
        svg + &format!(
            "<text transform=\"rotate(-90)\" x=\"-{x}\" y=\"-32\">Layer</text>\n</svg>\n"
        )
    }

    /// One outcome's part of every bar, as vertical strokes, which take the fewest bytes.
    fn bars(&self, outcome: usize) -> String {
        let full = (CELL.1 - 2) as f32;
        let mut path = String::new();
        for (index, cell) in self.cells.iter().enumerate().filter(|(_, cell)| cell[outcome] > 0) {
            let sum = |counts: &[u16]| counts.iter().copied().map(f32::from).sum::<f32>();
            let height = |counts| (sum(counts) / sum(cell) * full * 100.0).round() / 100.0;
            let (token, layer) = (index / self.layers, index % self.layers);
            let x = token * CELL.0 + CELL.0 / 2 - 1;
            let y = (layer * CELL.1) as f32 + full - height(&cell[..outcome]);
            path += &format!("M{x} {y}v-{}", height(&cell[outcome..=outcome]));
        }
        path
    }
}

fn grid(rows: &Value, tokens: usize, layers: usize) -> Option<Vec<u16>> {
    let mut counts = Vec::new();
    for row in rows.as_array().filter(|rows| rows.len() == tokens)? {
        for count in row.as_array().filter(|row| row.len() == layers)? {
            // pandas writes 3 as 3.0.
            let number = count.as_f64()?;
            counts.push(Some(number as u16).filter(|&count| f64::from(count) == number)?);
        }
    }
    Some(counts)
}

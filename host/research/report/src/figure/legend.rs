//! A legend in room of its own, below the plot, where it cannot cover data.

use super::axes::MARGIN;
use super::font::{self, LINE_HEIGHT};
use super::scene::{Align, Point, Scene};

pub const KEY_WIDTH: f32 = 20.0;
const INDENT: f32 = KEY_WIDTH + 4.0;
const GUTTER: f32 = 10.0;
const ROW_GAP: f32 = 1.5;

/// Makes the scene taller and writes the labels in as many columns as fit.
/// Returns where each label's key should start.
pub fn add(scene: &mut Scene, labels: &[&str]) -> Vec<Point> {
    if labels.is_empty() {
        return Vec::new();
    }
    let room = scene.width - 2.0 * MARGIN;
    let labels: Vec<_> = labels.iter().map(|label| font::wrap(label, room - INDENT)).collect();
    let column_width = |column: &[Vec<String>]| INDENT + font::widest(column.iter().flatten());
    let width = |rows| labels.chunks(rows).map(|c| column_width(c) + GUTTER).sum::<f32>() - GUTTER;
    let all = labels.len();
    // Columns of equal length are the likeliest to line up with the sweep's own structure.
    let fitting = || (1..=all).filter(|&rows| width(rows) <= room);
    let fewest = fitting().next().unwrap_or(all);
    let rows = fitting().take(3).find(|rows| all.is_multiple_of(*rows)).unwrap_or(fewest);

    let (top, mut x) = (scene.height + 2.0, (scene.width - width(rows)) / 2.0);
    let mut keys = Vec::new();
    for column in labels.chunks(rows) {
        let mut y = top;
        for lines in column {
            let height = lines.len() as f32 * LINE_HEIGHT;
            keys.push((x, y + LINE_HEIGHT / 2.0));
            scene.text(lines, (x + INDENT, y + height / 2.0), Align::Start);
            y += height + ROW_GAP;
        }
        scene.height = scene.height.max(y + MARGIN / 2.0);
        x += column_width(column) + GUTTER;
    }
    keys
}

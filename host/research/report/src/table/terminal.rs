//! Aligned plain text.

use unicode_width::UnicodeWidthStr;

use super::{Show, Table, View};
use crate::text::{printable, wrap};

const GAP: &str = "  ";
const PROSE_WIDTH: usize = 100;

pub fn render(table: &Table) -> String {
    let mut view = table.view(&[Show::IfRoom, Show::IfVaried]);
    view.rows.iter_mut().flatten().for_each(|cell| *cell = printable(cell));
    let headings: Vec<_> = view.columns.iter().map(|column| two_lines(&column.heading)).collect();
    let widths = widths(&view, &headings);
    let line = |cells: Vec<&str>| {
        let cells = cells.iter().zip(&widths).zip(&view.columns).map(|((cell, width), column)| {
            let padding = " ".repeat(width - cell.width());
            if column.is_numeric() { padding + cell } else { format!("{cell}{padding}") }
        });
        cells.collect::<Vec<_>>().join(GAP)
    };
    let groups = view.groups().into_iter().map(|(group, span)| {
        let group = printable(group);
        " ".repeat(span_width(&widths[span]) - group.width()) + &group
    });

    let mut lines = vec![table.title.to_owned()];
    lines.extend(prose(&view.caption));
    lines.push(groups.collect::<Vec<_>>().join(GAP));
    lines.extend([0, 1].map(|half| line(headings.iter().map(|h| h[half].as_str()).collect())));
    lines.push(widths.iter().map(|&width| "-".repeat(width)).collect::<Vec<_>>().join(GAP));
    lines.extend(view.rows.iter().map(|row| line(row.iter().map(String::as_str).collect())));
    lines.extend(table.notes.iter().flat_map(|note| prose(note)));
    let lines = lines.iter().map(|line| line.trim_end()).filter(|line| !line.is_empty());
    lines.map(|line| format!("{line}\n")).collect()
}

/// Breaking a heading at its last space keeps the table narrow.
fn two_lines(heading: &str) -> [String; 2] {
    let (upper, lower) = heading.rsplit_once(' ').unwrap_or(("", heading));
    [upper, lower].map(printable)
}

fn widths(view: &View, headings: &[[String; 2]]) -> Vec<usize> {
    let width = |(index, heading): (usize, &[String; 2])| {
        let cells = view.rows.iter().map(|row| &row[index]);
        cells.chain(heading).map(|text| text.width()).max().unwrap_or(0)
    };
    let mut widths: Vec<_> = headings.iter().enumerate().map(width).collect();
    for (group, span) in view.groups() {
        let lack = printable(group).width().saturating_sub(span_width(&widths[span.clone()]));
        widths[span.start] += lack;
    }
    widths
}

fn span_width(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GAP.len() * (widths.len() - 1)
}

fn prose(text: &str) -> Vec<String> {
    let mut lines = wrap(&printable(text), |line| line.width() <= PROSE_WIDTH - GAP.len());
    lines.iter_mut().skip(1).for_each(|line| line.insert_str(0, GAP));
    lines
}

//! Every column at full precision, for scripts and spreadsheets.

use super::{Cell, Show, Table};
use crate::text::printable;

pub fn render(table: &Table) -> String {
    let columns = || table.columns.iter().filter(|column| column.show != Show::NotCsv);
    let line = |fields: Vec<String>| fields.join(",") + "\n";
    let mut text = line(columns().map(|column| escape(&column.key)).collect());
    for row in 0..table.height() {
        let fields = columns().map(|column| match &column.cells[row] {
            Cell::Text(text) => escape(text),
            other => other.to_string(),
        });
        text += &line(fields.collect());
    }
    text
}

fn escape(text: &str) -> String {
    let mut field = printable(text);
    // A spreadsheet would run it as a formula.
    if field.trim_start().starts_with(['=', '+', '-', '@']) {
        field.insert(0, '\'');
    }
    match field.contains([',', ';', '"']) {
        true => format!("\"{}\"", field.replace('"', "\"\"")),
        false => field,
    }
}

//! Every column at full precision, for scripts and spreadsheets.

use super::{Cell, Table};
use crate::text::printable;

pub fn render(table: &Table) -> String {
    let columns = table.data();
    let line = |fields: Vec<String>| fields.join(",") + "\n";
    let mut text = line(columns.iter().map(|(key, _)| escape(key)).collect());
    for row in 0..table.height() {
        let fields = columns.iter().map(|(_, cells)| match &cells[row] {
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

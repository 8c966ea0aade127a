//! GitHub's Markdown.

use super::{Column, Show, Table};
use crate::text::printable;

pub fn render(table: &Table) -> String {
    let view = table.view(&[Show::IfVaried]);
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let heading = |column: &&Column| match &column.group {
        Some(group) => escape(&format!("{group}: {}", column.heading)),
        None => escape(&column.heading),
    };
    let rule = |column: &&Column| if column.is_numeric() { "---:" } else { "---" }.to_owned();

    let mut text = format!("## {}\n\n", table.title);
    if !view.caption.is_empty() {
        text += &format!("{}\n\n", escape(&view.caption));
    }
    text += &line(view.columns.iter().map(heading).collect());
    text += &line(view.columns.iter().map(rule).collect());
    for row in &view.rows {
        text += &line(row.iter().map(|cell| escape(cell)).collect());
    }
    for note in &table.notes {
        text += &format!("\n{}\n", escape(note));
    }
    text
}

fn escape(text: &str) -> String {
    let chars: Vec<_> = printable(text).chars().collect();
    let is_letter = |index: usize| chars.get(index).is_some_and(|c| c.is_alphanumeric());
    let mut escaped = String::new();
    for (index, &c) in chars.iter().enumerate() {
        // An underscore inside a word has no meaning, and names are full of them.
        let is_inside_word = index > 0 && is_letter(index - 1) && is_letter(index + 1);
        if r"\`*[]<>|~&$".contains(c) || (c == '_' && !is_inside_word) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

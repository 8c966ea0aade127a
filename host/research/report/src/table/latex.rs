//! Floats in the booktabs style, to `\input` into a paper.

use super::{Show, Table, View};
use crate::text::printable;

/// A float cannot break across pages, so a long table becomes several.
const ROWS_PER_FLOAT: usize = 36;
const MAX_HEADING: usize = 10;

pub fn render(table: &Table) -> String {
    let view = table.view(&[Show::IfVaried]);
    let floats = view.rows.len().div_ceil(ROWS_PER_FLOAT);
    let alignment: String =
        view.columns.iter().map(|column| if column.is_numeric() { 'r' } else { 'l' }).collect();

    let mut lines = vec![r"% Needs \usepackage{booktabs,graphicx}".to_owned()];
    for (number, rows) in (1..).zip(view.rows.chunks(ROWS_PER_FLOAT)) {
        let part = if floats > 1 { format!(" ({number} of {floats})") } else { String::new() };
        let caption = format!("{}{part}. {}", table.title, view.caption);
        lines.push(r"\begin{table}[htp]\centering\small".to_owned());
        lines.push(format!(r"\caption{{{}}}\smallskip", escape(caption.trim_end())));
        if number == 1 {
            lines.push(format!(r"\label{{tab:{}}}", table.name));
        }
        lines.push(r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%".to_owned());
        lines.push(format!(r"\begin{{tabular}}{{{alignment}}}"));
        lines.push(r"\toprule".to_owned());
        lines.extend(upper_headings(&view));
        lines.push(row(view.columns.iter().map(|column| heading(&column.heading))));
        lines.push(r"\midrule".to_owned());
        lines.extend(rows.iter().map(|cells| row(cells.iter().map(|cell| escape(cell)))));
        lines.extend([r"\bottomrule", r"\end{tabular}}"].map(str::to_owned));
        if number == floats && !table.notes.is_empty() {
            lines.push(r"\par\smallskip\footnotesize\raggedright".to_owned());
            lines.extend(table.notes.iter().map(|note| escape(note) + r"\par"));
        }
        lines.push(r"\end{table}".to_owned());
    }
    lines.join("\n") + "\n"
}

/// A long one takes two lines, so that the table shrinks less.
fn heading(text: &str) -> String {
    match text.rsplit_once(' ').filter(|_| text.len() > MAX_HEADING) {
        Some((upper, lower)) => format!(r"\shortstack[r]{{{}\\{}}}", escape(upper), escape(lower)),
        None => escape(text),
    }
}

fn row(cells: impl Iterator<Item = String>) -> String {
    cells.collect::<Vec<_>>().join(" & ") + r" \\"
}

fn upper_headings(view: &View) -> Option<String> {
    let (mut cells, mut rules) = (Vec::new(), String::new());
    for (group, span) in view.groups() {
        cells.push(format!(r"\multicolumn{{{}}}{{c}}{{{}}}", span.len(), escape(group)));
        if !group.is_empty() {
            rules += &format!(r"\cmidrule(lr){{{}-{}}}", span.start + 1, span.end);
        }
    }
    (!cells.is_empty()).then(|| format!("{} \\\\\n{rules}", cells.join(" & ")))
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => escaped.extend(['\\', c]),
            // At the start of a row, the `\\` before would take these as its own.
            '[' | '*' => escaped.extend(['{', c, '}']),
            '-' | '\'' if escaped.ends_with(c) => escaped.extend(['{', '}', c]),
            '\\' => escaped += r"\textbackslash{}",
            '±' => escaped += r"$\pm$",
            '~' => escaped += r"\textasciitilde{}",
            '^' => escaped += r"\textasciicircum{}",
            '`' => escaped += r"\textasciigrave{}",
            '<' => escaped += r"\textless{}",
            '>' => escaped += r"\textgreater{}",
            '|' => escaped += r"\textbar{}",
            '"' => escaped += r"\texttt{\char34}",
            _ => escaped.push(c),
        }
    }
    escaped
}

//! A table for the page.

use super::{Show, Table};
use crate::text::xml;

pub fn render(table: &Table) -> String {
    let view = table.view(&[Show::IfVaried]);
    let row = |tag: &str, cells: Vec<&String>| {
        let cells = cells.iter().zip(&view.columns).map(|(cell, column)| {
            let class = if column.is_numeric() { "" } else { r#" class="text""# };
            format!("<{tag}{class}>{}</{tag}>", xml(cell))
        });
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };

    let mut html = format!("<h3 id=\"{}\">{}</h3>\n", table.name, xml(table.title));
    if !view.caption.is_empty() {
        html += &format!("<p>{}</p>\n", xml(&view.caption));
    }
    html += "<div class=\"scroll\" tabindex=\"0\"><table>\n<thead>\n";
    let groups = view.groups().into_iter().map(|(group, span)| {
        format!(r#"<th class="group" colspan="{}">{}</th>"#, span.len(), xml(group))
    });
    let groups: String = groups.collect();
    if !groups.is_empty() {
        html += &format!("<tr>{groups}</tr>\n");
    }
    html += &row("th", view.columns.iter().map(|column| &column.heading).collect());
    html += "</thead>\n<tbody>\n";
    html.extend(view.rows.iter().map(|cells| row("td", cells.iter().collect())));
    html += "</tbody>\n</table></div>\n";
    html.extend(table.notes.iter().map(|note| format!("<p class=\"note\">{}</p>\n", xml(note))));
    html
}

//! The whole report as one HTML file, with no script and nothing to fetch.

use anyhow::Result;

use crate::figure::{Theme, svg};
use crate::sections::Section;
use crate::table;
use crate::text::xml;
use crate::timeline::{OUTCOMES, Timeline};

/// Each is some tens of kilobytes.
const MAX_TIMELINES: usize = 200;

const HEAD: &str = concat!(
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" ",
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
    "<title>TITAN report</title>\n<style>\n",
    include_str!("page.css"),
    "</style>\n</head>\n<body>\n<h1>TITAN report</h1>\n",
);

pub fn render(sections: &[Section], theme: &Theme) -> Result<String> {
    let mut html = format!("{HEAD}<nav>\n{}</nav>\n", contents(sections));
    for section in sections {
        html += &format!("<h2>{}</h2>\n<div class=\"figures\">\n", xml(section.title));
        for figure in &section.figures {
            let (picture, caption) = (svg::render(figure, theme)?, xml(&figure.caption));
            html += &format!("<figure>\n{picture}<figcaption>{caption}</figcaption>\n</figure>\n");
        }
        html += "</div>\n";
        html.extend(section.tables.iter().map(table::html::render));
        if !section.timelines.is_empty() {
            html += &timelines(&section.timelines);
        }
    }
    Ok(html + "</body>\n</html>\n")
}

fn contents(sections: &[Section]) -> String {
    let tables = sections.iter().flat_map(|section| &section.tables);
    let has_timelines = sections.iter().any(|section| !section.timelines.is_empty());
    let links = tables.map(|table| (table.name, table.title));
    let links = links.chain(has_timelines.then_some(("timelines", "Timelines")));
    links.map(|(id, title)| format!("<a href=\"#{id}\">{}</a>\n", xml(title))).collect()
}

fn timelines(timelines: &[Timeline]) -> String {
    let mut html = String::from(
        "<h3 id=\"timelines\">Simulated timelines</h3>\n\
         <p>The first tokens decoded. Each cell splits the experts that one layer picked for one \
         token into misses, prefetches that were used, and other hits.</p>\n",
    );
    let has_all_outcomes = |timeline: &Timeline| !timeline.totals().contains(&0);
    let open = timelines.iter().take(MAX_TIMELINES).position(has_all_outcomes).unwrap_or(0);
    for (index, timeline) in timelines.iter().take(MAX_TIMELINES).enumerate() {
        let key =
            |(outcome, total)| format!("<span class=\"key {outcome}\">{total} {outcome}</span>");
        html += &format!(
            "<details{}>\n<summary>{} <span class=\"keys\">{}</span></summary>\n\
             <div class=\"scroll\">{}</div>\n</details>\n",
            if index == open { " open" } else { "" },
            xml(&timeline.label),
            OUTCOMES.into_iter().zip(timeline.totals()).map(key).collect::<Vec<_>>().join(" "),
            timeline.svg(),
        );
    }
    if timelines.len() > MAX_TIMELINES {
        let all = timelines.len();
        html += &format!("<p class=\"note\">These are the first {MAX_TIMELINES} of {all}.</p>\n");
    }
    html
}

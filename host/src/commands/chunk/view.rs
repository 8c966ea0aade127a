//! Shows a text's chunks in a terminal, or as a self-contained web page.

use std::ops::Range;

use itertools::Itertools;
use titan::{Chunks, Stage};
use titan_report::{printable, xml};

use super::spans::{character_across, spans};

/// Pale backgrounds of the 256-colour palette, under black text.
const SHADES: [u8; 3] = [153, 223, 151];
const SEPARATOR: &str = "│";

const STYLE: &str = "\
body { font: 16px/1.5 system-ui, sans-serif; margin: 2rem auto; max-width: 64rem; padding: 0 1rem }
h2 { font-size: 1rem; font-weight: normal }
pre { font: 14px/1.7 ui-monospace, monospace; overflow-wrap: anywhere; white-space: pre-wrap }
span { background: #afd7ff; border-radius: 2px; color: #000 }
span:nth-child(3n + 2) { background: #ffd7af }
span:nth-child(3n) { background: #afd7af }
span:hover { outline: 1px solid }
";

/// Ends with a blank line.
pub fn terminal(text: &[u8], stage: &Stage, shaded: bool) -> String {
    let chunks = |line_break| spans(stage, text).map(move |span| spell(text, span, line_break));
    // A background that runs over a line break would fill the rest of the line.
    let shade = |(chunk, shade): (String, &u8)| {
        let paint = |line: &str| match line {
            "" => String::new(),
            line => format!("\x1b[38;5;16;48;5;{shade}m{line}\x1b[0m"),
        };
        chunk.split('\n').map(paint).join("\n")
    };
    let text = match shaded {
        true => chunks("↵\n").zip(SHADES.iter().cycle()).map(shade).collect(),
        false => chunks("\n").join(SEPARATOR),
    };
    format!("{}\n\n", text.strip_suffix('\n').unwrap_or(&text))
}

pub fn page(
    title: &str,
    text: &[u8],
    chunks: &Chunks,
    headings: &[String],
    score_line: Option<&str>,
) -> String {
    let title = xml(title);
    let mut page = format!(
        "<!doctype html>\n<meta charset=\"utf-8\">\n<title>{title}</title>\n\
         <style>\n{STYLE}</style>\n<h1>{title}</h1>\n"
    );
    page.extend(score_line.map(|score_line| format!("<p>{}</p>\n", xml(score_line))));
    for (stage, heading) in chunks.stages.iter().zip(headings) {
        page += &format!("<h2>{}</h2>\n<pre>", xml(heading));
        for span in spans(stage, text) {
            let shown = spell(text, span.clone(), "↵\n").replace('&', "&amp;").replace('<', "&lt;");
            page += &format!("<span title=\"{span:?}\">{shown}</span>");
        }
        page += "</pre>\n";
    }
    page
}

/// Control characters are spelt out, and so are the bytes of a character that is broken or cut.
/// One that is cut is named after its last byte, to keep the text readable.
fn spell(text: &[u8], span: Range<usize>, line_break: &str) -> String {
    let severed = character_across(text, span.start).filter(|&(_, end)| end <= span.end);
    let (opening, rest) = severed.map_or((String::new(), span.start), |(character, end)| {
        let name = printable(&character.to_string());
        (format!("{}⟨{name}⟩", text[span.start..end].escape_ascii()), end)
    });
    let line = |line: &str| line.split('\t').map(printable).join("\t");
    let piece = |piece: std::str::Utf8Chunk| {
        let valid = piece.valid().split('\n').map(line).join(line_break);
        format!("{valid}{}", piece.invalid().escape_ascii())
    };
    std::iter::once(opening).chain(text[rest..span.end].utf8_chunks().map(piece)).collect()
}

//! Shows a text's chunks in a terminal, or as a self-contained web page.

use std::iter::once;
use std::ops::Range;

use itertools::Itertools;
use titan::Stage;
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
body:has(.columns) { max-width: none }
.columns { display: grid; gap: 0 1.5rem; grid: auto auto / auto-flow minmax(16rem, 1fr) }
";

/// One stage's chunks, and what is said of them.
pub struct Panel<'a> {
    pub stage: &'a Stage,
    pub heading: String,
    pub score_line: Option<&'a str>,
}

/// A chunk, or the part of it in `span`, which may then continue one.
fn piece(text: &[u8], index: usize, span: Range<usize>, shaded: bool, is_parted: bool) -> String {
    // A background that runs over a line break would fill the rest of the line.
    let paint = |line: &str| match (line, SHADES[index % SHADES.len()]) {
        ("", _) => String::new(),
        (line, shade) => format!("\x1b[38;5;16;48;5;{shade}m{line}\x1b[0m"),
    };
    match shaded {
        true => spell(text, span, "↵\n").split('\n').map(paint).join("\n"),
        false => format!("{}{}", if is_parted { SEPARATOR } else { "" }, spell(text, span, "\n")),
    }
}

/// In pieces, which end with a blank line.
pub fn terminal(text: &[u8], stage: &Stage, shaded: bool) -> impl Iterator<Item = String> {
    let piece = move |(index, span)| piece(text, index, span, shaded, index > 0);
    let end = if text.ends_with(b"\n") { "\n" } else { "\n\n" };
    spans(stage, text).enumerate().map(piece).chain([end.to_owned()])
}

/// Each line of the text once for every panel, after its chunker's name. In pieces.
pub fn line_by_line(text: &[u8], panels: &[Panel], shaded: bool) -> impl Iterator<Item = String> {
    let width = panels.iter().map(|panel| panel.stage.chunker.len()).max().unwrap_or(0);
    let ends = text
        .split_inclusive(|&byte| byte == b'\n')
        .scan(0, |end, line| Some(std::mem::replace(end, *end + line.len())..*end));
    ends.flat_map(move |Range { start, end }| {
        let rows = panels.iter().flat_map(move |&Panel { stage, .. }| {
            let first = stage.starts.partition_point(|&it| it <= start);
            let cuts = stage.starts[first..].iter().copied().take_while(move |&it| it < end);
            let spans = once(start).chain(cuts).chain([end]).tuple_windows();
            let pieces = (first.saturating_sub(1)..).zip(spans).map(move |(index, (from, to))| {
                let is_parted = from > 0 && stage.starts.get(index) == Some(&from);
                piece(text, index, from..to, shaded, is_parted)
            });
            let line_break = if text[end - 1] == b'\n' { "" } else { "\n" };
            once(format!("{:width$}  ", stage.chunker)).chain(pieces).chain([line_break.to_owned()])
        });
        rows.chain(["\n".to_owned()])
    })
}

/// In pieces. The panels are one below another, or else `in_columns`.
pub fn page(
    title: &str,
    text: &[u8],
    panels: &[Panel],
    in_columns: bool,
) -> impl Iterator<Item = String> {
    let (title, class) = (xml(title), if in_columns { " class=\"columns\"" } else { "" });
    let head = format!(
        "<!doctype html>\n<meta charset=\"utf-8\">\n<title>{title}</title>\n\
         <style>\n{STYLE}</style>\n<h1>{title}</h1>\n<main{class}>\n"
    );
    let chunk = move |span: Range<usize>| {
        let shown = spell(text, span.clone(), "↵\n").replace('&', "&amp;").replace('<', "&lt;");
        format!("<span title=\"{span:?}\">{shown}</span>")
    };
    let sections = panels.iter().flat_map(move |Panel { stage, heading, score_line }| {
        let score = score_line.map(|line| format!("<p>{}</p>", xml(line))).unwrap_or_default();
        let heading = format!("<header><h2>{}</h2>{score}</header>\n<pre>", xml(heading));
        once(heading).chain(spans(stage, text).map(chunk)).chain(["</pre>\n".to_owned()])
    });
    once(head).chain(sections).chain(["</main>\n".to_owned()])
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
    once(opening).chain(text[rest..span.end].utf8_chunks().map(piece)).collect()
}

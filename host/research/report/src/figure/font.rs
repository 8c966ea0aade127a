//! The one font, which is built in, so that figures come out the same everywhere.

use std::sync::LazyLock;

use ttf_parser::{Face, GlyphId};

use crate::text::printable;

/// In points, as is every length in a figure.
pub const SIZE: f32 = 8.0;
pub const LINE_HEIGHT: f32 = 10.0;
/// How far above the baseline the middle of a line of text seems to be.
pub const MIDDLE: f32 = 2.8;
/// Tables have the rest of a longer label.
const MAX_LINES: usize = 6;

pub fn data() -> &'static [u8] {
    dejavu::sans::regular()
}

pub static FACE: LazyLock<Face> =
    LazyLock::new(|| Face::parse(data(), 0).expect("the built-in font is valid"));

/// A character that the font lacks gets its box.
pub fn glyph(c: char) -> GlyphId {
    FACE.glyph_index(c).unwrap_or_default()
}

/// In ems.
pub fn advance(glyph: GlyphId) -> f32 {
    f32::from(FACE.glyph_hor_advance(glyph).unwrap_or(0)) / f32::from(FACE.units_per_em())
}

pub fn width(text: &str) -> f32 {
    // A viewer of SVG finds a missing character elsewhere, and it may be a whole em wide.
    text.chars().map(|c| FACE.glyph_index(c).map_or(1.0, advance)).sum::<f32>() * SIZE
}

pub fn widest<'a>(lines: impl IntoIterator<Item = &'a String>) -> f32 {
    lines.into_iter().map(|line| width(line)).fold(0.0, f32::max)
}

/// Breaks a user's text into lines that fit: at a space if there is one, and otherwise anywhere.
pub fn wrap(text: &str, room: f32) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    for c in printable(text).chars() {
        line.push(c);
        if width(line.trim_end()) > room {
            if lines.len() + 1 == MAX_LINES {
                line.pop();
                line.pop();
                line.push('…');
                break;
            }
            let rest = line.split_off(line.rfind(' ').unwrap_or(line.len() - c.len_utf8()));
            lines.push(std::mem::replace(&mut line, rest.trim_start().to_owned()));
        }
    }
    lines.push(line);
    lines
}

//! A figure as a one-page PDF, with its font embedded as publishers require.
//!
//! krilla or svg2pdf could do this, at a cost in build time that `docs/report.md` gives.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use pdf_writer::types::{CidFontType, FontFlags, LineJoinStyle, SystemInfo, UnicodeCmap};
use pdf_writer::{Content, Name, Pdf, Rect, Ref, Str, TextStr};
use subsetter::GlyphRemapper;
use ttf_parser::GlyphId;

use super::font::{self, FACE};
use super::scene::{Align, Colour, Mark, Pen, Point};
use super::{Figure, Theme, layout};
use crate::text::printable;

const FONT: Name = Name(b"F1");
const IDENTITY: SystemInfo =
    SystemInfo { registry: Str(b"Adobe"), ordering: Str(b"Identity"), supplement: 0 };

pub fn render(figure: &Figure, theme: &Theme) -> Result<Vec<u8>> {
    let scene = layout::scene(figure, theme)?;
    let (mut content, mut subset) = (Content::new(), Subset::default());
    // A page's y points up, and a scene's down.
    content.transform([1.0, 0.0, 0.0, -1.0, 0.0, scene.height]);
    content.set_line_join(LineJoinStyle::RoundJoin);
    scene.marks.iter().for_each(|mark| draw(&mut content, &mut subset, mark));

    let (mut pdf, mut next) = (Pdf::new(), Ref::new(1));
    // The newest that pdfLaTeX includes without a warning.
    pdf.set_version(1, 5);
    let [catalog, pages, page, stream, info] = [(); 5].map(|()| next.bump());
    let font = subset.embed(&mut pdf, &mut next)?;
    pdf.catalog(catalog).pages(pages);
    pdf.pages(pages).kids([page]).count(1);
    let size = Rect::new(0.0, 0.0, scene.width, scene.height);
    pdf.page(page)
        .parent(pages)
        .media_box(size)
        .contents(stream)
        .resources()
        .fonts()
        .pair(FONT, font);
    pdf.stream(stream, &content.finish());
    pdf.document_info(info).title(TextStr(&printable(&figure.caption)));
    Ok(pdf.finish())
}

fn draw(content: &mut Content, subset: &mut Subset, mark: &Mark) {
    match mark {
        Mark::Line { points, .. } if points.len() < 2 => {}
        Mark::Line { points, pen } => _ = trace(content, points, pen).stroke(),
        Mark::Polygon { points, fill, pen } => {
            let [red, green, blue] = shares(*fill);
            content.set_fill_rgb(red, green, blue);
            trace(content, points, pen).close_fill_nonzero_and_stroke();
        }
        Mark::Text { text, at: (x, y), align, upward } => {
            let back = match align {
                Align::Start => 0.0,
                Align::Middle => font::width(text) / 2.0,
                Align::End => font::width(text),
            };
            let matrix = match upward {
                true => [0.0, -1.0, -1.0, 0.0, *x, y + back],
                false => [1.0, 0.0, 0.0, -1.0, x - back, *y],
            };
            content.set_fill_gray(0.0).begin_text().set_font(FONT, font::SIZE);
            content.set_text_matrix(matrix).show(Str(&subset.encode(text))).end_text();
        }
    }
}

fn trace<'a>(content: &'a mut Content, points: &[Point], pen: &Pen) -> &'a mut Content {
    let [red, green, blue] = shares(pen.colour);
    content.set_stroke_rgb(red, green, blue).set_line_width(pen.width);
    content.set_dash_pattern(pen.dashes.iter().copied(), 0.0);
    content.move_to(points[0].0, points[0].1);
    points[1..].iter().fold(content, |content, &(x, y)| content.line_to(x, y))
}

fn shares((red, green, blue): Colour) -> [f32; 3] {
    [red, green, blue].map(|level| f32::from(level) / 255.0)
}

/// The glyphs that the page uses, renumbered.
#[derive(Default)]
struct Subset {
    glyphs: GlyphRemapper,
    characters: BTreeMap<u16, char>,
}

impl Subset {
    fn encode(&mut self, text: &str) -> Vec<u8> {
        let encode = |c| {
            let id = self.glyphs.remap(font::glyph(c).0);
            self.characters.insert(id, if id == 0 { char::REPLACEMENT_CHARACTER } else { c });
            id.to_be_bytes()
        };
        text.chars().flat_map(encode).collect()
    }

    /// A subset's name starts with six capitals that tell it from others in the same paper.
    fn name(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.characters.hash(&mut hasher);
        let hash = hasher.finish().to_le_bytes();
        let tag: String = hash[..6].iter().map(|byte| char::from(b'A' + byte % 26)).collect();
        tag + "+DejaVuSans"
    }

    fn embed(&self, pdf: &mut Pdf, next: &mut Ref) -> Result<Ref> {
        let [font, cid_font, descriptor, file, to_unicode] = [(); 5].map(|()| next.bump());
        let name = self.name();
        let name = Name(name.as_bytes());
        pdf.type0_font(font)
            .base_font(name)
            .encoding_predefined(Name(b"Identity-H"))
            .descendant_font(cid_font)
            .to_unicode(to_unicode);
        let widths = self.glyphs.remapped_gids().map(|id| 1000.0 * font::advance(GlyphId(id)));
        pdf.cid_font(cid_font)
            .subtype(CidFontType::Type2)
            .base_font(name)
            .system_info(IDENTITY)
            .font_descriptor(descriptor)
            .cid_to_gid_map_predefined(Name(b"Identity"))
            .widths()
            .consecutive(0, widths);

        let scaled = |units: i16| 1000.0 * f32::from(units) / f32::from(FACE.units_per_em());
        let ttf_parser::Rect { x_min, y_min, x_max, y_max } = FACE.global_bounding_box();
        pdf.font_descriptor(descriptor)
            .name(name)
            .flags(FontFlags::SYMBOLIC)
            .bbox(Rect::new(scaled(x_min), scaled(y_min), scaled(x_max), scaled(y_max)))
            .italic_angle(0.0)
            .ascent(scaled(FACE.ascender()))
            .descent(scaled(FACE.descender()))
            .cap_height(scaled(FACE.capital_height().unwrap_or(FACE.ascender())))
            .stem_v(80.0)
            .font_file2(file);
        let program = subsetter::subset(font::data(), 0, &self.glyphs)?;
        pdf.stream(file, &program).pair(Name(b"Length1"), program.len() as i32);

        let mut cmap = UnicodeCmap::new(Name(b"Custom"), IDENTITY);
        self.characters.iter().for_each(|(&id, &c)| cmap.pair(id, c));
        pdf.cmap(to_unicode, &cmap.finish());
        Ok(font)
    }
}

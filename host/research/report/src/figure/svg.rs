//! A figure as SVG, for a file or inside the page.

use anyhow::Result;

use super::scene::{Align, Colour, Mark, Pen, Point, Scene};
use super::{Figure, Theme, font, layout};
use crate::text::xml;

pub fn render(figure: &Figure, theme: &Theme) -> Result<String> {
    let Scene { width, height, marks } = layout::scene(figure, theme)?;
    // The layout is for the first font, and the others are no wider.
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" width=\"{width}pt\" \
         height=\"{height}pt\" viewBox=\"0 0 {width} {height}\" font-size=\"{}\" \
         font-family=\"DejaVu Sans, Helvetica, Arial, sans-serif\" stroke-linejoin=\"round\">\n\
         <title>{}</title>\n<rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n",
        font::SIZE,
        xml(&figure.caption),
    );
    svg.extend(marks.iter().map(|mark| element(mark) + "\n"));
    Ok(svg + "</svg>\n")
}

fn element(mark: &Mark) -> String {
    match mark {
        Mark::Line { points, pen } => {
            format!(r#"<polyline points="{}" fill="none" {}/>"#, list(points), stroke(pen))
        }
        Mark::Polygon { points, fill, pen } => {
            format!(r#"<polygon points="{}" fill="{}" {}/>"#, list(points), hex(*fill), stroke(pen))
        }
        Mark::Text { text, at: (x, y), align, upward } => {
            let anchor = match align {
                Align::Start => "start",
                Align::Middle => "middle",
                Align::End => "end",
            };
            let place = match upward {
                true => format!(r#"transform="translate({x:.2} {y:.2}) rotate(-90)""#),
                false => format!(r#"x="{x:.2}" y="{y:.2}""#),
            };
            format!(r#"<text {place} text-anchor="{anchor}">{}</text>"#, xml(text))
        }
    }
}

fn list(points: &[Point]) -> String {
    points.iter().map(|(x, y)| format!("{x:.2},{y:.2}")).collect::<Vec<_>>().join(" ")
}

fn hex((red, green, blue): Colour) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn stroke(pen: &Pen) -> String {
    let solid = format!(r#"stroke="{}" stroke-width="{}""#, hex(pen.colour), pen.width);
    let dashes: Vec<_> = pen.dashes.iter().map(f32::to_string).collect();
    match dashes.is_empty() {
        true => solid,
        false => format!(r#"{solid} stroke-dasharray="{}""#, dashes.join(" ")),
    }
}

//! A picture as a list of marks, in points from the top left.

use super::font;

pub type Point = (f32, f32);
pub type Colour = (u8, u8, u8);

pub struct Scene {
    pub width: f32,
    pub height: f32,
    pub marks: Vec<Mark>,
}

pub enum Mark {
    Line {
        points: Vec<Point>,
        pen: Pen,
    },
    Polygon {
        points: Vec<Point>,
        fill: Colour,
        pen: Pen,
    },
    /// `at` is on the baseline. Text that is `upward` reads from bottom to top.
    Text {
        text: String,
        at: Point,
        align: Align,
        upward: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Pen {
    pub colour: Colour,
    pub width: f32,
    /// Lengths drawn and skipped in turn; empty for a solid line.
    pub dashes: &'static [f32],
}

impl Pen {
    pub fn solid(colour: Colour, width: f32) -> Self {
        Self { colour, width, dashes: &[] }
    }
}

#[derive(Clone, Copy)]
pub enum Align {
    Start,
    Middle,
    End,
}

impl Scene {
    pub fn new(width: f32, height: f32) -> Self {
        Self { width, height, marks: Vec::new() }
    }

    pub fn rectangle(&mut self, (left, top): Point, (right, bottom): Point, colour: Colour) {
        let points = vec![(left, top), (right, top), (right, bottom), (left, bottom)];
        let pen = Pen::solid((40, 40, 40), 0.3);
        self.marks.push(Mark::Polygon { points, fill: colour, pen });
    }

    /// A line between the ends of an interval, level or upright, with a cap across each.
    pub fn whisker(&mut self, [from, to]: [Point; 2], colour: Colour) {
        const CAP: f32 = 1.6;
        let (dx, dy) = if from.1 == to.1 { (0.0, CAP) } else { (CAP, 0.0) };
        let cap = |(x, y): Point| vec![(x - dx, y - dy), (x + dx, y + dy)];
        let pen = Pen::solid(colour, 0.5);
        let lines = [vec![from, to], cap(from), cap(to)];
        self.marks.extend(lines.map(|points| Mark::Line { points, pen }));
    }

    /// Lines of text, centred vertically on the point.
    pub fn text(&mut self, lines: &[String], (x, y): Point, align: Align) {
        let first = y + font::MIDDLE - (lines.len() as f32 - 1.0) * font::LINE_HEIGHT / 2.0;
        for (index, line) in lines.iter().enumerate() {
            let at = (x, first + index as f32 * font::LINE_HEIGHT);
            self.marks.push(Mark::Text { text: line.clone(), at, align, upward: false });
        }
    }
}

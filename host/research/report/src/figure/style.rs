//! Colours, markers and dashes that stay distinct in grey and to colour-blind readers.

use std::collections::HashSet;
use std::f32::consts::TAU;

use super::scene::{Colour, Mark, Pen, Point};
use super::{Series, Theme};

/// Okabe and Ito's palette, without the yellow, which is faint on white.
pub const COLOURS: [Colour; 7] = [
    (0, 114, 178),
    (213, 94, 0),
    (0, 158, 115),
    (0, 0, 0),
    (204, 121, 167),
    (230, 159, 0),
    (86, 180, 233),
];
/// Each a regular polygon: corners, turn in corners, and the radius that gives it a like weight.
const SHAPES: [(u8, f32, f32); 5] =
    [(24, 0.0, 2.2), (4, 0.5, 2.8), (3, 0.0, 3.1), (4, 0.0, 2.9), (3, 0.5, 3.1)];
/// Each shape comes filled and hollow.
const MARKERS: usize = 2 * SHAPES.len();
const DASHES: [&[f32]; 4] = [&[], &[4.0, 2.0], &[1.0, 1.5], &[5.0, 1.5, 1.0, 1.5]];

/// For areas. Neighbours differ in lightness.
pub fn fill(index: usize) -> Colour {
    COLOURS[[0, 5, 2, 6, 1, 4, 3][index % COLOURS.len()]]
}

/// A bar's colour. Black turns grey, so that a whisker shows on it.
pub fn pale(colour: Colour) -> Colour {
    if colour == (0, 0, 0) { (150, 150, 150) } else { colour }
}

#[derive(Clone, Copy)]
pub struct Style {
    pub pen: Pen,
    marker: usize,
}

impl Style {
    fn new(colour: usize, marker: usize, dashes: usize) -> Self {
        let (colour, dashes) = (COLOURS[colour % COLOURS.len()], DASHES[dashes % DASHES.len()]);
        Self { pen: Pen { colour, width: 1.0, dashes }, marker: marker % MARKERS }
    }

    /// A style for each series. No two are alike, up to ten of a colour.
    pub fn of_all(series: &[Series], theme: &Theme) -> Vec<Self> {
        let variants = numbered(series.iter().map(|series| &series.traits[1]));
        let has_variants = variants.iter().any(|&variant| variant > 0);
        let mut taken = HashSet::new();
        let style = |(series, variant): (&Series, usize)| {
            let colour = theme.colour(&series.traits[0]);
            // Where only subjects differ, their markers do too, for print in grey.
            let marker = if has_variants { variant } else { colour };
            let is_free = |shift: &usize| taken.insert((colour, (marker + shift) % MARKERS));
            let shift = (0..MARKERS).find(is_free).unwrap_or(0);
            Self::new(colour, marker + shift, variant + shift)
        };
        series.iter().zip(variants).map(style).collect()
    }

    pub fn marker(&self, (x, y): Point) -> Mark {
        let (corners, turn, radius) = SHAPES[self.marker % SHAPES.len()];
        let corner = |index: u8| {
            let (sin, cos) = (TAU * (f32::from(index) + turn) / f32::from(corners)).sin_cos();
            (x + radius * sin, y - radius * cos)
        };
        let is_filled = self.marker < SHAPES.len();
        Mark::Polygon {
            points: (0..corners).map(corner).collect(),
            fill: if is_filled { self.pen.colour } else { (255, 255, 255) },
            pen: Pen::solid(self.pen.colour, 0.7),
        }
    }
}

/// Numbers the distinct items in the order that they first appear.
pub fn numbered<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<usize> {
    let mut seen = Vec::new();
    let number = |item| {
        seen.iter().position(|earlier| *earlier == item).unwrap_or_else(|| {
            seen.push(item);
            seen.len() - 1
        })
    };
    items.map(number).collect()
}

//! Colours, markers and dashes that stay distinct in grey and to colour-blind readers.

use std::f32::consts::TAU;

use super::Series;
use super::scene::{Colour, Mark, Pen, Point};

/// Okabe and Ito's palette, without the yellow, which is faint on white.
const COLOURS: [Colour; 7] = [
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
/// More series than this share a colour by their first trait, and a marker by their second.
const MAX_UNGROUPED: usize = 5;
const DASHES: [&[f32]; 4] = [&[], &[4.0, 2.0], &[1.0, 1.5], &[5.0, 1.5, 1.0, 1.5]];

/// For areas. Neighbours differ in lightness.
pub fn fill(index: usize) -> Colour {
    COLOURS[[0, 5, 2, 6, 1, 4, 3][index % COLOURS.len()]]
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

    /// A style for each series. No two are alike, up to 70 of them.
    pub fn of_all(series: &[Series]) -> Vec<Self> {
        let [colours, markers] = [0, 1].map(|t| numbered(series.iter().map(|s| &s.traits[t])));
        let fits =
            |numbers: &[usize], styles| (1..styles).contains(numbers.iter().max().unwrap_or(&0));
        let pairs: Vec<_> = colours.iter().copied().zip(markers.iter().copied()).collect();
        let are_distinct = numbered(pairs.iter()).into_iter().eq(0..pairs.len());
        let is_crowded = series.len() > MAX_UNGROUPED;
        if is_crowded && are_distinct && fits(&colours, COLOURS.len()) && fits(&markers, MARKERS) {
            pairs.into_iter().map(|(colour, marker)| Self::new(colour, marker, marker)).collect()
        } else {
            (0..series.len()).map(|index| Self::new(index, index, index / COLOURS.len())).collect()
        }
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
fn numbered<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<usize> {
    let mut seen = Vec::new();
    let number = |item| {
        seen.iter().position(|earlier| *earlier == item).unwrap_or_else(|| {
            seen.push(item);
            seen.len() - 1
        })
    };
    items.map(number).collect()
}

//! From a figure's data to its marks.

use anyhow::Result;

use super::scene::Scene;
use super::{Figure, Plot, bars, lines};

pub fn scene(figure: &Figure) -> Result<Scene> {
    match &figure.plot {
        Plot::Lines(lines) => lines::draw(lines, false),
        Plot::LogLines(lines) => lines::draw(lines, true),
        Plot::Bars(bars) => bars::draw(bars),
    }
}

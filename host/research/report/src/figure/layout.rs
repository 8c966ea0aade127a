//! From a figure's data to its marks.

use anyhow::Result;

use super::scene::Scene;
use super::{Figure, Plot, Theme, bars, lines};

pub fn scene(figure: &Figure, theme: &Theme) -> Result<Scene> {
    match &figure.plot {
        Plot::Lines(lines) => lines::draw(lines, false, theme),
        Plot::LogLines(lines) => lines::draw(lines, true, theme),
        Plot::Bars(bars) => bars::draw(bars, theme),
    }
}

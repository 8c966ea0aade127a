//! Axes, ticks and the grid, which plotters lays out and a `Scene` takes down.

use std::convert::Infallible;
use std::ops::Range;

use anyhow::Result;
use plotters::coord::CoordTranslate;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters_backend::text_anchor::{HPos, VPos};
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingErrorKind,
};

use super::font;
use super::scene::{Align, Mark, Pen, Point, Scene};

/// The room that the x axis takes below the plot.
pub const X_AXIS_HEIGHT: f32 = 27.0;
pub const MARGIN: f32 = 5.0;
/// plotters counts in whole pixels, so ours are small.
const PIXELS_PER_POINT: f32 = 20.0;
const MAX_TICKS: usize = 8;

#[derive(Clone)]
pub struct Axis {
    pub label: String,
    pub range: Range<f64>,
    pub ticks: Vec<f64>,
    /// Whether the range and the ticks are logarithms, to base 10, of what the ticks say.
    pub is_log: bool,
}

impl Axis {
    pub fn new(label: &str, range: Range<f64>) -> Self {
        let ticks = RangedCoordf64::from(range.clone()).key_points(MAX_TICKS);
        Self { label: label.to_owned(), range, ticks, is_log: false }
    }

    /// Spans at least one power of ten, with ticks at the powers, and at 2 and 5 if there is room.
    pub fn of_logarithms(label: &str, logs: impl Iterator<Item = f64>) -> Self {
        let spans = logs.map(|log| (log, log));
        let (least, most) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.5, 0.5));
        let spare = ((most - least) / 15.0).max((1.0 - (most - least)) / 2.0);
        let (range, powers) = (least - spare..most + spare, most - least + 2.0 * spare);
        let multiples: &[f64] = if powers < 2.5 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let ticks = (range.start.floor() as i32..=range.end as i32)
            .step_by((powers / MAX_TICKS as f64).ceil() as usize)
            .flat_map(|power| multiples.iter().map(move |it| f64::from(power) + it.log10()))
            .filter(|tick| range.contains(tick))
            .collect();
        Self { label: label.to_owned(), range, ticks, is_log: true }
    }

    /// Spans the values with a little to spare, and from zero unless they are all far from it.
    pub fn around(label: &str, values: impl Iterator<Item = f64>) -> Self {
        let widen = |(least, most): (f64, f64), value: f64| (least.min(value), most.max(value));
        let (least, most) = values.fold((f64::INFINITY, 0.0), widen);
        let is_far = least > 0.4 * most && most - least > 1e-3 * most && most > 1e-6;
        let range = match is_far {
            true => least - (most - least) / 15.0..most + (most - least) / 15.0,
            false => least.min(0.0) * 1.05..if most > 1e-6 { most * 1.05 } else { 1.0 },
        };
        Self::new(label, range)
    }

    /// With as many decimals as any tick needs.
    fn tick_text(&self, tick: f64) -> String {
        if self.is_log {
            return match (tick + 1e-9).floor() {
                power @ -6.0..=6.0 => format!("{:.*}", -power as usize, 10f64.powf(tick)),
                _ => format!("{:.0e}", 10f64.powf(tick)),
            };
        }
        let is_whole = |number: f64| (number - number.round()).abs() <= 1e-6 * number.abs();
        let suffices = |&places: &i32| self.ticks.iter().all(|t| is_whole(t * 10f64.powi(places)));
        format!("{tick:.*}", (0..8).find(suffices).unwrap_or(8) as usize)
    }

    /// The room that it takes as a y axis.
    pub fn width(&self) -> f32 {
        let ticks: Vec<_> = self.ticks.iter().map(|&tick| self.tick_text(tick)).collect();
        font::widest(&ticks) + 19.0
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

/// Fills the scene with axes, leaving `left` for the y axis and `right` free.
/// Returns the map from data to the scene.
pub fn draw(
    scene: &mut Scene,
    [x, y]: [&Axis; 2],
    [left, right]: [f32; 2],
) -> Result<impl Fn(f64, f64) -> Point + use<>> {
    let area = scene.into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(pixels(MARGIN))
        .margin_right(pixels(MARGIN + right))
        .x_label_area_size(pixels(X_AXIS_HEIGHT - MARGIN / 2.0))
        .y_label_area_size(pixels(left))
        .build_cartesian_2d(x.clone(), y.clone())?;
    chart
        .configure_mesh()
        .bold_line_style(Color::stroke_width(&RGBColor(225, 225, 225), pixels(0.4)))
        .axis_style(Color::stroke_width(&BLACK, pixels(0.6)))
        .set_all_tick_mark_size(pixels(2.5))
        .x_label_formatter(&|&tick| x.tick_text(tick))
        .y_label_formatter(&|&tick| y.tick_text(tick))
        .x_desc(&x.label)
        .y_desc(&y.label)
        .draw()?;
    let coordinates = chart.as_coord_spec().clone();
    Ok(move |x, y| point(coordinates.translate(&(x, y))))
}

fn pixels(points: f32) -> u32 {
    (points * PIXELS_PER_POINT) as u32
}

fn point((x, y): BackendCoord) -> Point {
    (x as f32 / PIXELS_PER_POINT, y as f32 / PIXELS_PER_POINT)
}

type Drawn = Result<(), DrawingErrorKind<Infallible>>;

impl DrawingBackend for &mut Scene {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        (pixels(self.width), pixels(self.height))
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        Ok(())
    }

    fn draw_pixel(&mut self, at: BackendCoord, colour: BackendColor) -> Drawn {
        self.draw_line(at, (at.0 + 1, at.1), &colour)
    }

    fn draw_line<S: BackendStyle>(
        &mut self,
        from: BackendCoord,
        to: BackendCoord,
        style: &S,
    ) -> Drawn {
        self.draw_path([from, to], style)
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        path: I,
        style: &S,
    ) -> Drawn {
        let pen = Pen::solid(style.color().rgb, style.stroke_width() as f32 / PIXELS_PER_POINT);
        self.marks.push(Mark::Line { points: path.into_iter().map(point).collect(), pen });
        Ok(())
    }

    fn draw_text<S: BackendTextStyle>(&mut self, text: &str, style: &S, at: BackendCoord) -> Drawn {
        let align = match style.anchor().h_pos {
            HPos::Left => Align::Start,
            HPos::Center => Align::Middle,
            HPos::Right => Align::End,
        };
        let to_baseline = match style.anchor().v_pos {
            VPos::Top => 2.0 * font::MIDDLE,
            VPos::Center => font::MIDDLE,
            VPos::Bottom => 0.0,
        };
        let ((x, y), upward) = (point(at), matches!(style.transform(), FontTransform::Rotate270));
        let at = if upward { (x + to_baseline, y) } else { (x, y + to_baseline) };
        if !text.is_empty() {
            self.marks.push(Mark::Text { text: text.to_owned(), at, align, upward });
        }
        Ok(())
    }
}

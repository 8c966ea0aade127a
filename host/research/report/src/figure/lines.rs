//! Lines with markers.

use anyhow::Result;

use super::axes::{self, Axis};
use super::scene::{Mark, Pen, Scene};
use super::style::Style;
use super::{Lines, legend};

/// One column of a two-column paper, and the text width of a letter page.
const NARROW: (f32, f32) = (252.0, 180.0);
const WIDE: (f32, f32) = (468.0, 280.0);
const MAX_NARROW_SERIES: usize = 6;

pub fn draw(lines: &Lines, is_log: bool) -> Result<Scene> {
    let series = &lines.series;
    let (width, height) = if series.len() <= MAX_NARROW_SERIES { NARROW } else { WIDE };
    let mut scene = Scene::new(width, height);
    let points = || series.iter().flat_map(|series| &series.points);
    let levels = series.iter().filter_map(|series| series.level);
    let x = x_axis(&lines.x_label, points().map(|point| point.0).collect());
    let height = |y: f64| if is_log { (y > 0.0).then(|| y.log10()) } else { Some(y) };
    let heights = points().map(|point| point.1).chain(levels).filter_map(height);
    let y = match is_log {
        true => Axis::of_logarithms(&lines.y_label, heights),
        false => Axis::around(&lines.y_label, heights),
    };
    let place = axes::draw(&mut scene, [&x, &y], [y.width(), 2.0])?;

    let labels: Vec<_> = series.iter().map(|series| series.label.as_str()).collect();
    let keys = legend::add(&mut scene, &labels);
    let mut markers = Vec::new();
    for ((series, style), (left, middle)) in series.iter().zip(Style::of_all(series)).zip(keys) {
        let key = vec![(left, middle), (left + legend::KEY_WIDTH, middle)];
        let points: Vec<_> =
            series.points.iter().filter_map(|&(x, y)| Some(place(x, height(y)?))).collect();
        let pen =
            if points.is_empty() { Pen { dashes: &[7.0, 2.5], ..style.pen } } else { style.pen };
        if let Some(level) = series.level.and_then(height) {
            let points = vec![place(x.range.start, level), place(x.range.end, level)];
            scene.marks.push(Mark::Line { points, pen });
        }
        if !points.is_empty() {
            let in_key = (left + legend::KEY_WIDTH / 2.0, middle);
            markers.extend(points.iter().chain([&in_key]).map(|&at| style.marker(at)));
        }
        scene.marks.extend([points, key].map(|points| Mark::Line { points, pen }));
    }
    // On top, so that no line hides one.
    scene.marks.extend(markers);
    Ok(scene)
}

/// Has a tick at each value, unless they would crowd each other.
fn x_axis(label: &str, mut values: Vec<f64>) -> Axis {
    values.sort_by(f64::total_cmp);
    values.dedup();
    let (least, most) = (*values.first().unwrap_or(&0.0), *values.last().unwrap_or(&0.0));
    let span = (most - least).max(most.abs().max(1.0) / 100.0);
    let axis = Axis::new(label, least - span / 20.0..most + span / 20.0);
    // A measured value, such as a load, has more digits than a label needs.
    let scale = 10f64.powf((2.0 - span.log10().floor()).max(3.0));
    let rounded = |value: f64| (value * scale).round() / scale;
    match values.windows(2).all(|pair| pair[1] - pair[0] >= span / 12.0) {
        true => Axis { ticks: values.into_iter().map(rounded).collect(), ..axis },
        false => axis,
    }
}

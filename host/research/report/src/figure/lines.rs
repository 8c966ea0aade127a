//! Lines with markers.

use anyhow::Result;

use super::axes::{self, Axis};
use super::scene::{Mark, Pen, Scene};
use super::style::{Style, numbered};
use super::{Lines, Series, Theme, legend};

/// One column of a two-column paper, and the text width of a letter page.
const NARROW: (f32, f32) = (252.0, 180.0);
const WIDE: (f32, f32) = (468.0, 280.0);
const MAX_NARROW_SERIES: usize = 6;

pub fn draw(lines: &Lines, is_log: bool, theme: &Theme) -> Result<Scene> {
    let series = &lines.series;
    let usual = if series.len() <= MAX_NARROW_SERIES { NARROW } else { WIDE };
    let (width, height) = theme.size.unwrap_or(usual);
    let mut scene = Scene::new(width, height);
    let points = || series.iter().flat_map(|series| &series.points);
    let levels = series.iter().filter_map(|series| series.level);
    let x = x_axis(&lines.x_label, points().map(|point| point.0).collect());
    let height = |y: f64| if is_log { (y > 0.0).then(|| y.log10()) } else { Some(y) };
    // An interval may reach below 0 where the values cannot.
    let least = if points().all(|point| point.1 >= 0.0) { 0.0 } else { f64::MIN };
    let ends = series.iter().flat_map(|it| &it.whiskers).flat_map(|it| it.1).map(|y| y.max(least));
    let heights = points().map(|point| point.1).chain(levels).chain(ends).filter_map(height);
    let y = match is_log {
        true => Axis::of_logarithms(&lines.y_label, heights),
        false => Axis::around(&lines.y_label, heights),
    };
    let place = axes::draw(&mut scene, [&x, &y], [y.width(), 2.0])?;

    let labels: Vec<_> = series.iter().map(|series| series.label.as_str()).collect();
    let keys = legend::add(&mut scene, &labels);
    let mut markers = Vec::new();
    let styles = Style::of_all(series, theme).into_iter().zip(shifts(series, is_log));
    for ((series, (style, shift)), (left, middle)) in series.iter().zip(styles).zip(keys) {
        let key = vec![(left, middle), (left + legend::KEY_WIDTH, middle)];
        let shifted = |x, y| {
            let (x, y) = place(x, height(y)?);
            Some((x + shift, y))
        };
        let points: Vec<_> = series.points.iter().filter_map(|&(x, y)| shifted(x, y)).collect();
        for &(x, ends) in series.whiskers.iter().filter(|(_, [low, high])| low < high) {
            if let [Some(low), Some(high)] = ends.map(|y| shifted(x, y.max(least))) {
                scene.whisker([low, high], style.pen.colour);
            }
        }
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

/// How far each series moves sideways, in points, so that whiskers at one x stand side by side.
/// On a logarithmic axis a subject's lines are its percentiles, which lie apart, so they move together.
fn shifts(series: &[Series], is_log: bool) -> impl Iterator<Item = f32> {
    const PITCH: f32 = 3.5;
    const MAX_SPREAD: f32 = 16.0;
    let xs = |series: &Series| series.whiskers.iter().map(|it| it.0).collect::<Vec<_>>();
    let collide =
        series.windows(2).any(|pair| xs(&pair[0]).iter().any(|x| xs(&pair[1]).contains(x)));
    let key = |(index, it): (usize, &Series)| (it.traits[0].clone(), (!is_log).then_some(index));
    let places = numbered(series.iter().enumerate().map(key));
    let gaps = places.iter().copied().max().unwrap_or(0) as f32;
    let pitch = if collide { PITCH.min(MAX_SPREAD / gaps) } else { 0.0 };
    places.into_iter().map(move |place| (place as f32 - gaps / 2.0) * pitch)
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

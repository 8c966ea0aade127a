//! Stacked bars. They lie flat so that long labels read normally.

use anyhow::Result;

use super::axes::{self, Axis, MARGIN, X_AXIS_HEIGHT};
use super::scene::{Align, Scene};
use super::{Bars, Theme, font, legend, style};

const WIDTH: f32 = 468.0;
const MAX_LABEL_SHARE: f32 = 0.365;
const THICKNESS: f32 = 11.0;
const GAP: f32 = 5.0;

pub fn draw(Bars { x_label, parts, bars }: &Bars, theme: &Theme) -> Result<Scene> {
    let width = theme.size.map_or(WIDTH, |(width, _)| width);
    let label_width = MAX_LABEL_SHARE * width;
    let labels: Vec<_> = bars.iter().map(|bar| font::wrap(&bar.label, label_width)).collect();
    let lines = labels.iter().map(Vec::len).max().unwrap_or(1);
    let pitch = THICKNESS.max(lines as f32 * font::LINE_HEIGHT) + GAP;
    let mut scene = Scene::new(width, pitch * bars.len() as f32 + X_AXIS_HEIGHT + 1.5 * MARGIN);

    let ends = bars.iter().map(|bar| bar.lengths.iter().sum());
    let whiskers = bars.iter().filter_map(|bar| Some(bar.whisker?[1]));
    let x = Axis::around(x_label, ends.chain(whiskers).chain([0.0]));
    let y = Axis {
        label: String::new(),
        range: bars.len() as f64..0.0,
        ticks: Vec::new(),
        is_log: false,
    };
    let left = font::widest(labels.iter().flatten()) + GAP;
    let right = font::widest(bars.iter().map(|bar| &bar.remark)).min(label_width) + GAP;
    let place = axes::draw(&mut scene, [&x, &y], [left, right])?;

    for (row, (bar, label)) in bars.iter().zip(&labels).enumerate() {
        let (zero, middle) = place(0.0, row as f64 + 0.5);
        let (top, bottom) = (middle - THICKNESS / 2.0, middle + THICKNESS / 2.0);
        let mut sum = 0.0;
        for (part, &length) in bar.lengths.iter().enumerate().filter(|(_, length)| **length > 0.0) {
            let [from, to] = [sum, sum + length].map(|x| place(x, 0.0).0);
            let own = || style::pale(style::COLOURS[theme.colour(&bar.subject)]);
            let colour = if parts.is_empty() { own() } else { style::fill(part) };
            scene.rectangle((from, top), (to, bottom), colour);
            sum += length;
        }
        if let Some(ends) = bar.whisker {
            scene.whisker(ends.map(|x| (place(x.max(0.0), 0.0).0, middle)), (0, 0, 0));
        }
        scene.text(label, (zero - GAP, middle), Align::End);
        // Clear of the grid, and in a column.
        let remark = std::slice::from_ref(&bar.remark);
        scene.text(remark, (width - MARGIN, middle), Align::End);
    }

    let names: Vec<_> = parts.iter().map(String::as_str).collect();
    for (part, (left, middle)) in legend::add(&mut scene, &names).into_iter().enumerate() {
        let right = left + legend::KEY_WIDTH;
        scene.rectangle((right - 12.0, middle - 3.5), (right, middle + 3.5), style::fill(part));
    }
    Ok(scene)
}

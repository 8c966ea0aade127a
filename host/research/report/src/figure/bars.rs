//! Stacked bars. They lie flat so that long labels read normally.

use anyhow::Result;

use super::axes::{self, Axis, MARGIN, X_AXIS_HEIGHT};
use super::scene::{Align, Scene};
use super::{Bars, font, legend, style};

const WIDTH: f32 = 468.0;
const MAX_LABEL_WIDTH: f32 = 170.0;
const THICKNESS: f32 = 11.0;
const GAP: f32 = 5.0;

pub fn draw(Bars { x_label, parts, bars }: &Bars) -> Result<Scene> {
    let labels: Vec<_> = bars.iter().map(|bar| font::wrap(&bar.label, MAX_LABEL_WIDTH)).collect();
    let lines = labels.iter().map(Vec::len).max().unwrap_or(1);
    let pitch = THICKNESS.max(lines as f32 * font::LINE_HEIGHT) + GAP;
    let mut scene = Scene::new(WIDTH, pitch * bars.len() as f32 + X_AXIS_HEIGHT + 1.5 * MARGIN);

    let x = Axis::around(x_label, bars.iter().map(|bar| bar.lengths.iter().sum()).chain([0.0]));
    let y = Axis {
        label: String::new(),
        range: bars.len() as f64..0.0,
        ticks: Vec::new(),
        is_log: false,
    };
    let left = font::widest(labels.iter().flatten()) + GAP;
    let right = font::widest(bars.iter().map(|bar| &bar.remark)).min(MAX_LABEL_WIDTH) + GAP;
    let place = axes::draw(&mut scene, [&x, &y], [left, right])?;

    for (row, (bar, label)) in bars.iter().zip(&labels).enumerate() {
        let (zero, middle) = place(0.0, row as f64 + 0.5);
        let (top, bottom) = (middle - THICKNESS / 2.0, middle + THICKNESS / 2.0);
        let mut sum = 0.0;
        for (part, &length) in bar.lengths.iter().enumerate().filter(|(_, length)| **length > 0.0) {
            let [from, to] = [sum, sum + length].map(|x| place(x, 0.0).0);
            scene.rectangle((from, top), (to, bottom), style::fill(part));
            sum += length;
        }
        scene.text(label, (zero - GAP, middle), Align::End);
        // Clear of the grid, and in a column.
        let remark = std::slice::from_ref(&bar.remark);
        scene.text(remark, (WIDTH - MARGIN, middle), Align::End);
    }

    let names: Vec<_> = parts.iter().map(String::as_str).collect();
    for (part, (left, middle)) in legend::add(&mut scene, &names).into_iter().enumerate() {
        let right = left + legend::KEY_WIDTH;
        scene.rectangle((right - 12.0, middle - 3.5), (right, middle + 3.5), style::fill(part));
    }
    Ok(scene)
}

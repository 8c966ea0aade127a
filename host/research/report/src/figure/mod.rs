//! A figure as plain data. It is laid out once, as a `Scene`, which SVG and PDF both draw.

mod axes;
mod bars;
mod font;
mod layout;
mod legend;
mod lines;
pub mod pdf;
mod scene;
mod style;
pub mod svg;
mod theme;

pub use theme::Theme;

pub struct Figure {
    /// The stem of its files' names.
    pub name: String,
    /// For the page and the files' metadata. The picture has none, as a paper sets its own.
    pub caption: String,
    pub plot: Plot,
}

pub enum Plot {
    Lines(Lines),
    /// With a logarithmic y axis, which leaves out the points that are not above 0.
    LogLines(Lines),
    Bars(Bars),
}

pub struct Lines {
    pub x_label: String,
    pub y_label: String,
    pub series: Vec<Series>,
}

#[derive(Default)]
pub struct Series {
    pub label: String,
    /// The first, usually a plugin, picks the colour in every figure, and the second the marker.
    pub traits: [String; 2],
    /// In order of x.
    pub points: Vec<(f64, f64)>,
    /// The x of a point, and the ends of its interval in y.
    pub whiskers: Vec<(f64, [f64; 2])>,
    /// A baseline, drawn across the whole plot.
    pub level: Option<f64>,
}

/// Horizontal bars, each a stack of the same parts.
pub struct Bars {
    pub x_label: String,
    /// For the legend. A bar of one part needs none.
    pub parts: Vec<String>,
    pub bars: Vec<Bar>,
}

#[derive(Default)]
pub struct Bar {
    pub label: String,
    /// One for each part.
    pub lengths: Vec<f64>,
    /// Written at the end of the bar.
    pub remark: String,
    /// What picks the colour of a bar of one part, as a series' first trait does.
    pub subject: String,
    /// The ends of its length's interval.
    pub whisker: Option<[f64; 2]>,
}

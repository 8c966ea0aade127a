use serde::Serialize;

/// A piecewise linear function. It is constant below its first point, and proportional beyond its
/// last. Without points it is 0.
#[derive(Clone, Default, Serialize)]
pub struct Curve(Vec<(f64, f64)>);

impl Curve {
    /// Each x is above 0. Points with the same x are averaged.
    pub fn through(mut points: Vec<(f64, f64)>) -> Self {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mean = |same: &[(f64, f64)]| {
            (same[0].0, same.iter().map(|point| point.1).sum::<f64>() / same.len() as f64)
        };
        Self(points.chunk_by(|a, b| a.0 == b.0).map(mean).collect())
    }

    /// The sum is exact, since it has a point wherever one of the curves does.
    pub fn sum(curves: &[Self]) -> Self {
        let xs = curves.iter().flat_map(|curve| curve.0.iter().map(|point| point.0));
        Self::through(xs.map(|x| (x, curves.iter().map(|curve| curve.at(x)).sum())).collect())
    }

    pub fn scaled(mut self, x_factor: f64, y_factor: f64) -> Self {
        self.0.iter_mut().for_each(|(x, y)| (*x, *y) = (*x * x_factor, *y * y_factor));
        self
    }

    pub fn last_x(&self) -> Option<f64> {
        self.0.last().map(|point| point.0)
    }

    pub fn at(&self, x: f64) -> f64 {
        let (below, above) = self.0.split_at(self.0.partition_point(|point| point.0 <= x));
        match (below.last(), above.first()) {
            (Some((x0, y0)), Some((x1, y1))) => y0 + (y1 - y0) * (x - x0) / (x1 - x0),
            (Some((x0, y0)), None) => y0 * (x / x0),
            (None, Some(first)) => first.1,
            (None, None) => 0.0,
        }
    }
}

//! Affine quantisation, `weight = scale * q + bias`, fitted to each group by least squares.
//!
//! Spanning a group's minimum to its maximum spends levels on the rare extremes. So we try a few
//! narrower ranges, and refit the scale and bias to the levels that each one assigns.

use std::array::from_fn;

use anyhow::{Result, ensure};
use half::f16;

/// How far each end of the range is moved inwards, in levels. On Granite's weights a search
/// twenty times as large lowers the error by only 1% more.
const CLIPS: [f32; 3] = [0.0, 0.3, 0.6];
/// Sums run in this many lanes, in a fixed order: they vectorise, and every machine agrees.
const LANES: usize = 8;

/// Quantises a whole number of groups. Returns levels, scales and biases.
pub fn quantise(weights: &[f32], bits: usize, group: usize) -> Result<[Vec<u8>; 3]> {
    let limit = f16::MAX.to_f32();
    ensure!(
        weights.iter().fold(true, |all, weight| all & (weight.abs() <= limit)),
        "it has a weight that is not a number from -{limit} to {limit}"
    );
    Ok(match group {
        32 => quantise_groups::<32>(weights, bits),
        64 => quantise_groups::<64>(weights, bits),
        _ => unreachable!("no plan has groups of {group}"),
    })
}

fn quantise_groups<const N: usize>(weights: &[f32], bits: usize) -> [Vec<u8>; 3] {
    let [mut data, mut scales, mut biases] = [const { Vec::new() }; 3];
    for weights in weights.as_chunks::<N>().0 {
        let group = Group::new(weights, bits);
        let grid = group.best_grid();
        // Adding `ROUNDER` leaves a level in the low bits of the float.
        let levels = group.levels(grid).map(|level| (level + ROUNDER).to_bits() as u8);
        match bits {
            4 => data.extend(levels.as_chunks().0.iter().map(|[low, high]| low | high << 4)),
            _ => data.extend(levels),
        }
        scales.extend(f16::from_f32(grid.scale).to_le_bytes());
        biases.extend(f16::from_f32(grid.bias).to_le_bytes());
    }
    [data, scales, biases]
}

/// Adding and subtracting this rounds to an integer; `round` is a function call on plain x86-64.
const ROUNDER: f32 = (1 << 23) as f32;

/// The values that a group can take: `scale * q + bias`.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    bias: f32,
}

struct Fit {
    grid: Grid,
    mean_level: f32,
    /// How much of the weights' squared deviation the levels account for.
    explained: f32,
}

struct Group<'a, const N: usize> {
    weights: &'a [f32; N],
    mean: f32,
    top_level: f32,
}

impl<'a, const N: usize> Group<'a, N> {
    fn new(weights: &'a [f32; N], bits: usize) -> Self {
        let mean = reduce(weights, |a, b| a + b) / N as f32;
        Self { weights, mean, top_level: ((1 << bits) - 1) as f32 }
    }

    /// The best grid found whose scale and bias are both f16.
    fn best_grid(&self) -> Grid {
        let (low, high) = (reduce(self.weights, min), reduce(self.weights, max));
        let step = (high - low) / self.top_level;
        let clipped = |below: f32, above: f32| Grid {
            scale: step * (1.0 - (below + above) / self.top_level),
            bias: low + below * step,
        };
        let mut best = Fit { grid: clipped(0.0, 0.0), mean_level: 0.0, explained: 0.0 };
        for below in CLIPS {
            for above in CLIPS {
                let fit = self.refit(clipped(below, above));
                if fit.explained > best.explained {
                    best = fit;
                }
            }
        }
        let best = self.refit(best.grid);
        let scale = round_to_f16(best.grid.scale);
        let fitted = Grid { scale, bias: round_to_f16(self.mean - scale * best.mean_level) };

        // Near the ends of f16's range rounding can ruin the fit, but not a grid that spans the group.
        let spanning = Grid { scale: round_up_to_f16(step), bias: round_to_f16(low) };
        if self.error(fitted) < self.error(spanning) { fitted } else { spanning }
    }

    /// Assigns levels by `grid`, then regresses the weights on them.
    #[inline(always)]
    fn refit(&self, grid: Grid) -> Fit {
        let levels = self.levels(grid);
        let total = reduce(&levels, |a, b| a + b);
        let mean_level = total / N as f32;
        let variance = self.sum(|i| levels[i] * levels[i]) - total * mean_level;
        let covariance = self.sum(|i| levels[i] * (self.weights[i] - self.mean));
        let scale = if variance > 0.0 { covariance / variance } else { 0.0 };
        let grid = Grid { scale, bias: self.mean - scale * mean_level };
        Fit { grid, mean_level, explained: scale * covariance }
    }

    #[inline(always)]
    fn error(&self, grid: Grid) -> f32 {
        let levels = self.levels(grid);
        self.sum(|i| {
            let difference = grid.scale * levels[i] + grid.bias - self.weights[i];
            difference * difference
        })
    }

    /// The nearest level to each weight.
    #[inline(always)]
    fn levels(&self, grid: Grid) -> [f32; N] {
        let inverse = if grid.scale.is_normal() { grid.scale.recip() } else { 0.0 };
        from_fn(|i| {
            let level = (self.weights[i] - grid.bias) * inverse;
            min(max(level, 0.0), self.top_level) + ROUNDER - ROUNDER
        })
    }

    #[inline(always)]
    fn sum(&self, term: impl Fn(usize) -> f32) -> f32 {
        reduce::<N>(&from_fn(term), |a, b| a + b)
    }
}

#[inline(always)]
fn reduce<const N: usize>(values: &[f32; N], combine: impl Fn(f32, f32) -> f32) -> f32 {
    let chunks = values.as_chunks::<LANES>().0;
    let mut lanes = chunks[0];
    for chunk in &chunks[1..] {
        lanes = from_fn(|lane| combine(lanes[lane], chunk[lane]));
    }
    lanes[1..].iter().fold(lanes[0], |all, &lane| combine(all, lane))
}

// One instruction each, unlike `f32::min` and `f32::max`, which look after NaN.
fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

fn round_to_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

/// For a value that is not negative.
fn round_up_to_f16(value: f32) -> f32 {
    let nearest = f16::from_f32(value);
    f16::from_bits(nearest.to_bits() + u16::from(nearest.to_f32() < value)).to_f32()
}

#[cfg(test)]
mod tests;

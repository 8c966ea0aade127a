//! The search for the highest load that a server sustains.

use anyhow::Result;

/// The search ends when the ratio of the bracket's ends is below this.
const MAX_BRACKET_RATIO: f64 = 1.01;
/// Below this, no sample differs from the next.
const MIN_RHO: f64 = f64::EPSILON / 4.0;

/// The highest `rho` found to pass, and the lowest above it found to fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bracket {
    pub passes: Option<f64>,
    /// None if the whole trace passes.
    pub fails: Option<f64>,
}

/// Halves `rho` from 1 until it passes, then bisects. Coming from above keeps clear of the
/// smallest samples, where one long prompt can decide a percentile.
pub fn highest_load(mut passes: impl FnMut(f64) -> Result<bool>) -> Result<Bracket> {
    let (mut low, mut fails) = (1.0_f64, None);
    while !passes(low)? {
        fails = Some(low);
        if low < MIN_RHO {
            return Ok(Bracket { passes: None, fails });
        }
        low = rounded(low / 2.0);
    }
    while let Some(high) = fails.as_mut().filter(|high| **high >= MAX_BRACKET_RATIO * low) {
        let middle = rounded(low.midpoint(*high));
        *(if passes(middle)? { &mut low } else { high }) = middle;
    }
    Ok(Bracket { passes: Some(low), fails })
}

/// Rounds to four digits, so that a table shows exactly the `rho` that was run.
fn rounded(rho: f64) -> f64 {
    format!("{rho:.3e}").parse().unwrap_or(rho)
}

//! 95% intervals for figures that are made of sums, such as a rate or a ratio of two rates.
//!
//! Tokens of one sequence resemble each other, and so do the runs of one round. So the jackknife
//! leaves out a whole sequence or a whole round at a time, and the two variances are joined as in
//! Cameron, Gelbach and Miller's multiway clustering.

use std::collections::BTreeMap;

/// One sequence in one round.
#[derive(Clone, Copy, Debug)]
pub struct Observation<const N: usize> {
    pub sequence: usize,
    pub round: usize,
    pub sums: [f64; N],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// Half of the interval's width. There is none without two sequences or two rounds.
    pub margin: Option<f64>,
}

impl Estimate {
    /// Whether the interval leaves out 0.
    pub fn is_significant(&self) -> bool {
        self.margin.is_some_and(|margin| self.value.abs() > margin)
    }
}

/// The multiple of a standard error that makes a margin, given plenty of observations.
pub const NORMAL_95: f64 = 1.96;

/// The sum of the first terms divided by that of the second, from one round of sequences.
pub fn ratio(sequences: impl IntoIterator<Item = [f64; 2]>) -> Option<Estimate> {
    estimate(&one_round(sequences), |[above, below]| above / below)
}

/// By what share a ratio exceeds that of a baseline on the same sequences, whose terms come last.
pub fn change(sequences: impl IntoIterator<Item = [f64; 4]>) -> Option<Estimate> {
    estimate(&one_round(sequences), relative_change)
}

pub(crate) fn relative_change([above, below, base_above, base_below]: [f64; 4]) -> f64 {
    (above / below) / (base_above / base_below) - 1.0
}

fn one_round<const N: usize>(sums: impl IntoIterator<Item = [f64; N]>) -> Vec<Observation<N>> {
    let observation = |(sequence, sums)| Observation { sequence, round: 0, sums };
    sums.into_iter().enumerate().map(observation).collect()
}

/// `statistic` of the observations' totals. It is none where that is not a finite number.
pub fn estimate<const N: usize>(
    observations: &[Observation<N>],
    statistic: impl Fn([f64; N]) -> f64,
) -> Option<Estimate> {
    let total = observations.iter().fold([0.0; N], |sum, it| plus(sum, 1.0, it.sums));
    let value = Some(statistic(total)).filter(|value| value.is_finite())?;
    let spread = |cluster: fn(&Observation<N>) -> [usize; 2]| {
        let mut clusters = BTreeMap::new();
        for observation in observations {
            let sums = clusters.entry(cluster(observation)).or_insert([0.0; N]);
            *sums = plus(*sums, 1.0, observation.sums);
        }
        jackknife(clusters.into_values().map(|sums| statistic(plus(total, -1.0, sums))).collect())
    };
    let spread = match (spread(|it| [it.sequence, 0]), spread(|it| [0, it.round])) {
        (Some(sequences), Some(rounds)) => {
            spread(|it| [it.sequence, it.round]).map(|runs| join(sequences, rounds, runs))
        }
        (sequences, rounds) => sequences.or(rounds),
    };
    let margin = spread.map(|it| student_95(it.freedom) * it.variance.sqrt());
    Some(Estimate { value, margin: margin.filter(|margin| margin.is_finite()) })
}

fn plus<const N: usize>(sums: [f64; N], sign: f64, other: [f64; N]) -> [f64; N] {
    std::array::from_fn(|index| sums[index] + sign * other[index])
}

#[derive(Clone, Copy)]
struct Spread {
    variance: f64,
    /// Its degrees of freedom.
    freedom: f64,
}

/// From the statistic without each cluster in turn.
fn jackknife(without_each: Vec<f64>) -> Option<Spread> {
    let count = (without_each.len() > 1).then_some(without_each.len() as f64)?;
    let mean = without_each.iter().sum::<f64>() / count;
    let squares: f64 = without_each.iter().map(|value| (value - mean).powi(2)).sum();
    Some(Spread { variance: squares * (count - 1.0) / count, freedom: count - 1.0 })
}

/// Each of the first two holds the noise of single runs, which must count only once. The degrees
/// of freedom are Satterthwaite's.
fn join(sequences: Spread, rounds: Spread, runs: Spread) -> Spread {
    let sum = sequences.variance + rounds.variance;
    let weight = |it: Spread| it.variance.powi(2) / it.freedom;
    Spread {
        variance: (sum - runs.variance).max(sequences.variance).max(rounds.variance),
        freedom: sum.powi(2) / (weight(sequences) + weight(rounds)),
    }
}

/// The 97.5th percentile of Student's t, with the degrees of freedom rounded down.
fn student_95(freedom: f64) -> f64 {
    const FEW: [f64; 10] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];
    let whole = freedom.floor().max(1.0);
    let series = || NORMAL_95 + 2.37 / whole + 3.1 / whole.powi(2);
    FEW.get(whole as usize - 1).copied().unwrap_or_else(series)
}

#[test]
fn the_quantiles_are_those_of_the_tables() {
    for (freedom, quantile) in [(1.0, 12.706), (11.0, 2.201), (23.5, 2.069), (120.0, 1.980)] {
        assert!((student_95(freedom) - quantile).abs() < 1e-3, "{freedom}");
    }
}

//! From a row's records to the interval of a figure, and to its change against another row's.

use std::collections::BTreeMap;

use crate::record::Record;
use crate::statistics::{self, Estimate, NORMAL_95, Observation};
use crate::sweep::Group;
use crate::table::Interval;

/// What a figure's interval is made from.
#[derive(Clone, Copy)]
pub enum Spread {
    None,
    /// Its value in each run. The interval is that of their mean.
    Runs,
    /// The two fields of each run whose sums it divides.
    RunSums(&'static str, &'static str),
    /// The two lists in the field `by_sequence` whose sums it divides.
    Sequences(&'static str, &'static str),
    /// The field that holds its standard error.
    StandardError(&'static str),
    /// Its least and most values over several samples, at the same path under the field `range`.
    Samples,
}

/// The terms of a ratio, by the sequence's name and the round.
type Terms = BTreeMap<(String, usize), [f64; 2]>;

impl Spread {
    /// Around `value`, which is the row's figure for `field`.
    pub fn interval(self, group: &Group, field: &str, value: f64) -> Option<Interval> {
        match self {
            Self::StandardError(error) => {
                Some(Interval::Margin(NORMAL_95 * group.median(|it| it.number(error))?))
            }
            Self::Samples => {
                let range = group.records.last()?.get(&format!("range.{field}"));
                Some(Interval::Range([range[0].as_f64()?, range[1].as_f64()?]))
            }
            _ => {
                let runs = observations(self.terms(group, field));
                let mean = statistics::estimate(&runs, |[above, below]| above / below)?;
                // A row may show a median, and then its interval must hold all of the mean's.
                Some(Interval::Margin(mean.margin? + (mean.value - value).abs()))
            }
        }
    }

    /// Over the sequences and rounds that both rows have.
    pub fn change(self, group: &Group, baseline: &Group, field: &str) -> Option<Estimate> {
        let theirs = self.terms(baseline, field);
        let pairs = self.terms(group, field).into_iter().filter_map(|(place, [above, below])| {
            let [base_above, base_below] = *theirs.get(&place)?;
            Some((place, [above, below, base_above, base_below]))
        });
        statistics::estimate(&observations(pairs), statistics::relative_change)
    }

    fn terms(self, group: &Group, field: &str) -> Terms {
        match self {
            Self::Runs => of_runs(group, |run| Some([run.number(field)?, 1.0])),
            Self::RunSums(above, below) => {
                of_runs(group, |run| Some([run.number(above)?, run.number(below)?]))
            }
            Self::Sequences(above, below) => of_sequences(group, [above, below]),
            Self::None | Self::StandardError(_) | Self::Samples => Terms::new(),
        }
    }
}

/// A run's sequence is its prompt, and its round the number of earlier runs with that.
fn of_runs(group: &Group, terms: impl Fn(&Record) -> Option<[f64; 2]>) -> Terms {
    let mut rounds = BTreeMap::<String, usize>::new();
    let placed = |run: &&Record| {
        let sequence = run.text("prompt").map_or_else(|| run.get("run").to_string(), str::to_owned);
        let round = rounds.entry(sequence.clone()).and_modify(|round| *round += 1).or_default();
        Some(((sequence, *round), terms(run)?))
    };
    group.records.iter().filter_map(placed).collect()
}

/// Such results do not vary between runs, so a later record of the same sequences replaces an
/// earlier one.
fn of_sequences(group: &Group, lists: [&str; 2]) -> Terms {
    let mut terms = Terms::new();
    for record in &group.records {
        let all = record.get("by_sequence");
        let source = all["id"].as_str().unwrap_or_default();
        let [above, below] = lists.map(|name| all[name].as_array().into_iter().flatten());
        for (index, (above, below)) in above.zip(below).enumerate() {
            let pair = above.as_f64().zip(below.as_f64());
            terms.extend(pair.map(|pair| ((format!("{source} {index}"), 0), pair.into())));
        }
    }
    terms
}

/// Equal sequences must be neighbours.
fn observations<const N: usize>(
    terms: impl IntoIterator<Item = ((String, usize), [f64; N])>,
) -> Vec<Observation<N>> {
    let (mut last, mut sequence) = (None, 0);
    let numbered = |((name, round), sums): ((String, usize), _)| {
        sequence += usize::from(last.replace(name) != last);
        Observation { sequence, round, sums }
    };
    terms.into_iter().map(numbered).collect()
}

/// The ratio of the two lists' sums, over all of a row's sequences.
pub fn pooled(group: &Group, lists: [&str; 2]) -> Option<Estimate> {
    statistics::ratio(of_sequences(group, lists).into_values())
}

//! The shapes of table that sections share.

use super::uncertainty::Spread;
use crate::sweep::{Group, Sweep};
use crate::table::{Column, Interval, Unit};

/// A column of results: the median of one field.
#[derive(Clone, Copy)]
pub struct Measure {
    pub field: &'static str,
    pub heading: &'static str,
    pub unit: Unit,
    pub spread: Spread,
}

pub const fn measure(field: &'static str, heading: &'static str, unit: Unit) -> Measure {
    Measure { field, heading, unit, spread: Spread::None }
}

/// Of decoding, measured or simulated.
pub const NETWORK: [Measure; 2] = [
    measure("net_ms_per_token", "network ms per token", Unit::Decimals(1)),
    measure("net_bytes_per_token", "network MB per token", Unit::Millions(2)),
];

/// `measures`, and then the network's if anything in the sweep used one.
pub fn with_network(sweep: &Sweep, measures: &[Measure]) -> Vec<Measure> {
    let is_used = |measure: &&Measure| sweep.groups.iter().any(|group| measure.of(group).is_some());
    measures.iter().chain(NETWORK.iter().filter(is_used)).copied().collect()
}

impl Measure {
    pub fn of(&self, group: &Group) -> Option<f64> {
        group.median(|record| record.number(self.field))
    }

    pub const fn with(self, spread: Spread) -> Self {
        Self { spread, ..self }
    }

    pub fn interval(&self, group: &Group) -> Option<Interval> {
        self.spread.interval(group, self.field, self.of(group)?)
    }

    /// The ends of its interval, scaled as a figure shows it.
    pub fn whisker(&self, group: &Group) -> Option<[f64; 2]> {
        Some(self.interval(group)?.ends(self.of(group)?).map(|end| self.unit.scaled(end)))
    }

    fn column<'a>(&self, groups: impl Iterator<Item = Option<&'a Group<'a>>> + Clone) -> Column {
        Column {
            unit: self.unit,
            intervals: groups.clone().map(|group| self.interval(group?)).collect(),
            ..Column::new(self.field, self.heading, groups.map(|group| self.of(group?)))
        }
    }
}

/// A row for each group.
pub fn list(sweep: &Sweep, measures: &[Measure]) -> Vec<Column> {
    let rows: Vec<_> = sweep.groups.iter().collect();
    let mut columns = sweep.columns(&rows, "");
    columns.extend(measures.iter().map(|m| m.column(sweep.groups.iter().map(Some))));
    columns
}

/// The measures side by side for each value of the factor `key`, which replaces `{}` in `label`.
pub fn pivot(sweep: &Sweep, key: &str, label: &str, measures: &[Measure]) -> Vec<Column> {
    let rows = sweep.across(key);
    let mut columns = sweep.columns(&rows.iter().map(|row| row[0]).collect::<Vec<_>>(), key);
    for value in sweep.values(key) {
        let groups = rows.iter().map(|row| row.iter().find(|group| group.get(key) == value));
        columns.extend(measures.iter().map(|measure| Column {
            key: format!("{}_{value}", measure.field),
            group: Some(label.replace("{}", &value.to_string())),
            ..measure.column(groups.clone().map(Option::<&&Group>::copied))
        }));
    }
    columns
}

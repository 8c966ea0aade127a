//! Each row against the one that differs from it only in having a baseline's plugins.

use std::collections::{BTreeMap, BTreeSet};

use super::Section;
use super::tables::Measure;
use crate::Options;
use crate::statistics::Estimate;
use crate::sweep::{Group, ROLES, Sweep, join};
use crate::table::{Cell, Column, Interval, Show, Table, Unit};

const NOTE: &str = "Each change is against the baseline on the same sequences, with its 95% \
    interval. It is not significant if that holds 0.";

impl Section {
    /// Adds a table of the changes in `measures`, if any row has a baseline.
    pub fn compare(
        mut self,
        (name, title): (&'static str, &'static str),
        sweep: &Sweep,
        measures: &[Measure],
        options: &Options,
    ) -> Self {
        let baselines = baselines(sweep, options);
        let pairs = pairs(sweep, &baselines);
        let changes: Vec<Vec<_>> = (measures.iter())
            .map(|it| {
                pairs.iter().map(|(row, base)| it.spread.change(row, base, it.field)).collect()
            })
            .collect();
        if !pairs.is_empty() {
            self.baselines.extend(baselines.iter().map(|(_, label)| label.clone()));
        }
        if changes.iter().flatten().all(Option::is_none) {
            return self;
        }
        let mut columns = sweep.columns(&pairs.iter().map(|pair| pair.0).collect::<Vec<_>>(), "");
        let is_compared =
            |column: &&mut Column| baselines.iter().any(|(role, _)| *role == column.key);
        columns.iter_mut().filter(is_compared).for_each(|column| column.show = Show::Always);
        let against = join(baselines.into_iter().map(|(_, label)| label));
        let against = Column::new("baseline", "baseline", vec![against.as_str(); pairs.len()]);
        columns.push(Column { show: Show::IfVaried, ..against });
        for (measure, changes) in measures.iter().zip(changes) {
            columns.extend(change_columns(measure.field, measure.heading, &changes));
        }
        let notes = [NOTE.to_owned()].into_iter().chain(sweep.sources()).collect();
        self.tables.push(Table { name, title, columns, notes });
        self
    }
}

/// The changes, and a verdict on each.
pub fn change_columns(field: &str, heading: &str, changes: &[Option<Estimate>]) -> [Column; 2] {
    let verdict = |change: &Option<Estimate>| match change {
        None => "",
        Some(Estimate { margin: None, .. }) => "too few to tell",
        Some(change) if !change.is_significant() => "not significant",
        Some(change) if change.value > 0.0 => "higher",
        Some(_) => "lower",
    };
    let values = changes.iter().map(|change| change.map(|it| it.value));
    let group = Some(heading.to_owned());
    [
        Column {
            group: group.clone(),
            unit: Unit::Change,
            intervals: changes.iter().map(|it| it.as_ref()?.margin.map(Interval::Margin)).collect(),
            ..Column::new(&format!("{field}_change"), "change", values)
        },
        Column {
            group,
            ..Column::new(&format!("{field}_verdict"), "verdict", changes.iter().map(verdict))
        },
    ]
}

/// The reader's choice, or else for each role that varies its usual baseline, or its first plugin.
fn baselines(sweep: &Sweep, options: &Options) -> Vec<(&'static str, String)> {
    let baseline = |(role, usual): (&'static str, &str)| {
        let plugins = Some(sweep.plugins(role)).filter(|plugins| plugins.len() > 1)?;
        let label = match &options.baselines[..] {
            [] => plugins.get(usual).or(plugins.first()),
            chosen => chosen.iter().find_map(|label| plugins.get(label)),
        };
        Some((role, label?.clone()))
    };
    ROLES.into_iter().filter_map(baseline).collect()
}

fn pairs<'a>(
    sweep: &'a Sweep,
    baselines: &[(&str, String)],
) -> Vec<(&'a Group<'a>, &'a Group<'a>)> {
    let is_replaced = |key: &str| baselines.iter().any(|(role, _)| *role == key);
    // A plugin's hash and parameters have a dot. The others may follow from the plugins, as a lossy
    // run has no default predictor. Of several baselines, the one that agrees in most is taken.
    let follows = |key: &str| {
        key.contains('.')
            || ["m", "slots", "lossy", "caveats"].contains(&key)
            || key == "predictor" && is_replaced("rerouter")
    };
    let is_baseline = |group: &&Group| baselines.iter().all(|(role, it)| group.plugin(role) == *it);
    let keys = sweep.groups.iter().filter(is_baseline).flat_map(|group| group.settings.keys());
    let keys: BTreeSet<_> = keys.filter(|key| !is_replaced(key) && !follows(key)).collect();
    let shared = |group: &'a Group<'a>| keys.iter().map(|key| group.get(key)).collect::<Vec<_>>();
    let mut candidates = BTreeMap::<_, Vec<_>>::new();
    for group in sweep.groups.iter().filter(is_baseline) {
        candidates.entry(shared(group)).or_default().push(group);
    }
    let pair = |group: &'a Group<'a>| {
        let agrees = |other: &Group, (key, value): (&String, &Cell)| other.get(key) == value;
        let likeness =
            |other: &&&Group| group.settings.iter().filter(|&it| agrees(other, it)).count();
        Some((group, *candidates.get(&shared(group))?.iter().max_by_key(likeness)?))
    };
    sweep.groups.iter().filter(|group| !is_baseline(group)).filter_map(pair).collect()
}

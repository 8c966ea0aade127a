//! The rankings that `leaderboard` makes, one for each suite.

use anyhow::Result;

use super::Section;
use super::comparison::change_columns;
use crate::Options;
use crate::record::Record;
use crate::statistics::Estimate;
use crate::table::Unit::{self, Decimals};
use crate::table::{Column, Interval, Show, Table};

struct Suite {
    /// As records name it, and its table.
    names: [&'static str; 2],
    title: &'static str,
    heading: &'static str,
    unit: Unit,
    note: &'static str,
}

const SUITES: [Suite; 5] = [
    Suite {
        names: ["policies", "leaderboard-policies"],
        title: "Policies for experts",
        heading: "misses per token",
        unit: Decimals(1),
        note: SIMULATED,
    },
    Suite {
        names: ["predictors", "leaderboard-predictors"],
        title: "Predictors",
        heading: "predicted tok/s",
        unit: Decimals(1),
        note: SIMULATED,
    },
    Suite {
        names: ["rerouters", "leaderboard-rerouters"],
        title: "Rerouters, without their cost in quality",
        heading: "misses per token",
        unit: Decimals(1),
        note: SIMULATED,
    },
    Suite {
        names: ["kv-policies", "leaderboard-kv-policies"],
        title: "Policies for KV blocks",
        heading: "hit ratio",
        unit: Decimals(3),
        note: SIMULATED,
    },
    Suite {
        names: ["chunkers", "leaderboard-chunkers"],
        title: "Chunkers, without their cost in computing",
        heading: "bits per byte",
        unit: Decimals(3),
        note: "± is a 95% interval over the text's windows, and changes are paired. Shorter chunks \
            cost more computing, so compare chunkers of about the same size.",
    },
];

const SIMULATED: &str = "Simulated. ± is a 95% interval, and changes are paired. A plugin that knows \
    the future is a bound, and has no rank.";

pub fn section(records: &[&Record], _: &Options) -> Result<Section> {
    let numbers = ["rank", "value", "margin", "change", "change_margin"];
    records.iter().try_for_each(|record| record.check_numbers(numbers))?;
    let tables = SUITES.iter().filter_map(|suite| table(suite, records)).collect();
    Ok(Section { title: "Leaderboard", tables, ..Section::default() })
}

fn table(suite: &Suite, records: &[&Record]) -> Option<Table> {
    let rows: Vec<_> =
        records.iter().filter(|it| it.text("suite") == Some(suite.names[0])).collect();
    let field = |key, heading| Column::new(key, heading, rows.iter().map(|row| row.get(key)));
    let change = |row: &&&Record| {
        Some(Estimate { value: row.number("change")?, margin: row.number("change_margin") })
    };
    let against = format!("against {}", rows.first()?.text("baseline").unwrap_or_default());
    let mut columns = vec![
        field("rank", "rank"),
        field("plugin", "plugin"),
        Column { show: Show::IfVaried, ..field("setting", "setting") },
        Column {
            unit: suite.unit,
            intervals: rows.iter().map(|row| row.number("margin").map(Interval::Margin)).collect(),
            ..field("value", suite.heading)
        },
    ];
    columns.extend(change_columns("value", &against, &rows.iter().map(change).collect::<Vec<_>>()));
    Some(Table {
        name: suite.names[1],
        title: suite.title,
        columns,
        notes: vec![suite.note.to_owned()],
    })
}

//! The three tables of the byte-model benchmark: speed, warm-ups and compression.

use std::collections::BTreeMap;

use super::quantities::{self, Quantity, SAMPLE_COUNT};
use super::status::{has_random_weights, is_ok_group};
use crate::sweep::{Group, Settings, Sweep};
use crate::table::{Cell, Column, Show, Table};

const HEADINGS: [(&str, &str); 8] = [
    ("host", "Host"),
    ("engine", "Engine"),
    ("model", "Model"),
    ("workload", "Workload"),
    ("chunker", "Chunker"),
    ("batch_size", "Batch"),
    ("max_new_tokens", "Max new"),
    ("configuration", "Configuration"),
];

const RANDOM_WEIGHTS: &str = "A model with random weights has the real one's sizes, but its text \
    and its own chunks mean nothing.";
const CPU_MEMORY: &str = "On the CPU, Peak VRAM is main memory.";

pub struct Layout {
    name: &'static str,
    title: &'static str,
    quantities: &'static [Quantity],
    /// Whether it is a table of timings, with samples, statuses and memory.
    is_timed: bool,
    note: &'static str,
}

impl Layout {
    pub const SPEED: Self = Self {
        name: "bytes-speed",
        title: "Speed",
        quantities: quantities::SPEED,
        is_timed: true,
        note: "Without warm-ups. A chunk here is one batch of prompts, and a unit one of the \
               model's ids. Times are means, and rates are sums over all rows and batches \
               divided by their time. ± is a 95% interval over batches and rounds.",
    };
    pub const WARMUP: Self = Self {
        name: "bytes-warmup",
        title: "Warmup",
        quantities: quantities::WARMUP,
        is_timed: true,
        note: "Means over warm-ups. A chunk here is one batch of prompts.",
    };
    pub const COMPRESSION: Self = Self {
        name: "bytes-compression",
        title: "Compression",
        quantities: quantities::COMPRESSION,
        is_timed: false,
        note: "Sums over the prompts of every repeat, without warm-ups.",
    };

    pub fn table(&self, sweep: &Sweep) -> Table {
        let errors: Vec<_> = sweep.values("error").into_iter().collect();
        let baseline = at_batch_one(sweep);
        let column = |quantity: &Quantity| {
            let values = sweep.groups.iter().zip(&baseline).map(|(group, &baseline)| {
                quantity.formula.of(group, baseline).filter(|_| is_ok_group(group))
            });
            let intervals = sweep.groups.iter().map(|it| quantity.formula.interval(it)).collect();
            Column {
                unit: quantity.unit,
                intervals,
                ..Column::new(quantity.key, quantity.heading, values)
            }
        };

        let mut columns = self.settings(sweep);
        if self.is_timed {
            columns.extend([column(&SAMPLE_COUNT), statuses(sweep, &errors)]);
        }
        columns.extend(self.quantities.iter().map(column));

        let is_random = sweep.groups.iter().any(|group| has_random_weights(group.records[0]));
        let is_on_cpu = sweep.values("engine").contains(&Cell::from("cpu"));
        let mut notes: Vec<_> = (1..).zip(errors).map(|(n, why)| format!("({n}) {why}")).collect();
        notes.push(self.note.to_owned());
        notes.extend(is_random.then(|| RANDOM_WEIGHTS.to_owned()));
        notes.extend((self.is_timed && is_on_cpu).then(|| CPU_MEMORY.to_owned()));
        notes.extend(sweep.constants.iter().cloned().chain(sweep.sources()));
        Table { name: self.name, title: self.title, columns, notes }
    }

    fn settings(&self, sweep: &Sweep) -> Vec<Column> {
        let mut columns = sweep.columns(&sweep.groups.iter().collect::<Vec<_>>(), "");
        columns.sort_by_key(|column| column.key == "configuration");
        for column in &mut columns {
            if let Some((_, heading)) = HEADINGS.iter().find(|(key, _)| *key == column.key) {
                (*heading).clone_into(&mut column.heading);
            }
            if !self.is_timed && column.key == "max_new_tokens" {
                column.show = Show::IfVaried;
            }
        }
        columns
    }
}

/// The groups' statuses. A failure has the number of the note that gives its cause.
fn statuses(sweep: &Sweep, errors: &[&Cell]) -> Column {
    let statuses =
        sweep.groups.iter().map(|group| match errors.binary_search(&group.get("error")) {
            Ok(index) => Cell::Text(format!("{} ({})", group.get("status"), index + 1)),
            Err(_) => group.get("status").clone(),
        });
    Column { show: Show::NotCsv, ..Column::new("status", "Status", statuses) }
}

/// For each group, the one that differs from it only in running at batch 1.
fn at_batch_one<'a>(sweep: &'a Sweep) -> Vec<Option<&'a Group<'a>>> {
    let groups: BTreeMap<&Settings, _> = sweep.groups.iter().map(|g| (&g.settings, g)).collect();
    let counterpart = |group: &Group| {
        let mut settings = group.settings.clone();
        settings.insert("batch_size".to_owned(), Cell::Number(1.0));
        groups.get(&settings).copied()
    };
    sweep.groups.iter().map(counterpart).collect()
}

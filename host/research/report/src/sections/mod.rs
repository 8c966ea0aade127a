//! One module for each family of records. Each turns its records into tables and figures.

mod bytes;
mod comparison;
mod figures;
mod keys;
mod leaderboard;
mod measured;
mod quality;
mod replayed;
mod scored;
mod section;
mod settings;
mod simulated;
mod tables;
mod uncertainty;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::Options;
use crate::record::Record;
use crate::text::{count, printable};

pub use section::Section;

type Build = fn(&[&Record], &Options) -> Result<Section>;

/// The kinds of record that each section takes.
const SECTIONS: &[(&[&str], Build)] = &[
    (&["run", "bench"], measured::section),
    (&["bench-quality"], quality::section),
    (&["score"], scored::section),
    (&["bench-bytes"], bytes::section),
    (&["simulate"], simulated::section),
    (&["simulate-keys"], keys::section),
    (&["replay"], replayed::section),
    (&["leaderboard"], leaderboard::section),
];

pub fn build(records: &[Record], options: &Options) -> Result<Vec<Section>> {
    for (field, _) in &options.only {
        let in_cell = |record: &Record| !record.get("cells")[0][field].is_null();
        let is_known = records.iter().any(|it| !it.get(field).is_null() || in_cell(it));
        ensure!(is_known, "no record has the field `{}`", printable(field));
    }
    let is_of = |kinds: &[&str], record: &Record| record.kind().is_some_and(|k| kinds.contains(&k));
    warn_skipped(records.iter().filter(|r| !SECTIONS.iter().any(|(kinds, _)| is_of(kinds, r))));
    let mut sections = Vec::new();
    for (kinds, build) in SECTIONS {
        let own: Vec<_> =
            records.iter().filter(|it| is_of(kinds, it) && options.keeps(it)).collect();
        if !own.is_empty() {
            sections.push(build(&own, options)?);
        }
    }
    sections.retain(|section| !section.tables.is_empty());
    Ok(sections)
}

fn warn_skipped<'a>(records: impl Iterator<Item = &'a Record>) {
    let mut skipped = BTreeMap::new();
    for record in records {
        skipped.entry((&record.file, record.kind())).or_insert((record, 0)).1 += 1;
    }
    for ((_, kind), (first, number)) in skipped {
        let kind = kind.map_or("no known kind".to_owned(), |kind| format!("the kind `{kind}`"));
        tracing::warn!("{}: skipping {} of {kind}", first.origin(), count(number, "record"));
    }
}

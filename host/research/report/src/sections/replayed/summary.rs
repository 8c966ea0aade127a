//! A summary holds a whole sweep. Here each of its cells becomes a record of its own.

use anyhow::{Context, Result, ensure};

use crate::fields::Fields;
use crate::record::Record;
use crate::sections::settings;
use crate::sweep::Settings;

const HASH_DIGITS: usize = 8;
/// What a cell takes from its summary.
const SHARED: [&str; 8] = [
    "workload_mode",
    "subcritical_rule",
    "block_size",
    "token_budget",
    "sample_seed",
    "source_sha256",
    "profile_sha256",
    "attention_profile_sha256",
];

const NUMERIC_SETTINGS: [&str; 6] =
    ["blocks", "rho", "block_size", "token_budget", "replicas", "sample_seed"];

pub fn cells(summaries: &[&Record]) -> Result<Vec<Record>> {
    for summary in summaries {
        let origin = summary.origin();
        ensure!(summary.get("cells").is_array(), "{origin}: `cells` is not a list");
        ensure!(
            summary.text("cell_version") == Some("v1"),
            "{origin}: `cell_version` is not v1; it may need a newer titan-host"
        );
    }
    let cells = unpack(summaries, "cells", "cell")?;
    for cell in &cells {
        let origin = cell.origin();
        cell.check_numbers(["rho", "blocks"])?;
        ensure!(cell.number("rho").is_some(), "{origin}: it has no `rho`");
        let has_gate = cell.get("subcritical_gate").is_boolean();
        ensure!(has_gate, "{origin}: `subcritical_gate` is not true or false");
    }
    Ok(cells)
}

pub fn searches(summaries: &[&Record]) -> Result<Vec<Record>> {
    unpack(summaries, "searches", "search")
}

fn unpack(summaries: &[&Record], list: &str, noun: &str) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for summary in summaries {
        for (number, item) in (1..).zip(summary.get(list).as_array().into_iter().flatten()) {
            let place = format!("{}, {noun} {number}", summary.place);
            let not_object = || format!("{}, {noun} {number}: not a JSON object", summary.origin());
            let mut fields = item.as_object().with_context(not_object)?.clone();
            fields.extend(SHARED.map(|key| (key.to_owned(), summary.get(key))));
            let plugins = summary.get("plugins");
            let plugins = plugins.as_array().into_iter().flatten();
            let own = plugins.filter(|plugin| plugin["name"] == item["policy"]).cloned();
            fields.insert("plugins".to_owned(), own.collect());
            records.push(Record {
                fields: Fields::new(&fields),
                file: summary.file.clone(),
                place,
            });
        }
    }
    Ok(records)
}

pub fn settings(record: &Record) -> Settings {
    let mut settings = settings::of(record, &NUMERIC_SETTINGS);
    settings.retain(|key, seed| key != "sample_seed" || seed.number() != Some(0.0));
    settings.entry("replicas".to_owned()).or_insert(Some(1.0).into());
    // These are results, or follow from rho.
    settings.retain(|key, _| !key.ends_with("_sha256") && key != "subcritical_gate");
    let profile = record.text("profile_sha256").or(record.text("attention_profile_sha256"));
    for (key, hash) in [("trace", record.text("source_sha256")), ("profile", profile)] {
        let digits: String = hash.unwrap_or_default().chars().take(HASH_DIGITS).collect();
        settings.insert(key.to_owned(), digits.as_str().into());
    }
    settings
}

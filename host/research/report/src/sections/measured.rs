//! Runs of a real engine: TITAN, mlx-lm, or another tool that writes the same fields.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::tables::{self, Measure, measure};
use super::uncertainty::Spread;
use super::{Section, figures, settings};
use crate::Options;
use crate::figure::{Bar, Bars, Figure, Plot};
use crate::record::Record;
use crate::sweep::{Design, Group, Settings, Sweep, factor, join};
use crate::table::Show::{Always, CsvOnly, IfRoom, IfVaried, NotCsv};
use crate::table::Unit::{Decimals, Millions, Percent};
use crate::table::{Cell, Column, Table};
use crate::text::count;

static DESIGN: Design = Design {
    factors: &[
        factor("model", IfVaried, "{}"),
        factor("host", IfVaried, "on {}"),
        factor("backend", IfRoom, "{}"),
        factor("ranks", IfVaried, "ranks={}"),
        factor("capacity", IfRoom, "{} slots"),
        factor("policy", IfRoom, "{}"),
        factor("predictor", Always, "{}"),
        factor("m", Always, "m={}"),
        // The table has its own column for these two, with the error in a note.
        factor("status", CsvOnly, ""),
        factor("error", CsvOnly, ""),
    ],
    block: 3,
    implied: &["slots"],
    settings: settings_of,
};

const NUMERIC_SETTINGS: &[&str] = &[
    "ranks",
    "machines",
    "capacity",
    "slots",
    "m",
    "threads",
    "prefetch_workers",
    "context",
    "prefill_chunk",
    "long_step",
    "max_tokens",
    "temperature",
    "top_k",
    "top_p",
];

/// Each rank has its own, and the record's are rank 0's.
const RANK_SETTINGS: [&str; 4] = ["policy", "predictor", "pool", "threads"];

const SPEED: Measure = measure("gen_tps", "tok/s", Decimals(1)).with(Spread::Runs);
const HIT_RATE: Measure = measure("cache_hit_rate", "hit rate", Decimals(3)).with(Spread::Runs);
const BYTES: Measure = measure("bytes_per_token", "MB per token", Millions(1)).with(Spread::Runs);
const MEASURES: [Measure; 7] = [
    SPEED,
    measure("itl_ms_p95", "p95 ITL ms", Decimals(1)),
    HIT_RATE,
    measure("stall_s", "stall s", Decimals(2)),
    measure("ttft_ms", "TTFT ms", Decimals(0)).with(Spread::Runs),
    BYTES,
    measure("floor_share", "floor reached", Percent),
];
const INTERVALS: &str = " ± covers the 95% interval of the mean, over prompts and rounds.";
const HOST_TIMES: [&str; 3] = ["host_time_s.sync", "host_time_s.prefetch", "host_time_s.ensure"];
const NETWORK_TIME: &str = "host_time_s.network";

pub fn section(records: &[&Record], options: &Options) -> Result<Section> {
    for record in records {
        let measures = MEASURES.iter().chain(&tables::NETWORK).map(|measure| measure.field);
        record.check_numbers(measures.chain(HOST_TIMES).chain([
            NETWORK_TIME,
            "gen_tokens",
            "capacity",
            "ranks",
        ]))?;
        let warmup = record.get("warmup");
        ensure!(
            warmup.is_null() || warmup.is_boolean(),
            "{}: `warmup` is neither true nor false",
            record.origin()
        );
    }
    let (warmups, runs): (Vec<&Record>, Vec<_>) =
        records.iter().partition(|run| run.get("warmup") == true && failure(run).is_none());
    if runs.is_empty() {
        tracing::warn!("every measured run is a warm-up, and those are left out");
        return Ok(Section::default());
    }
    let sweep = Sweep::new(&DESIGN, runs).without_usual("ranks", 1.0);
    let ok = sweep.only(is_ok);
    let figures = [
        figures::against_capacity(&ok, "measured-hit-rate", "Hit rate", HIT_RATE),
        figures::against_capacity(&ok, "measured-speed", "Decoding speed (tok/s)", SPEED),
        figures::against_capacity(&ok, "measured-bytes", "MB read per token", BYTES),
        figures::ranks(&ok, "measured-ranks", "Decoding speed (tok/s)", SPEED),
        host_time(&ok),
    ];
    let section = Section {
        title: "Measured",
        tables: vec![table(&sweep, warmups.len())],
        figures: figures.into_iter().flatten().collect(),
        ..Section::default()
    };
    Ok(section.compare(("measured-comparison", "Measured changes"), &ok, &[SPEED, BYTES], options))
}

pub fn settings_of(record: &Record) -> Settings {
    let mut settings = settings::of(record, NUMERIC_SETTINGS);
    settings::add_all(&mut settings, record, "env");
    settings.entry("ranks".to_owned()).or_insert(Cell::Number(1.0));
    for (rank, own) in record.get("per_rank").as_array().into_iter().flatten().enumerate() {
        for key in RANK_SETTINGS.into_iter().filter(|key| own[key] != record.get(key)) {
            settings.insert(format!("rank{rank}_{key}"), (&own[key]).into());
        }
    }
    if record.get("preload") == false {
        settings.remove("preload");
    }
    let (status, error) = failure(record).unwrap_or(("ok", String::new()));
    settings.insert("status".to_owned(), status.into());
    settings.insert("error".to_owned(), error.as_str().into());
    settings
}

/// The status and cause of a run that does not measure what its settings say.
fn failure(run: &Record) -> Option<(&str, String)> {
    if let Some(status) = run.text("status").filter(|status| !status.eq_ignore_ascii_case("ok")) {
        Some((status, Cell::from(run.get("error")).to_string()))
    } else if let Some(fault) = run.get("faults").get(0) {
        Some((
            "fault",
            format!("{}: {}", Cell::from(&fault["plugin"]), Cell::from(&fault["cause"])),
        ))
    } else {
        run.text("finish_reason")
            .filter(|&why| why == "interrupted")
            .map(|why| (why, String::new()))
    }
}

pub fn is_ok(group: &Group) -> bool {
    failure(group.records[0]).is_none()
}

fn table(sweep: &Sweep, warmups: usize) -> Table {
    let without = (warmups > 0).then(|| format!(", without {}", count(warmups, "warm-up")));
    let note = format!(
        "Medians over runs{}. Hit rate and stall include prefill.{}",
        without.unwrap_or_default(),
        if sweep.groups.iter().any(|it| SPEED.interval(it).is_some()) { INTERVALS } else { "" }
    );
    let (columns, notes) = runs(sweep, &tables::with_network(sweep, &MEASURES), note);
    Table { name: "measured", title: "Measured runs", columns, notes }
}

/// The columns and the notes of a table with a row for each setup, which may have failed.
pub fn runs(sweep: &Sweep, measures: &[Measure], note: String) -> (Vec<Column>, Vec<String>) {
    let groups = &sweep.groups;
    let mut columns = tables::list(sweep, measures);
    for column in columns.iter_mut().rev().take(measures.len()) {
        let failed = column.cells.iter_mut().zip(groups).filter(|(_, group)| !is_ok(group));
        failed.for_each(|(cell, _)| *cell = Cell::Empty);
    }
    let runs = groups.iter().map(|group| Some(group.records.len() as f64));
    columns.push(Column::new("runs", "runs", runs));
    columns.push(Column {
        show: IfVaried,
        ..Column::new("family", "family", groups.iter().map(families))
    });

    let errors: Vec<_> = sweep.values("error").into_iter().collect();
    let outcomes = groups.iter().map(|group| match errors.binary_search(&group.get("error")) {
        Ok(index) => Cell::Text(format!("{} ({})", group.get("status"), index + 1)),
        Err(_) => group.get("status").clone(),
    });
    if !groups.iter().all(is_ok) {
        columns.push(Column { show: NotCsv, ..Column::new("status", "status", outcomes) });
    }

    let mut notes: Vec<_> = (1..).zip(&errors).map(|(n, error)| format!("({n}) {error}")).collect();
    notes.push(note);
    notes.extend(sweep.constants.iter().cloned().chain(sweep.sources()));
    (columns, notes)
}

/// Runs on different prompts are pooled, so the table says which families a row covers.
fn families(group: &Group) -> Cell {
    let families: BTreeSet<_> = group.records.iter().filter_map(|run| run.text("family")).collect();
    Vec::from_iter(families).join("+").as_str().into()
}

fn host_time(sweep: &Sweep) -> Vec<Figure> {
    let milliseconds =
        |group: &Group, part| Some(group.median(|r| r.per(part, "gen_tokens"))? * 1e3);
    let sweep = sweep.only(|group| milliseconds(group, HOST_TIMES[0]).is_some());
    let has_network = sweep.groups.iter().any(|group| milliseconds(group, NETWORK_TIME).is_some());
    let parts: Vec<_> = HOST_TIMES.into_iter().chain(has_network.then_some(NETWORK_TIME)).collect();
    let phrases = sweep.namer("");
    let bars = sweep.groups.iter().map(|group| {
        let speed = SPEED.of(group).map(|speed| format!("{speed:.1} tok/s"));
        let hit_rate = HIT_RATE.of(group).map(|rate| format!("hit rate {rate:.3}"));
        Bar {
            label: join(phrases(group)),
            lengths: parts.iter().map(|part| milliseconds(group, part).unwrap_or(0.0)).collect(),
            remark: join(speed.into_iter().chain(hit_rate)),
            ..Bar::default()
        }
    });
    let title = "Host time per token generated, prefill included";
    figures::paged("measured-host-time", title, &sweep.common(""), bars.collect(), |bars| {
        let parts = parts.iter().map(|part| part.replace("host_time_s.", "")).collect();
        Plot::Bars(Bars { x_label: "Host time per token (ms)".to_owned(), parts, bars })
    })
}

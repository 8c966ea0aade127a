//! What `simulate` makes of routing traces.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::figures::{self, against_capacity};
use super::tables::{self, Measure, measure};
use super::uncertainty::Spread::Sequences;
use super::{Section, settings};
use crate::Options;
use crate::record::Record;
use crate::sweep::{Design, Group, Settings, Sweep, factor, join};
use crate::table::Show::{Always, CsvOnly, IfRoom, IfVaried};
use crate::table::Unit::{Decimals, Millions, Percent};
use crate::table::{Cell, Column, Table};
use crate::timeline::Timeline;

static DESIGN: Design = Design {
    factors: &[
        factor("model", IfVaried, "{}"),
        factor("traces", IfVaried, "trace {}"),
        factor("ranks", IfVaried, "ranks={}"),
        factor("pool", IfVaried, "{} pool"),
        factor("policy", IfRoom, "{}"),
        factor("predictor", Always, "{}"),
        factor("m", IfRoom, "m={}"),
        factor("split", IfRoom, "{} split"),
        factor("family", IfVaried, "{} prompts"),
        factor("capacity", IfRoom, "{} slots"),
        factor("link_gbps", IfVaried, "{} Gb/s link"),
    ],
    block: 2,
    implied: &["link_latency_ms"],
    settings: settings_of,
};

const NUMERIC_SETTINGS: &[&str] =
    &["traces", "ranks", "link_gbps", "link_latency_ms", "capacity", "m", "prefill_chunk"];

const HIT_RATE: Measure =
    measure("hit_rate", "hit rate", Decimals(3)).with(Sequences("hits", "lookups"));
const BYTES: Measure =
    measure("bytes_per_token", "MB per token", Millions(1)).with(Sequences("bytes", "tokens"));
const STALL: Measure = measure("stall_ms_per_token", "stall ms", Decimals(1));
const SPEED: Measure =
    measure("predicted_tps", "predicted tok/s", Decimals(1)).with(Sequences("tokens", "time_s"));
const RECALL: Measure =
    measure("recall", "recall", Decimals(3)).with(Sequences("correct", "lookups"));
const MEASURES: [Measure; 10] = [
    HIT_RATE,
    measure("misses_per_token", "misses per token", Decimals(1)),
    BYTES,
    RECALL,
    measure("precision", "precision", Decimals(3)),
    STALL,
    measure("plugin_ms_per_token", "plugin ms", Decimals(2)),
    SPEED,
    measure("floor_share", "floor reached", Percent),
    measure("gap_closed", "gap closed", Percent),
];
const COUNTS: [Measure; 6] = [
    measure("tokens", "tokens", Decimals(0)),
    measure("prefetch.issued", "issued", Decimals(0)),
    measure("prefetch.used", "used", Decimals(0)),
    measure("prefetch.late", "late", Decimals(0)),
    measure("prefetch.wasted", "wasted", Decimals(0)),
    measure("prefetch.cancelled", "cancelled", Decimals(0)),
];

const STALL_NOTE: &str = "Decoding only. Stall is modelled, per token.";
const SWEEP_NOTE: &str = "Decoding only. Times (per token) and speed are modelled. ± is the 95% \
    interval over sequences. The floor is the least time that the arithmetic and the policy's own \
    misses allow, so it compares predictors and not policies. The gap is in reads, from LRU to Belady.";

const REROUTER_NOTE: &str = "A rerouter's figures are estimates, without quality: a trace cannot show \
    how its choices would change later routing, or the output.";

pub fn section(records: &[&Record], options: &Options) -> Result<Section> {
    for record in records {
        let measures =
            MEASURES.iter().chain(&COUNTS).chain(&tables::NETWORK).map(|measure| measure.field);
        record.check_numbers(measures.chain(["capacity", "ranks"]))?;
    }
    let sweep = Sweep::new(&DESIGN, records.iter().copied()).without_usual("ranks", 1.0);
    let overall = preferring(&sweep, "family", "all");
    let heldout = preferring(&overall, "split", "heldout");
    let speed = "Simulated speed (tok/s)";
    let figures = [
        against_capacity(&heldout, "simulated-hit-rate", "Simulated hit rate", HIT_RATE),
        against_capacity(&heldout, "simulated-speed", speed, SPEED),
        against_capacity(&heldout, "simulated-bytes", "Simulated MB read per token", BYTES),
        figures::ranks(&heldout, "simulated-ranks", speed, SPEED),
    ];
    let section = Section {
        title: "Simulated",
        tables: tables(&sweep, &overall),
        figures: figures.into_iter().flatten().collect(),
        timelines: timelines(&heldout)?,
        ..Section::default()
    };
    let table = ("simulated-comparison", "Simulated changes");
    Ok(section.compare(table, &heldout, &[SPEED, BYTES, RECALL], options))
}

fn settings_of(record: &Record) -> Settings {
    let mut settings = settings::of(record, NUMERIC_SETTINGS);
    settings::add_all(&mut settings, record, "timing");
    // Measured times come with more digits than a label has room for.
    for key in record.get("timing").as_object().into_iter().flat_map(|timing| timing.keys()) {
        if let Some(Cell::Number(time)) = settings.get_mut(key) {
            *time = format!("{time:.3e}").parse().unwrap_or(*time);
        }
    }
    settings.remove("simulated");
    // The rerouters' names say the same, and a note says what it means.
    settings.remove("estimate");
    settings.remove("lossy");
    settings.entry("ranks".to_owned()).or_insert(Cell::Number(1.0));
    settings.insert("family".to_owned(), record.text("family").unwrap_or("all").into());
    settings
}

/// Keeps the groups whose `key` is `value`, and those that have no such counterpart.
fn preferring<'a>(sweep: &Sweep<'a>, key: &str, value: &str) -> Sweep<'a> {
    let is_preferred = |group: &Group| *group.get(key) == value.into();
    let covered = sweep.across(key).into_iter().filter(|row| row.iter().any(|g| is_preferred(g)));
    let covered: BTreeSet<_> = covered.flatten().map(|g| &g.settings).collect();
    sweep.only(|group| is_preferred(group) || !covered.contains(&group.settings))
}

fn tables(sweep: &Sweep, overall: &Sweep) -> Vec<Table> {
    let table = |name, title, mut columns: Vec<Column>, mut notes: Vec<String>| {
        let simulated = vec!["true"; columns[0].cells.len()];
        columns.insert(0, Column { show: CsvOnly, ..Column::new("simulated", "", simulated) });
        notes.extend((!sweep.values("rerouter").is_empty()).then(|| REROUTER_NOTE.to_owned()));
        notes.extend(sweep.sources());
        Table { name, title, columns, notes }
    };
    let mut all = vec![
        table(
            "simulated-capacity",
            "Simulated hit rate and stall by capacity",
            tables::pivot(overall, "capacity", "{} slots", &[HIT_RATE, STALL]),
            vec![STALL_NOTE.to_owned()],
        ),
        table(
            "simulated-sweep",
            "Simulated sweep",
            tables::list(overall, &tables::with_network(overall, &MEASURES)),
            [SWEEP_NOTE.to_owned()].into_iter().chain(sweep.constants.clone()).collect(),
        ),
    ];
    let prefetching = overall.only(|group| COUNTS[1].of(group) > Some(0.0));
    if !prefetching.groups.is_empty() {
        let columns = tables::list(&prefetching, &COUNTS);
        all.push(table("simulated-prefetch", "Simulated prefetches", columns, Vec::new()));
    }
    let families = sweep.only(|group| *group.get("family") != "all".into());
    if families.values("family").len() > 1 {
        let columns = tables::pivot(&families, "family", "{}", &[HIT_RATE, STALL]);
        let title = "Simulated hit rate and stall by family";
        all.push(table("simulated-families", title, columns, vec![STALL_NOTE.to_owned()]));
    }
    all
}

fn timelines(sweep: &Sweep) -> Result<Vec<Timeline>> {
    let phrases = sweep.namer("");
    let timelines = sweep.groups.iter().filter_map(|group| {
        let record = group.records.iter().rfind(|record| !record.get("timeline").is_null())?;
        let timeline = Timeline::parse(join(phrases(group)), &record.get("timeline"));
        timeline.with_context(|| record.origin()).transpose()
    });
    timelines.collect()
}

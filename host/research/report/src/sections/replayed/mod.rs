//! Serving summaries, from `replay` or from another tool with the same schema.

mod figures;
mod frontier;
mod measures;
mod summary;

use anyhow::Result;

use self::measures::{
    CAVEAT, DETAILS, DRAIN, HIT_RATIO, LOAD, MEASURES, RANGES, TTFT, is_subcritical,
};
use super::Section;
use super::tables::{self, Measure};
use crate::Options;
use crate::record::Record;
use crate::sweep::{Design, Group, Sweep, factor};
use crate::table::Show::{Always, CsvOnly, IfRoom, IfVaried};
use crate::table::Unit::Percent;
use crate::table::{Column, Table};

static DESIGN: Design = Design {
    factors: &[
        factor("trace", IfVaried, "trace {}"),
        factor("workload_mode", IfVaried, "{}"),
        factor("topology", IfRoom, "{}"),
        factor("replicas", IfVaried, "replicas={}"),
        factor("routing", IfVaried, "{}"),
        factor("blocks", IfRoom, "{} blocks"),
        factor("policy", IfRoom, "{}"),
        factor("rho", IfRoom, "rho {}"),
    ],
    block: 1,
    implied: &[],
    settings: summary::settings,
};

pub fn section(summaries: &[&Record], options: &Options) -> Result<Section> {
    // A search's probes would clutter the figures, and its findings have their own table.
    let (sweeps, searches): (Vec<&Record>, Vec<_>) =
        summaries.iter().partition(|summary| summary.get("searches").is_null());
    let kept = |mut records: Vec<Record>| {
        records.retain(|record| options.keeps(record));
        records
    };
    let (cells, probes) = (kept(summary::cells(&sweeps)?), kept(summary::cells(&searches)?));
    for cell in cells.iter().chain(&probes) {
        cell.check_numbers(MEASURES.iter().chain(&DETAILS).map(|measure| measure.field))?;
    }
    let all = Sweep::new(&DESIGN, cells.iter().chain(&probes)).without_usual("replicas", 1.0);
    if all.groups.is_empty() {
        return Ok(Section::default());
    }
    let sweep = Sweep::new(&DESIGN, &cells).without_usual("replicas", 1.0);
    let (limits, findings) = (frontier::limits(&sweep), kept(summary::searches(&searches)?));
    let findings = frontier::findings(&findings)?;
    let tables =
        [Some(table(&all)), frontier::table(&sweep, &limits), frontier::searches(&findings)];
    let figures = [
        figures::ttft(&sweep),
        figures::hit_ratio(&sweep),
        figures::drain(&sweep),
        frontier::figure(&sweep, &limits),
        frontier::search_figure(&findings, limits.is_empty()),
    ];
    Ok(Section {
        title: "Simulated serving",
        tables: tables.into_iter().flatten().collect(),
        figures: figures.into_iter().flatten().collect(),
        ..Section::default()
    })
}

fn table(sweep: &Sweep) -> Table {
    let mut columns = tables::list(sweep, &[&MEASURES[..], &DETAILS].concat());
    for column in &mut columns {
        let is_among = |measures: &[Measure]| measures.iter().any(|it| it.field == column.key);
        // The figures show these ranges, for which a row has no room.
        if is_among(&[TTFT[0], TTFT[1], DRAIN]) {
            column.intervals.clear();
        }
        if is_among(&DETAILS) {
            column.show = CsvOnly;
        } else if is_among(&TTFT) {
            column.group = Some("TTFT ms".to_owned());
        } else if column.key == "preemptions" {
            column.show = IfRoom;
        }
    }
    let gaps = Column::new("gap_closed", "gap closed", sweep.groups.iter().map(gap_closed(sweep)));
    let after_hits = columns.iter().position(|it| it.key == HIT_RATIO.field).map_or(0, |at| at + 1);
    columns.insert(after_hits, Column { unit: Percent, ..gaps });
    let gates = sweep.groups.iter().map(|group| if is_subcritical(group) { "yes" } else { "no" });
    columns.push(Column { show: Always, ..Column::new("subcritical_gate", "subcritical", gates) });
    Table { name: "replay", title: "Simulated serving", columns, notes: notes(sweep) }
}

/// The hits gained over `lru`, as a share of those that `belady` gains in the same setup.
fn gap_closed<'a>(sweep: &'a Sweep) -> impl Fn(&Group) -> Option<f64> + 'a {
    let by_setup = sweep.across("policy");
    move |group| {
        let is_own = |other: &&Group| other.settings == group.settings;
        let policies = by_setup.iter().find(|policies| policies.iter().any(is_own))?;
        let ratio = |name: &str| {
            HIT_RATIO.of(policies.iter().find(|other| *other.get("policy") == name.into())?)
        };
        let (lru, belady) = (ratio("lru")?, ratio("belady")?);
        Some((HIT_RATIO.of(group)? - lru) / (belady - lru)).filter(|_| belady > lru)
    }
}

fn notes(sweep: &Sweep) -> Vec<String> {
    let has_ranges = sweep.groups.iter().any(|group| LOAD.interval(group).is_some());
    let caveats = [CAVEAT].into_iter().chain(has_ranges.then_some(RANGES));
    caveats
        .map(str::to_owned)
        .chain(sweep.constants.iter().cloned())
        .chain(sweep.sources())
        .collect()
}

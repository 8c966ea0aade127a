//! Serving summaries, from `replay` or from another tool with the same schema.

mod figures;
mod frontier;
mod measures;
mod summary;

use anyhow::Result;

use self::measures::{CAVEAT, DETAILS, HIT_RATIO, MEASURES, TTFT, is_subcritical};
use super::Section;
use super::tables::{self, Measure};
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
        factor("blocks", IfRoom, "{} blocks"),
        factor("policy", IfRoom, "{}"),
        factor("rho", IfRoom, "rho {}"),
    ],
    block: 1,
    implied: &[],
    settings: summary::settings,
};

pub fn section(summaries: &[&Record]) -> Result<Section> {
    let (cells, searches) = (summary::cells(summaries)?, summary::searches(summaries)?);
    for cell in &cells {
        cell.check_numbers(MEASURES.iter().chain(&DETAILS).map(|measure| measure.field))?;
    }
    let sweep = Sweep::new(&DESIGN, &cells);
    if sweep.groups.is_empty() {
        return Ok(Section::default());
    }
    let limits = frontier::limits(&sweep);
    // A search's own table says the same, or what holds for its target.
    let has_sweeps = summaries.iter().any(|summary| summary.get("searches").is_null());
    let frontier = frontier::table(&sweep, &limits).filter(|_| has_sweeps);
    let tables = [Some(table(&sweep)), frontier, frontier::searches(&searches)?];
    let figures = [
        figures::ttft(&sweep),
        figures::hit_ratio(&sweep),
        figures::drain(&sweep),
        frontier::figure(&sweep, &limits),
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
    let caveat = [CAVEAT.to_owned()];
    caveat.into_iter().chain(sweep.constants.iter().cloned()).chain(sweep.sources()).collect()
}

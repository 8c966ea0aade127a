//! What `replay` makes of a trace of requests, and the serving prototype's summaries.

mod figures;
mod frontier;
mod summary;

use anyhow::Result;

use super::Section;
use super::tables::{self, Measure, measure};
use crate::record::Record;
use crate::sweep::{Design, Group, Sweep, factor};
use crate::table::Show::{Always, CsvOnly, IfRoom, IfVaried};
use crate::table::Unit::{Decimals, Exact, Percent};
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

const LOAD: Measure = measure("offered_load.requests_per_s", "requests/s", Decimals(3));
const HIT_RATIO: Measure = measure("prefix_cache_hit_ratio", "hit ratio", Decimals(4));
const DRAIN: Measure = measure("drain_fraction", "drain", Percent);
const TTFT: [Measure; 3] = [
    measure("ttft_ms.p50", "p50", Decimals(0)),
    measure("ttft_ms.p90", "p90", Decimals(0)),
    measure("ttft_ms.p99", "p99", Decimals(0)),
];
const MEASURES: [Measure; 8] = [
    LOAD,
    HIT_RATIO,
    TTFT[0],
    TTFT[1],
    TTFT[2],
    measure("tpot_ms.p50", "TPOT ms", Decimals(1)),
    measure("preemptions", "preempted", Decimals(0)),
    DRAIN,
];
const DETAILS: [Measure; 12] = [
    measure("requests", "", Exact),
    measure("hit_blocks", "", Exact),
    measure("evictions", "", Exact),
    measure("offered_load.prefill_tokens_per_s_raw", "", Exact),
    measure("offered_load.prefill_tokens_per_s_after_prefix", "", Exact),
    measure("offered_load.decode_tokens_per_s", "", Exact),
    measure("ttft_ms.mean", "", Exact),
    measure("ttft_ms.p95", "", Exact),
    measure("waiting_ms.mean", "", Exact),
    measure("tpot_ms.p99", "", Exact),
    measure("drain_tail_s", "", Exact),
    measure("extrapolated_share", "", Exact),
];
const CAVEAT: &str = "Times are simulated, and have not been checked against a real server.";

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
    let rivalries = sweep.across("policy");
    move |group| {
        let is_own = |rival: &&Group| rival.settings == group.settings;
        let rivals = rivalries.iter().find(|rivals| rivals.iter().any(is_own))?;
        let ratio = |name: &str| {
            HIT_RATIO.of(rivals.iter().find(|rival| *rival.get("policy") == name.into())?)
        };
        let (lru, belady) = (ratio("lru")?, ratio("belady")?);
        Some((HIT_RATIO.of(group)? - lru) / (belady - lru)).filter(|_| belady > lru)
    }
}

fn is_subcritical(group: &Group) -> bool {
    group.records.iter().all(|record| record.get("subcritical_gate") == true)
}

fn notes(sweep: &Sweep) -> Vec<String> {
    let caveat = [CAVEAT.to_owned()];
    caveat.into_iter().chain(sweep.constants.iter().cloned()).chain(sweep.sources()).collect()
}

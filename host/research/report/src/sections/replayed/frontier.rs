//! The highest load that each setup was seen to sustain.

use anyhow::Result;

use super::figures::LOAD_LABEL;
use super::measures::{CAVEAT, LOAD, is_subcritical};
use super::summary;
use crate::figure::{Bar, Bars, Figure, Plot};
use crate::record::Record;
use crate::sections::figures::{paged, side_by_side};
use crate::sections::tables::{self, Measure, measure};
use crate::sweep::{Design, Group, Sweep, factor, join};
use crate::table::Show::{Always, IfRoom, IfVaried};
use crate::table::Unit::Exact;
use crate::table::{Cell, Column, Table};

static SEARCHES: Design = Design {
    factors: &[
        factor("trace", IfVaried, "trace {}"),
        factor("workload_mode", IfVaried, "{}"),
        factor("criterion", IfRoom, "{}"),
        factor("topology", Always, "{}"),
        factor("replicas", IfVaried, "replicas={}"),
        factor("routing", IfVaried, "{}"),
        factor("blocks", IfRoom, "{} blocks"),
        factor("policy", IfRoom, "{}"),
    ],
    block: 1,
    implied: &[],
    settings: |record| {
        let mut settings = summary::settings(record);
        settings.remove("rho");
        settings
    },
};

const FINDINGS: [Measure; 3] = [
    measure("rho", "highest rho", Exact),
    Measure { field: "requests_per_s", ..LOAD },
    measure("failing_rho", "fails at rho", Exact),
];

const MEDIANS: &str = "A row is the median of several samples of the trace's conversations, and its \
    brackets hold their range.";

pub struct Limit<'a> {
    setup: &'a Group<'a>,
    /// The highest load that is subcritical, and the next one up.
    passes: Option<&'a Group<'a>>,
    fails: Option<&'a Group<'a>>,
}

/// Of the setups that ran at several loads.
pub fn limits<'a>(sweep: &'a Sweep<'a>) -> Vec<Limit<'a>> {
    let limit = |mut loads: Vec<&'a Group<'a>>| {
        let setup = loads[0];
        // A sample with no requests passes the gate, but says nothing of the setup.
        loads.retain(|load| LOAD.of(load) != Some(0.0));
        let last = loads.iter().rposition(|load| is_subcritical(load));
        let fails = loads.get(last.map_or(0, |last| last + 1)).copied();
        Limit { setup, passes: last.map(|last| loads[last]), fails }
    };
    sweep.across("rho").into_iter().filter(|loads| loads.len() > 1).map(limit).collect()
}

pub fn table(sweep: &Sweep, limits: &[Limit]) -> Option<Table> {
    let setups: Vec<_> = limits.iter().map(|limit| limit.setup).collect();
    let rho = |group: Option<&Group>| group.map_or(Cell::Empty, |group| group.get("rho").clone());
    let cells: [Vec<Cell>; 3] = [
        limits.iter().map(|limit| rho(limit.passes)).collect(),
        limits.iter().map(|limit| limit.passes.and_then(|it| LOAD.of(it)).into()).collect(),
        limits.iter().map(|limit| rho(limit.fails)).collect(),
    ];
    let mut columns = sweep.columns(&setups, "rho");
    for (Measure { field, heading, unit, .. }, cells) in FINDINGS.into_iter().zip(cells) {
        columns.push(Column { unit, ..Column::new(field, heading, cells) });
    }
    let (title, notes) = ("Simulated subcritical frontier", vec![CAVEAT.to_owned()]);
    (!limits.is_empty()).then_some(Table { name: "replay-frontier", title, columns, notes })
}

pub fn figure(sweep: &Sweep, limits: &[Limit]) -> Vec<Figure> {
    let phrases = sweep.namer("rho");
    let bar = |limit: &Limit| {
        let [passes, fails] = [limit.passes, limit.fails].map(|group| LOAD.of(group?));
        let remark = match [passes, fails].map(|load| load.map(|load| LOAD.unit.text(load))) {
            [Some(passes), Some(fails)] => format!("{passes}; fails at {fails}"),
            [Some(passes), None] => format!("{passes} or more"),
            [None, Some(fails)] => format!("fails at {fails}"),
            [None, None] => "no requests".to_owned(),
        };
        let passes = passes.unwrap_or(0.0);
        let lengths = vec![passes, fails.map_or(0.0, |fails| fails - passes)];
        Bar { label: join(phrases(limit.setup)), lengths, remark, ..Bar::default() }
    };
    let (title, bars) = ("Simulated subcritical frontier", limits.iter().map(bar).collect());
    paged("replay-frontier", title, &sweep.common("rho"), bars, |bars| {
        let parts = ["subcritical", "up to the next load tried, which is not"].map(str::to_owned);
        Plot::Bars(Bars { x_label: LOAD_LABEL.to_owned(), parts: parts.into(), bars })
    })
}

/// What `--search` and `--ttft-target` found.
pub fn findings(records: &[Record]) -> Result<Sweep<'_>> {
    for record in records {
        record.check_numbers(FINDINGS.map(|finding| finding.field))?;
    }
    Ok(Sweep::new(&SEARCHES, records).without_usual("replicas", 1.0))
}

pub fn searches(findings: &Sweep) -> Option<Table> {
    let has_ranges = findings.groups.iter().any(|group| FINDINGS[1].interval(group).is_some());
    let notes = [CAVEAT].into_iter().chain(has_ranges.then_some(MEDIANS)).map(str::to_owned);
    (!findings.groups.is_empty()).then(|| Table {
        name: "replay-search",
        title: "Highest simulated load found",
        columns: tables::list(findings, &FINDINGS),
        notes: notes.collect(),
    })
}

/// The highest load that meets each search's own criterion, its latency target included.
pub fn search_figure(findings: &Sweep, is_only_frontier: bool) -> Vec<Figure> {
    let name = if is_only_frontier { "replay-frontier" } else { "replay-search" };
    let label = match Vec::from_iter(findings.values("criterion"))[..] {
        [criterion] => format!("Highest simulated requests/s: {criterion}"),
        _ => "Highest simulated requests/s".to_owned(),
    };
    side_by_side(findings, name, &label, FINDINGS[1])
}

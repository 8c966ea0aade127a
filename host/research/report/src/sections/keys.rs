//! What `simulate --keys` makes of a list of keys.

use anyhow::Result;

use super::tables::{self, Measure, measure};
use super::{Section, settings};
use crate::Options;
use crate::record::Record;
use crate::sweep::{Design, Sweep, factor};
use crate::table::Show::{Always, IfRoom};
use crate::table::Table;
use crate::table::Unit::{Decimals, Millions};

static DESIGN: Design = Design {
    factors: &[
        factor("keys", IfRoom, "{}"),
        factor("capacity", Always, "{} slots"),
        factor("policy", Always, "{}"),
    ],
    block: 1,
    // Another length means that the file of keys has changed.
    implied: &["accesses"],
    settings: |record| {
        let mut settings = settings::of(record, &["capacity", "accesses"]);
        settings.remove("simulated");
        settings
    },
};

const MEASURES: [Measure; 4] = [
    measure("accesses", "accesses", Decimals(0)),
    measure("misses", "misses", Decimals(0)),
    measure("miss_ratio", "miss ratio", Decimals(4)),
    measure("keys_per_s", "million keys/s", Millions(2)),
];

pub fn section(records: &[&Record], _: &Options) -> Result<Section> {
    for record in records {
        record.check_numbers(MEASURES.iter().map(|measure| measure.field))?;
    }
    let sweep = Sweep::new(&DESIGN, records.iter().copied());
    let table = Table {
        name: "simulated-keys",
        title: "Simulated cache of keys",
        columns: tables::list(&sweep, &MEASURES),
        notes: sweep.constants.iter().cloned().chain(sweep.sources()).collect(),
    };
    Ok(Section { title: "Simulated keys", tables: vec![table], ..Section::default() })
}

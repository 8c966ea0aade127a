//! Batches of the byte-model benchmark, from `bench` or from another tool with the same fields.

mod figure;
mod layout;
mod quantities;
mod status;

use anyhow::{Result, ensure};

use self::layout::Layout;
use self::status::{has_random_weights, is_ok, is_ok_group, is_warmup};
use super::{Section, settings};
use crate::Options;
use crate::record::Record;
use crate::sweep::{Design, Settings, Sweep, factor};
use crate::table::Cell;
use crate::table::Show::{Always, CsvOnly, IfRoom, IfVaried};

static DESIGN: Design = Design {
    factors: &[
        factor("host", IfVaried, "on {}"),
        factor("engine", IfVaried, "{}"),
        factor("model", IfRoom, "{}"),
        factor("workload", IfRoom, "{}"),
        factor("chunker", IfRoom, "{}"),
        factor("batch_size", Always, "batch {}"),
        factor("max_new_tokens", IfRoom, "{} new"),
        // People see these three in the model's name, the column of statuses and the notes.
        factor("random_weights", CsvOnly, ""),
        factor("status", CsvOnly, ""),
        factor("error", CsvOnly, ""),
    ],
    block: 2,
    implied: &["source", "model_family", "serial", "prompts_sha256"],
    settings: settings_of,
};

const NUMERIC_SETTINGS: &[&str] =
    &["batch_size", "max_new_tokens", "threads", "memory_bytes", "temperature", "top_k", "top_p"];

pub fn section(records: &[&Record], options: &Options) -> Result<Section> {
    records.iter().try_for_each(|record| check(record))?;
    let records = || records.iter().copied();
    // A cell that fails while warming up has no other record, and Speed must still show it.
    let measured = Sweep::new(&DESIGN, records().filter(|r| !is_warmup(r) || !is_ok(r)));
    let warmups = Sweep::new(&DESIGN, records().filter(|record| is_warmup(record)));
    let [ok, ok_warmups] = [&measured, &warmups].map(|sweep| sweep.only(is_ok_group));

    let layouts = [(&Layout::SPEED, &measured), (&Layout::WARMUP, &warmups)];
    let layouts = layouts.into_iter().chain([(&Layout::COMPRESSION, &ok)]);
    let layouts = layouts.filter(|(_, sweep)| !sweep.groups.is_empty());
    let section = Section {
        title: "Byte models",
        tables: layouts.map(|(layout, sweep)| layout.table(sweep)).collect(),
        figures: match ok.groups.is_empty() {
            false => figure::speed(&ok, "Decoding speed"),
            true => figure::speed(&ok_warmups, "Decoding speed of warm-ups"),
        },
        ..Section::default()
    };
    let table = ("bytes-comparison", "Changes in speed");
    Ok(section.compare(table, &ok, &[quantities::DECODE_CHANGE], options))
}

fn check(record: &Record) -> Result<()> {
    record.check_numbers(quantities::FIELDS.iter().chain(NUMERIC_SETTINGS).copied())?;
    for switch in ["warmup", "random_weights"] {
        let value = record.get(switch);
        let origin = record.origin();
        ensure!(
            value.is_null() || value.is_boolean(),
            "{origin}: `{switch}` is neither true nor false"
        );
    }
    Ok(())
}

fn settings_of(record: &Record) -> Settings {
    let mut settings = settings::of(record, NUMERIC_SETTINGS);
    // A chunker's name spells out its parameters already.
    settings.retain(|key, _| key != "phase" && (!key.contains('.') || key.ends_with(".sha256")));
    settings::add_all(&mut settings, record, "env");
    let mut set = |key: &str, value| _ = settings.insert(key.to_owned(), value);
    if has_random_weights(record) {
        set("model", Cell::Text(format!("{} (random weights)", Cell::from(record.get("model")))));
    }
    match is_ok(record) {
        true => set("status", "ok".into()),
        false => set("error", record.get("error").into()),
    }
    settings
}

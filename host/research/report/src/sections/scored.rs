//! What `score` makes of texts. A row pools its texts, and each token counts the same.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;

use anyhow::Result;
use serde_json::{Value, json};

use super::tables::{Measure, measure};
use super::uncertainty::{Spread, pooled};
use super::{Section, figures, settings};
use crate::Options;
use crate::figure::{Figure, Lines, Plot, Series};
use crate::record::Record;
use crate::statistics::Estimate;
use crate::sweep::{Design, Group, Settings, Sweep, factor, join};
use crate::table::Show::{Always, IfRoom, IfVaried};
use crate::table::Unit::Decimals;
use crate::table::{Cell, Column, Interval, Table};

static DESIGN: Design = Design {
    factors: &[
        factor("model", IfRoom, "{}"),
        factor("quant", IfVaried, "{}"),
        factor("chunker", Always, "{}"),
        factor("rerouter", Always, "{}"),
        factor("caveats", Always, "{}"),
    ],
    block: 1,
    implied: &[],
    settings: settings_of,
};

/// The settings of the expert cache.
const CACHE: [&str; 4] = ["capacity", "pool", "policy", "predictor"];
const NLL: Measure =
    measure("nll", "log perplexity", Decimals(4)).with(Spread::Sequences("nll", "tokens"));
const NOTE: &str = "A row pools its texts. Brackets and ± hold 95% intervals over their windows. A score with \
    lookahead saw the byte that it predicts, and cannot be compared with one without.";

pub fn section(records: &[&Record], options: &Options) -> Result<Section> {
    let numbers = ["nll", "scored_tokens", "scored_bytes", "bytes_per_chunk"];
    records.iter().try_for_each(|record| record.check_numbers(numbers))?;
    let records: Vec<_> = records.iter().map(|record| with_sequences(record)).collect();
    let sweep = Sweep::new(&DESIGN, &records);
    let column = |key, heading, places, of: fn(&Group) -> Option<Estimate>| Column {
        unit: Decimals(places),
        intervals: sweep.groups.iter().map(|it| of(it)?.margin.map(Interval::Margin)).collect(),
        ..Column::new(key, heading, sweep.groups.iter().map(|it| Some(of(it)?.value)))
    };
    let mut columns = sweep.columns(&sweep.groups.iter().collect::<Vec<_>>(), "");
    columns.extend([
        perplexities(&sweep),
        column("bits_per_byte", "bits per byte", 4, bits_per_byte),
        column("bytes_per_chunk", "bytes per chunk", 2, bytes_per_chunk),
    ]);
    let notes = [NOTE.to_owned()].into_iter().chain(sweep.constants.clone()).chain(sweep.sources());
    let section = Section {
        title: "Scores",
        tables: vec![Table { name: "scores", title: "Scores", columns, notes: notes.collect() }],
        figures: bits_against_chunks(&sweep),
        ..Section::default()
    };
    Ok(section.compare(("scores-comparison", "Changes in score"), &sweep, &[NLL], options))
}

/// Gives each window its share of the text's chunks, and the stages one label. A record of the
/// first release has no windows, and is one sequence.
fn with_sequences(record: &Record) -> Record {
    let mut lists = record.get("by_sequence");
    if !lists.is_object() {
        let id = record.text("source").map_or_else(|| record.origin(), str::to_owned);
        let [tokens, bytes, nll] =
            ["scored_tokens", "scored_bytes", "nll"].map(|it| [record.get(it)]);
        lists = json!({"id": id, "tokens": tokens, "bytes": bytes, "nll": nll});
    }
    // Tokens may not spell a text exactly, as when its tokenizer normalises it.
    let spelt: Vec<_> =
        lists["bytes"].as_array().into_iter().flatten().filter_map(Value::as_f64).collect();
    let scale = record.number("scored_bytes").map(|bytes| bytes / spelt.iter().sum::<f64>());
    let bytes = spelt.iter().map(|bytes| Some(bytes * scale?));
    let chunks = bytes.clone().map(|bytes| Some(bytes? / record.number("bytes_per_chunk")?));
    (lists["chunks"], lists["bytes"]) = (chunks.collect(), bytes.collect());
    let chunker = Cell::from(record.get("chunkers")).to_string();
    record.with([("by_sequence", lists), ("chunker", chunker.into())])
}

fn settings_of(record: &Record) -> Settings {
    // What else a record says changes only the speed. A rerouter's choices depend on the cache.
    let mut kept = vec!["model", "quant", "context", "chunker", "rerouter"];
    let (is_lossy, is_chunked) = (record.get("lossy") == true, record.get("chunkers").is_array());
    kept.extend(CACHE.into_iter().filter(|_| is_lossy).chain(is_chunked.then_some("stepwise")));
    let mut settings = settings::of(record, &["context", "capacity"]);
    settings
        .retain(|key, _| kept.contains(&&**key) || key.contains('.') && (is_lossy || is_chunked));
    let caveats = [("lookahead", "with lookahead"), ("random_weights", "random weights")];
    let caveats = caveats.into_iter().filter(|(field, _)| record.get(field) == true);
    settings.insert("caveats".into(), join(caveats.map(|(_, words)| words.into())).as_str().into());
    settings
}

/// The interval is that of its logarithm, and so is wider above.
fn perplexities(sweep: &Sweep) -> Column {
    let logarithms: Vec<_> = sweep.groups.iter().map(|it| pooled(it, ["nll", "tokens"])).collect();
    let interval = |it: Estimate| {
        Some(Interval::Range(Interval::Margin(it.margin?).ends(it.value).map(f64::exp)))
    };
    let values = logarithms.iter().map(|it| it.map(|it| it.value.exp()));
    Column {
        unit: Decimals(3),
        intervals: logarithms.iter().map(|it| it.and_then(interval)).collect(),
        ..Column::new("perplexity", "perplexity", values)
    }
}

fn bits_per_byte(group: &Group) -> Option<Estimate> {
    let Estimate { value, margin } = pooled(group, ["nll", "bytes"])?;
    Some(Estimate { value: value / LN_2, margin: margin.map(|margin| margin / LN_2) })
}

fn bytes_per_chunk(group: &Group) -> Option<Estimate> {
    Some(Estimate { margin: None, ..pooled(group, ["bytes", "chunks"])? })
}

/// A line for each chunker through its settings.
fn bits_against_chunks(sweep: &Sweep) -> Vec<Figure> {
    let sweep = sweep.only(|group| bytes_per_chunk(group).is_some());
    let (phrases, mut lines) = (sweep.varied("chunker"), BTreeMap::<_, Series>::new());
    for group in &sweep.groups {
        let Some((x, y)) = bytes_per_chunk(group).zip(bits_per_byte(group)) else { continue };
        let label = group.plugin("chunker");
        let name = label.split('+').map(|it| it.split(':').next().unwrap_or_default());
        let mut rest = phrases(group);
        // The picture alone must say so, even if every line has the same.
        let caveats = group.get("caveats").to_string();
        rest.extend((!rest.contains(&caveats)).then_some(caveats));
        let line = lines.entry([name.collect::<Vec<_>>().join("+"), join(rest)]).or_default();
        line.points.push((x.value, y.value));
        line.whiskers.extend(y.margin.map(|it| (x.value, Interval::Margin(it).ends(y.value))));
    }
    let series = lines.into_iter().map(|(traits, mut line)| {
        line.points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Series { label: join(traits.clone()), traits, ..line }
    });
    let title = "Bits per byte against the size of chunks";
    figures::paged("scores-chunks", title, &sweep.common("chunker"), series.collect(), |series| {
        let (x_label, y_label) = ("Bytes per chunk".to_owned(), "Bits per byte".to_owned());
        Plot::Lines(Lines { x_label, y_label, series })
    })
}

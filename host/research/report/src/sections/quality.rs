//! Texts that `bench` scored token by token: what rerouters cost in quality, and what they save.

use std::collections::BTreeMap;

use anyhow::Result;

use super::tables::{Measure, measure};
use super::uncertainty::Spread;
use super::{Section, figures, measured};
use crate::Options;
use crate::figure::{Figure, Lines, Plot, Series};
use crate::record::Record;
use crate::sweep::{Design, EXACT, Group, Settings, Sweep, factor, join};
use crate::table::Show::{Always, CsvOnly, IfRoom, IfVaried};
use crate::table::Unit::{Decimals, FinePercent, Millions};
use crate::table::{Cell, Table};

static DESIGN: Design = Design {
    factors: &[
        factor("model", IfVaried, "{}"),
        factor("host", IfVaried, "on {}"),
        factor("text_file", IfVaried, "{}"),
        factor("capacity", IfVaried, "{} slots"),
        factor("policy", IfVaried, "{}"),
        factor("rerouter", Always, "{}"),
        factor("predictor", IfRoom, "{}"),
        factor("m", CsvOnly, ""),
        factor("status", CsvOnly, ""),
        factor("error", CsvOnly, ""),
    ],
    block: 3,
    implied: &["slots", "lossy", "text_sha256"],
    settings: settings_of,
};

const BYTES: Measure = measure("bytes_per_token", "MB per token", Millions(1));
const SPEED: Measure = measure("gen_tps", "tok/s", Decimals(1)).with(Spread::Runs);
const INCREASE: Measure =
    measure("perplexity_increase", "increase", FinePercent).with(Spread::StandardError(ERROR));
const ERROR: &str = "perplexity_increase_error";
const DIVERGENCE: Measure = measure("kl_divergence", "KL", Decimals(4));
const MEASURES: [Measure; 8] = [
    measure("misses_per_token", "misses per token", Decimals(1)),
    BYTES,
    SPEED,
    measure("perplexity", "perplexity", Decimals(3)),
    INCREASE,
    measure(ERROR, "", FinePercent),
    DIVERGENCE,
    measure("top_token_agreement", "same top token", FinePercent),
];

const NOTE: &str = "Medians over runs, each of which scores the text token by token. Rerouters are \
    lossy. The increase in perplexity, the KL divergence and the top token compare each with exact \
    routing. ± is a 95% interval, and an increase within it is not significant.";

pub fn section(records: &[&Record], _: &Options) -> Result<Section> {
    for record in records {
        record.check_numbers(MEASURES.iter().map(|measure| measure.field).chain(["capacity"]))?;
    }
    let sweep = Sweep::new(&DESIGN, records.iter().copied());
    let (mut columns, notes) = measured::runs(&sweep, &MEASURES, NOTE.to_owned());
    columns.iter_mut().filter(|column| column.key == ERROR).for_each(|it| it.show = CsvOnly);

    let ok = sweep.only(measured::is_ok);
    let losses = [
        ("perplexity", "Increase in perplexity (%)", INCREASE),
        ("kl", "KL divergence (nats)", DIVERGENCE),
    ];
    let costs = [("bytes", "MB read per token", BYTES), ("speed", "Decoding speed (tok/s)", SPEED)];
    let pairs = losses.into_iter().flat_map(|loss| costs.map(|cost| (loss, cost)));
    Ok(Section {
        title: "Quality",
        tables: vec![Table { name: "quality", title: "Quality and cost", columns, notes }],
        figures: pairs.flat_map(|(loss, cost)| curves(&ok, loss, cost)).collect(),
        ..Section::default()
    })
}

fn settings_of(record: &Record) -> Settings {
    let mut settings = measured::settings_of(record);
    settings.entry("rerouter".to_owned()).or_insert_with(|| EXACT.into());
    // These are the same in every such record.
    for key in ["ranks", "stepwise", "lookahead"] {
        settings.remove(key);
    }
    settings
}

/// Part of a file's name, the axis's label, and its measure.
type Axis = (&'static str, &'static str, Measure);

/// A line for each rerouter through its settings, and a point for exact routing, which loses nothing.
fn curves(sweep: &Sweep, loss: Axis, cost: Axis) -> Vec<Figure> {
    let is_exact = |group: &Group| *group.get("rerouter") == Cell::from(EXACT);
    if sweep.groups.iter().all(is_exact) {
        return Vec::new();
    }
    let scaled = |measure: Measure, group: &Group| Some(measure.unit.scaled(measure.of(group)?));
    // By default only exact routing has a predictor, which should not lengthen every label.
    let (exact, lossy) = (sweep.only(is_exact), sweep.only(|group| !is_exact(group)));
    let mut lines = BTreeMap::<_, Series>::new();
    for part in [&exact, &lossy] {
        let phrases = part.varied("rerouter");
        for group in &part.groups {
            let rerouter = group.get("rerouter").to_string();
            let name = rerouter.split(':').next().unwrap_or_default().to_owned();
            let y = if is_exact(group) { Some(0.0) } else { scaled(loss.2, group) };
            let line = lines.entry((!is_exact(group), [name, join(phrases(group))]));
            let (line, x) = (line.or_default(), scaled(cost.2, group));
            line.points.extend(x.zip(y));
            line.whiskers.extend(x.zip(loss.2.whisker(group)));
        }
    }
    let series = lines.into_iter().map(|((_, traits), mut line)| {
        line.points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Series { label: join(traits.clone()), traits, ..line }
    });
    let (name, title) =
        (format!("quality-{}-{}", loss.0, cost.0), "What rerouting costs and saves");
    figures::paged(&name, title, &sweep.common("rerouter"), series.collect(), |series| {
        Plot::Lines(Lines { x_label: cost.1.to_owned(), y_label: loss.1.to_owned(), series })
    })
}

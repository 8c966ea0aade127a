//! `leaderboard`: every bundled plugin and the user's own, ranked on a fixed suite.

mod chunkers;
mod suites;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use titan_hooks::{Role, Signal};
use titan_report::statistics::{self, Estimate};
use titan_sandbox::{Limits, Plugin, bundled};

use self::chunkers::Chunking;
use self::suites::{Outcome, Stage, Suite};
use crate::terminal::{self, count_bar, interrupt};
use crate::traces::{self, TraceFlags};
use crate::{jsonl, plugins, sweep};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// A .wasm file to rank too, then optionally :key=value,...; may be repeated
    #[arg(long = "plugin", value_name = "SPEC")]
    specs: Vec<String>,
    #[command(flatten)]
    traces: TraceFlags,
    /// Rank chunkers too, by this H-Net's or Bolmo's bits per byte on --text
    #[arg(long, value_name = "ID|PATH", requires = "text")]
    byte_model: Option<String>,
    /// The text that chunkers are ranked on
    #[arg(long, value_name = "FILE", requires = "byte_model")]
    text: Option<PathBuf>,
    /// Print a JSON record of each row
    #[arg(long)]
    json: bool,
}

struct Entry {
    spec: String,
    plugin: Plugin,
    is_bundled: bool,
}

/// A plugin in the best of its settings. Without an entry, it is the suite's baseline.
struct Row<'a> {
    entry: Option<&'a Entry>,
    outcome: Outcome,
    figure: Estimate,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let traces = traces::open(&flags.traces)?;
    let model = traces[0].shape();
    let chunking = flags.byte_model.as_deref().zip(flags.text.clone());
    let stage = Stage {
        traces: flags.traces.clone(),
        capacity: (model.experts / 2).max(model.top_k) as usize,
        signals: [traces::signals(&traces), vec![Signal::Future]].concat(),
        chunking: chunking.map(|(model, text)| Chunking::new(model, text)).transpose()?,
    };
    let (entries, mut records) = (entries(&flags.specs, &stage)?, Vec::<Value>::new());
    for suite in stage.suites() {
        let rows = rank(suite, &entries, &stage)?;
        let common = match suite {
            Suite::KvPolicies => Value::Null,
            Suite::Chunkers => json!({"model": stage.chunking.as_ref().map(Chunking::model)}),
            _ => json!({"model": traces[0].model(), "capacity": stage.capacity}),
        };
        let record = |own| jsonl::merge([jsonl::header("leaderboard"), common.clone(), own]).into();
        records.extend(describe(suite, &rows)?.into_iter().map(record));
    }
    match flags.json {
        true => records.iter().try_for_each(terminal::print_json),
        false => terminal::print(&titan_report::terminal(&records, &Default::default())?),
    }
}

fn entries(specs: &[String], stage: &Stage) -> Result<Vec<Entry>> {
    let (sandbox, mut entries) = (plugins::sandbox(Limits::default())?, Vec::new());
    for row in bundled() {
        entries.push(Entry {
            spec: row.name.into(),
            plugin: sandbox.load(&row.spec())?,
            is_bundled: true,
        });
    }
    for spec in sweep::expand(specs)? {
        let plugin = sandbox.load(&spec.parse()?)?;
        let label = plugin.full_label();
        ensure!(
            plugin.roles() != [Role::Chunker] || stage.chunking.is_some(),
            "plugin `{label}` is a chunker, which only a byte model can judge; \
             give --byte-model and --text"
        );
        if !stage.suites().any(|suite| suite.takes(&plugin, stage)) {
            plugin.instantiate(&stage.signals)?;
        }
        match entries.iter().find(|other| other.plugin.full_label() == label) {
            Some(other) => ensure!(
                other.plugin.sha256() == plugin.sha256(),
                "plugins `{}` and `{spec}` differ, but both would be labelled `{label}`; rename yours",
                other.spec
            ),
            None => entries.push(Entry { spec, plugin, is_bundled: false }),
        }
    }
    Ok(entries)
}

/// The best first.
fn rank<'a>(suite: Suite, entries: &'a [Entry], stage: &Stage) -> Result<Vec<Row<'a>>> {
    let [name, _, baseline] = suite.names();
    let is_entered = |it: &&Entry| suite.takes(&it.plugin, stage) && it.spec != baseline;
    let entered: Vec<_> =
        [None].into_iter().chain(entries.iter().filter(is_entered).map(Some)).collect();
    let sign = if suite.is_more_better() { -1.0 } else { 1.0 };
    let order = |a: &Row, b: &Row| (sign * a.figure.value).total_cmp(&(sign * b.figure.value));
    let (bar, mut rows) =
        (count_bar(&format!("Ranking {name}"), entered.len(), "plugins"), Vec::new());
    for entry in entered {
        let row = |outcome: Outcome| {
            Some(Row { entry, figure: statistics::ratio(outcome.terms.iter().copied())?, outcome })
        };
        match (suite.run(entry.map(|it| &*it.spec), stage), entry) {
            (Ok(outcomes), _) => rows.extend(outcomes.into_iter().filter_map(row).min_by(order)),
            // Some bundled ones refuse any model but the default, and a policy may be written for
            // experts alone without saying so.
            (Err(error), Some(Entry { is_bundled, spec, .. }))
                if (*is_bundled || suite == Suite::KvPolicies) && !interrupt::is_pending() =>
            {
                tracing::warn!("leaving `{spec}` out of the {name}: {error:#}");
            }
            (Err(error), _) => return Err(error),
        }
        bar.inc(1);
    }
    rows.sort_by(order);
    Ok(rows)
}

fn describe(suite: Suite, rows: &[Row]) -> Result<Vec<Value>> {
    let [name, measure, baseline] = suite.names();
    let base = rows.iter().find(|row| row.entry.is_none()).context("the baseline has no result")?;
    let mut rank = 0;
    let record = |Row { entry, outcome, figure }: &Row| {
        let plugin = entry.map(|entry| &entry.plugin);
        let is_bound =
            plugin.is_some_and(|it| it.needs().is_ok_and(|it| it.contains(&Signal::Future)));
        rank += usize::from(!is_bound);
        let pairs = outcome.terms.iter().zip(&base.outcome.terms);
        let change = statistics::change(pairs.map(|(&[a, b], &[c, d])| [a, b, c, d]));
        let change = change.filter(|_| entry.is_some());
        json!({
            "simulated": suite != Suite::Chunkers,
            "suite": name,
            "rank": (!is_bound).then_some(rank),
            "plugin": plugin.map_or(baseline, Plugin::full_label),
            "setting": outcome.setting,
            "measure": measure,
            "value": figure.value,
            "margin": figure.margin,
            "baseline": baseline,
            "change": change.map(|it| it.value),
            "change_margin": change.and_then(|it| it.margin),
            "plugins": Vec::from_iter(plugin.map(|it| jsonl::plugin(it.label(), it))),
        })
    };
    Ok(rows.iter().map(record).collect())
}

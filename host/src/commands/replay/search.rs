//! `--search` and `--ttft-target`: the highest load that each setup sustains.

use anyhow::Result;
use itertools::iproduct;
use rayon::prelude::*;
use serde_json::{Value, json};
use titan_replay::{Bracket, highest_load};

use super::cells::{Setup, Sweep};
use super::flags::{SearchFlags, Statistic};
use super::range;
use crate::jsonl;
use crate::terminal::count_bar;

impl SearchFlags {
    pub fn is_asked(&self) -> bool {
        self.search || self.ttft_target.is_some()
    }

    fn is_met_by(&self, cell: &Value) -> bool {
        let ttft_ms = cell["ttft_ms"][self.statistic()].as_f64();
        cell["subcritical_gate"] == true
            && self.ttft_target.is_none_or(|most| ttft_ms <= Some(most))
    }

    fn criterion(&self) -> String {
        let target =
            self.ttft_target.map(|ms| format!(" and TTFT {} <= {ms} ms", self.statistic()));
        format!("subcritical{}", target.unwrap_or_default())
    }

    fn statistic(&self) -> &'static str {
        match self.ttft_statistic {
            Statistic::Mean => "mean",
            Statistic::P50 => "p50",
            Statistic::P90 => "p90",
            Statistic::P95 => "p95",
            Statistic::P99 => "p99",
            Statistic::Max => "max",
        }
    }
}

/// What was found for each setup in its median sample, and before that the cells that were tried
/// there, in the order of a sweep.
pub fn run(sweep: &Sweep<'_>, flags: &SearchFlags) -> Result<(Vec<Value>, Vec<Value>)> {
    sweep.check(&sweep.summary.trace.sample(1.0))?;
    let tasks: Vec<_> = iproduct!(&sweep.setups, &sweep.seeds).collect();
    let bar = count_bar("Searching", tasks.len(), "samples");
    let search = |(setup, &seed)| search(sweep, setup, seed, flags).inspect(|_| bar.inc(1));
    let searches: Vec<_> =
        tasks.into_par_iter().with_max_len(1).map(search).collect::<Result<_>>()?;
    let (mut cells, mut findings) = (Vec::new(), Vec::new());
    for (setup, samples) in sweep.setups.iter().zip(searches.chunks(sweep.seeds.len())) {
        let mut samples = Vec::from_iter(samples);
        let load = |(_, finding): &(_, Value)| finding["requests_per_s"].as_f64().unwrap_or(0.0);
        samples.sort_by(|a, b| load(a).total_cmp(&load(b)));
        warn_if_unbounded(setup, &samples[0].1, &samples[samples.len() - 1].1, flags);
        let (has_none, median) = (samples[0].1["rho"].is_null(), (samples.len() - 1) / 2);
        samples.swap(0, median);
        cells.extend_from_slice(&samples[0].0);
        let samples = samples.into_iter().map(|(_, finding)| finding.clone()).collect();
        let mut finding = range::first_with_range(samples, &["/requests_per_s"]);
        // A sample in which no load passes sustains none.
        if let Some(least) = finding.pointer_mut("/range/requests_per_s/0").filter(|_| has_none) {
            *least = 0.0.into();
        }
        findings.push(finding);
    }
    cells.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok((cells.into_iter().map(|(_, cell)| cell).collect(), findings))
}

fn warn_if_unbounded(setup: &Setup, lowest: &Value, highest: &Value, flags: &SearchFlags) {
    let (name, criterion) =
        (format!("{setup} and {}", setup.policy.full_label()), flags.criterion());
    if highest["rho"].is_null() {
        tracing::warn!("{name}: no load that was tried is {criterion}");
    } else if lowest["rho"].is_null() {
        tracing::warn!("{name}: in some samples, no load that was tried is {criterion}");
    } else if highest["failing_rho"].is_null() {
        tracing::warn!("{name}: the whole trace is {criterion}; --speed gives more load");
    }
}

fn search(
    sweep: &Sweep<'_>,
    setup: &Setup,
    seed: u64,
    flags: &SearchFlags,
) -> Result<(Vec<(f64, Value)>, Value)> {
    let mut cells = Vec::new();
    let Bracket { passes, fails } = highest_load(|rho| {
        let sample = sweep.summary.trace.sample_with_seed(rho, seed);
        // An empty sample ends the descent, but is no answer: it gets no cell.
        if sample.requests() == 0 {
            return Ok(true);
        }
        let cell = sweep.run(&sample, setup)?;
        let is_met = flags.is_met_by(&cell);
        cells.push((rho, cell));
        Ok(is_met)
    })?;
    let best = cells.iter().find(|(rho, _)| Some(*rho) == passes);
    let finding = json!({
        "criterion": flags.criterion(),
        "median_seed": seed,
        "rho": best.map(|(rho, _)| rho),
        "requests_per_s": best.map(|(_, cell)| &cell["offered_load"]["requests_per_s"]),
        "failing_rho": fails,
    });
    Ok((cells, jsonl::merge([setup.fields(), finding]).into()))
}

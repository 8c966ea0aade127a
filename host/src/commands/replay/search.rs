//! `--search` and `--ttft-target`: the highest load that each setup sustains.

use anyhow::Result;
use rayon::prelude::*;
use serde_json::{Value, json};
use titan_replay::{Bracket, highest_load};

use super::cells::{Setup, Sweep};
use super::flags::{SearchFlags, Statistic};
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

/// The cells that were tried, in the order of a sweep, and what was found for each setup.
pub fn run(sweep: &Sweep<'_>, flags: &SearchFlags) -> Result<(Vec<Value>, Vec<Value>)> {
    sweep.check(&sweep.summary.trace.sample(1.0))?;
    let bar = count_bar("Searching", sweep.setups.len(), "setups");
    let search = |setup| search(sweep, setup, flags).inspect(|_| bar.inc(1));
    let searches: Vec<_> =
        sweep.setups.par_iter().with_max_len(1).map(search).collect::<Result<_>>()?;
    let (cells, findings): (Vec<_>, Vec<_>) = searches.into_iter().unzip();
    let mut cells = cells.concat();
    cells.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok((cells.into_iter().map(|(_, cell)| cell).collect(), findings))
}

fn search(
    sweep: &Sweep<'_>,
    setup: &Setup,
    flags: &SearchFlags,
) -> Result<(Vec<(f64, Value)>, Value)> {
    let mut cells = Vec::new();
    let Bracket { passes, fails } = highest_load(|rho| {
        let sample = sweep.summary.trace.sample(rho);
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
    let (Setup { server, policy }, criterion) = (setup, flags.criterion());
    let name =
        format!("{} with {} blocks and {}", server.topology, server.blocks, policy.full_label());
    if best.is_none() {
        tracing::warn!("{name}: no load that was tried is {criterion}");
    } else if fails.is_none() {
        tracing::warn!("{name}: the whole trace is {criterion}; --speed gives more load");
    }
    let finding = json!({
        "topology": server.topology.to_string(),
        "blocks": server.blocks,
        "policy": policy.full_label(),
        "criterion": criterion,
        "rho": best.map(|(rho, _)| rho),
        "requests_per_s": best.map(|(_, cell)| &cell["offered_load"]["requests_per_s"]),
        "failing_rho": fails,
    });
    Ok((cells, finding))
}

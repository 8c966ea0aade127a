//! `titan-host replay`

mod cells;
mod flags;
mod inputs;
mod range;
mod search;

use std::path::absolute;

use anyhow::{Result, ensure};
use serde_json::Value;
use titan_replay::Summary;

use crate::terminal;

pub use cells::SIGNALS;
pub use flags::{Flags, positive};

const DEFAULT_TOKEN_BUDGET: usize = 8192;

pub fn execute(flags: &Flags) -> Result<()> {
    check_outputs(flags)?;
    let (summary, warning) = summarise(flags)?;
    if let Some(warning) = warning {
        tracing::warn!("{warning}");
    }

    // Before printing, since a closed pipe ends the command.
    if let Some(path) = &flags.out {
        titan_files::write(path, &serde_json::to_vec_pretty(&summary)?)?;
    }
    match flags.json {
        true => terminal::print_json(&summary),
        false => terminal::print(&titan_report::terminal(&[summary], &Default::default())?),
    }
}

/// With a warning if its times reach far beyond the profile.
pub fn summarise(flags: &Flags) -> Result<(Value, Option<String>)> {
    let profile = inputs::profile(&flags.profile)?;
    let (trace, trace_name) = inputs::trace(flags)?;
    let token_budget = flags.token_budget.or(trace.logged.map(|server| server.token_budget));
    let common = Summary {
        trace: &trace,
        profile: &profile,
        window_s: flags.requests.window.unwrap_or(trace.window_s()),
        token_budget: token_budget.unwrap_or(DEFAULT_TOKEN_BUDGET),
        prefill_only: flags.prefill_only,
    };
    let sweep = cells::Sweep::new(flags, &common, &trace_name)?;

    let mut summary = if flags.search.is_asked() {
        let (cells, findings) = search::run(&sweep, &flags.search)?;
        let mut summary = common.with_cells(cells);
        summary["searches"] = findings.into();
        summary
    } else {
        common.with_cells(sweep.at_loads(&flags.rho)?)
    };
    summary["plugins"] = sweep.plugins();
    (summary["sample_seed"], summary["samples"]) = (flags.sample_seed.into(), flags.samples.into());
    summary.sort_all_objects();
    Ok((summary, sweep.extrapolation_warning()))
}

fn check_outputs(flags: &Flags) -> Result<()> {
    for output in [&flags.out, &flags.generator.save_trace].into_iter().flatten() {
        titan_files::check(output)?;
    }
    if let (Some(out), Some(saved)) = (&flags.out, &flags.generator.save_trace) {
        let is_same = absolute(out)? == absolute(saved)?;
        ensure!(
            !is_same,
            "{}: --out and --save-trace both name it",
            titan_files::cannot_write(out)
        );
    }
    Ok(())
}

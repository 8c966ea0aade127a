//! `plugin check`: describes a plugin, and holds it to the contract.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;
use serde_json::{Value, json};
use titan_conformance::{Cost, Finding, Verdict};
use titan_hooks::{ModelShape, Role};
use titan_sandbox::Plugin;

use super::describe::as_record;
use super::subject::Sandboxed;
use super::target::TargetFlags;
use crate::terminal::{self, interrupt};
use crate::traces::{self, TraceFlags};

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    target: TargetFlags,
    /// Check on the shape of this trace's model [default: the one that the plugin was fitted on,
    /// else the default model]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print a JSON record
    #[arg(long)]
    json: bool,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let (_, plugin) = flags.target.load()?;
    let subject = Sandboxed { plugin: &plugin, needs: plugin.needs()? };
    let model = match plugin.fitted_model() {
        Some(model) if flags.trace.is_none() => model,
        _ => traces::open(&TraceFlags { files: flags.trace.iter().cloned().collect() })?[0].shape(),
    };
    let show = |text: &str| if flags.json { Ok(()) } else { terminal::print(text) };
    show(&description(&plugin, model))?;

    let mut findings: Vec<Finding> = Vec::new();
    titan_conformance::check(&subject, model, &mut |finding| {
        interrupt::check()?;
        if findings.last().is_none_or(|last| last.role != finding.role) {
            show(&format!("\n{}\n", finding.role))?;
        }
        show(&line(&finding))?;
        findings.push(finding);
        Ok(())
    })?;

    let failure = findings.iter().find(|finding| matches!(finding.verdict, Verdict::Fail(_)));
    if flags.json {
        terminal::print_json(&record(&plugin, model, &findings, failure.is_none()))?;
    }
    if let Some(Finding { role, check, .. }) = failure {
        bail!("{role} `{}` failed the check \"{check}\"", plugin.label());
    }
    let passed = findings.iter().filter(|finding| finding.verdict == Verdict::Pass).count();
    show(&format!("\n`{}` passed {passed} checks\n", plugin.label()))
}

fn description(plugin: &Plugin, model: ModelShape) -> String {
    let (manifest, interfaces) = (plugin.manifest(), plugin.interfaces());
    let parameters = manifest.parameters.iter().map(|parameter| {
        format!("{}={}  {}", parameter.name, plugin.parameters()[&parameter.name], parameter.doc)
    });
    let extras = ["prompt-observer", "early-predictor", "state", "training"];
    let extras = extras.into_iter().filter(|name| interfaces.exports(name));
    let ModelShape { layers, experts, top_k, .. } = model;
    let rows = [
        ("roles", plugin.roles().iter().join(", ")),
        ("extras", extras.collect_vec().join(", ")),
        ("interface", format!("titan:plugin@{}", interfaces.version())),
        ("parameters", parameters.collect_vec().join("\n")),
        ("needs", manifest.needs.join(", ")),
        (
            "imports",
            if plugin.is_sandboxed() {
                by_package(&interfaces.imports)
            } else {
                "anything: it has no sandbox".into()
            },
        ),
    ];
    let shape = format!("{layers} layers, {top_k} of {experts} experts, with made-up routing");
    let shape = (plugin.roles() != [Role::Chunker]).then_some(("checked on", shape));
    let mut text = format!("{} {}: {}\n", manifest.name, manifest.version, manifest.doc);
    for (name, value) in rows.iter().chain(&shape) {
        text += &hanging(&format!("  {name:<12}"), if value.is_empty() { "none" } else { value });
    }
    text
}

/// A line for each package: `wasi:io (error, streams)`.
fn by_package(imports: &[String]) -> String {
    let mut packages = BTreeMap::<_, BTreeSet<_>>::new();
    for name in imports.iter().filter_map(|name| name.split('@').next()) {
        let (package, interface) = name.split_once('/').unwrap_or(("other", name));
        packages.entry(package).or_default().insert(interface);
    }
    packages
        .iter()
        .map(|(package, names)| format!("{package} ({})", names.iter().join(", ")))
        .join("\n")
}

fn line(Finding { check, verdict, .. }: &Finding) -> String {
    let (word, text) = match verdict {
        Verdict::Pass => ("pass", check.to_string()),
        Verdict::Refused(reason) => ("refused", format!("{check}: {reason}")),
        Verdict::Skipped(reason) => ("skipped", format!("{check}: {reason}")),
        Verdict::Fail(cause) => ("FAIL", format!("{check}\n{cause}")),
        Verdict::Measured(cost) => ("cost", cost_lines(cost)),
    };
    hanging(&format!("  {word:<9}"), &text)
}

fn cost_lines(cost: &Cost) -> String {
    let row = |unit: &str, seconds: f64, fuel: f64| {
        let time = match seconds < 1e-3 {
            true => format!("{:.1} µs", seconds * 1e6),
            false => format!("{:.2} ms", seconds * 1e3),
        };
        format!("per {unit}: {time}, {} fuel", HumanCount(fuel.round() as u64))
    };
    format!(
        "over {} calls of \"{}\"\n{}\n{}\nmemory: {}, after growing by {} per call",
        cost.calls,
        cost.case,
        row("call", cost.seconds_per_call, cost.fuel_per_call),
        row(cost.unit, cost.seconds_per_unit, cost.fuel_per_unit),
        HumanBytes(cost.memory_bytes as u64),
        HumanBytes(cost.memory_growth_per_call.round() as u64),
    )
}

/// `head`, then `text` with its later lines under its first.
fn hanging(head: &str, text: &str) -> String {
    format!("{head}{}\n", text.replace('\n', &format!("\n{:1$}", "", head.len())))
}

fn record(plugin: &Plugin, model: ModelShape, findings: &[Finding], passed: bool) -> Value {
    let check = |Finding { role, check, verdict }: &Finding| {
        let mut row = json!(verdict);
        (row["role"], row["check"]) = (json!(role.to_string()), json!(check));
        row
    };
    let (mut record, interfaces) = (as_record(plugin), plugin.interfaces());
    record["kind"] = json!("plugin-check");
    record["interface"] = json!(interfaces.version());
    record["imports"] = json!(interfaces.imports);
    record["model"] =
        json!({ "layers": model.layers, "experts": model.experts, "top_k": model.top_k });
    record["checks"] = findings.iter().map(check).collect();
    record["passed"] = json!(passed);
    record
}

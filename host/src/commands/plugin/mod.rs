//! `plugin`: tools for plugins.

mod build;
mod check;
mod new;
mod project;
mod subject;
mod target;
mod test;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use titan_sandbox::{Limits, Plugin, bundled};

use crate::terminal::{self, interrupt};
use crate::{jsonl, plugins};

#[derive(Subcommand)]
pub enum Command {
    /// Show the bundled plugins and their parameters
    List {
        /// Print a JSON record of each plugin
        #[arg(long)]
        json: bool,
    },
    /// Start a plugin's project in a new folder
    New(new::Flags),
    /// Make a project's component, with its language's toolchain
    Build(build::Flags),
    /// Describe a plugin, try it on edge cases, and measure what it costs
    Check(check::Flags),
    /// Compare a plugin's decisions with a stored snapshot
    Test(test::Flags),
}

pub fn execute(command: &Command) -> Result<()> {
    match command {
        &Command::List { json } => list(json),
        Command::New(flags) => new::execute(flags),
        Command::Build(flags) => build::execute(flags),
        Command::Check(flags) => check::execute(flags),
        Command::Test(flags) => test::execute(flags),
    }
}

fn list(json: bool) -> Result<()> {
    let sandbox = plugins::sandbox(Limits::default())?;
    for row in bundled() {
        interrupt::check()?;
        let plugin = sandbox.load(&row.spec())?;
        match json {
            true => terminal::print_json(&as_record(&plugin))?,
            false => terminal::print(&as_text(&plugin))?,
        }
    }
    Ok(())
}

fn role_names(plugin: &Plugin) -> Vec<String> {
    plugin.roles().iter().map(ToString::to_string).collect()
}

fn as_text(plugin: &Plugin) -> String {
    let (manifest, roles) = (plugin.manifest(), role_names(plugin).join(", "));
    let mut text = format!("{} ({roles}): {}\n", plugin.label(), manifest.doc);
    for parameter in &manifest.parameters {
        let setting = format!("{}={}", parameter.name, plugin.parameters()[&parameter.name]);
        text += &format!("    {setting:<18} {}\n", parameter.doc);
    }
    text
}

fn as_record(plugin: &Plugin) -> serde_json::Value {
    json!({
        "version": jsonl::VERSION,
        "kind": "plugin",
        "name": plugin.label(),
        "roles": role_names(plugin),
        "sha256": plugin.sha256(),
        "parameters": plugin.parameters(),
        "manifest": plugin.manifest(),
    })
}

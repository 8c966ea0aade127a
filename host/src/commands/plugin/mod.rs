//! `plugin`: tools for plugins.

mod build;
mod check;
mod describe;
mod new;
mod project;
mod subject;
mod target;
mod test;

use anyhow::Result;
use clap::Subcommand;
use titan_sandbox::{Limits, bundled};

use crate::plugins;
use crate::terminal::{self, interrupt};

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
            true => terminal::print_json(&describe::as_record(&plugin))?,
            false => terminal::print(&describe::as_text(&plugin))?,
        }
    }
    Ok(())
}

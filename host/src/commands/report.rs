//! `report`: tables, figures and a web page from files of results.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;
use titan_report::{Options, Report};

use crate::cli::BaselineFlag;
use crate::{jsonl, terminal};

#[derive(Args)]
pub struct Flags {
    /// Results of `bench`, `simulate`, `replay` or any command's --json, in any mix
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also write the tables, the figures and index.html into this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// How to print the tables
    #[arg(long, default_value = "terminal", ignore_case = true)]
    format: Format,
    /// Print a JSON record of each table
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    baseline: BaselineFlag,
    /// Leave out the records whose FIELD has another value; repeat it to allow several
    #[arg(long, value_name = "FIELD=VALUE", value_parser = condition)]
    only: Vec<(String, String)>,
    /// Show TEXT wherever a table or a figure would say NAME; may be repeated
    #[arg(long, value_name = "NAME=TEXT", value_parser = label)]
    label: Vec<(String, String)>,
    /// The size of figures without their legends, such as 3.3x2.2; bars take only the width
    #[arg(long, value_name = "INCHESxINCHES", value_parser = size)]
    size: Option<(f32, f32)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Terminal,
    Markdown,
    Csv,
    Latex,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let (only, labels) = (flags.only.clone(), flags.label.clone());
    let options = Options { only, labels, size: flags.size, ..flags.baseline.options() };
    let report = Report::read(&flags.files, &options)?;
    // Before printing, since a closed pipe ends the command.
    let page = flags.out.as_deref().map(|folder| report.write(folder)).transpose()?;
    if flags.json {
        for (name, rows) in report.rows() {
            let table =
                json!({"version": jsonl::VERSION, "kind": "table", "name": name, "rows": rows});
            terminal::print_json(&table)?;
        }
    } else {
        terminal::print(&report.tables(match flags.format {
            Format::Terminal => titan_report::Format::Terminal,
            Format::Markdown => titan_report::Format::Markdown,
            Format::Csv => titan_report::Format::Csv,
            Format::Latex => titan_report::Format::Latex,
        }))?;
    }
    if let Some(page) = page {
        terminal::note(&format!("wrote {}, with the tables and figures beside it", page.display()));
    }
    Ok(())
}

fn condition(text: &str) -> Result<(String, String), &'static str> {
    let (field, value) = text.split_once('=').ok_or("expected FIELD=VALUE, such as policy=lru")?;
    Ok((field.trim().to_owned(), value.trim().to_owned()))
}

/// A plugin's label may hold `=` itself.
fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, label) = text.rsplit_once('=').ok_or("expected NAME=TEXT, such as mine=Ours")?;
    Ok((name.trim().to_owned(), label.trim().to_owned()))
}

fn size(text: &str) -> Result<(f32, f32), &'static str> {
    let inches =
        |text: &str, least| text.trim().parse().ok().filter(|it| (least..=40.0).contains(it));
    let size = text
        .split_once(['x', 'X'])
        .and_then(|(wide, high)| inches(wide, 2.0).zip(inches(high, 1.0)));
    size.ok_or("expected a width and a height in inches, from 2x1 to 40x40")
}

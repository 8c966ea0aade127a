//! `pack`: quantise a model ahead of time.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use titan::internal::{Reporter, pack};

use crate::cli::{SourceFlags, narrowed};
use crate::jsonl;
use crate::terminal::{self, Progress};

#[derive(Args)]
#[group(skip)]
#[command(mut_arg("model", |flag| flag.help("A Hugging Face id or a folder of an expert model")))]
#[command(mut_arg("quant", narrowed("How to quantise it: q4 or q8 [default: q4]")))]
pub struct Flags {
    /// The folder to write, which --model then takes [default: in the cache, where `run` finds it]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Print a JSON record
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: SourceFlags,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let (model, options) = (&flags.source.model, flags.source.options());
    let progress = &mut Progress::default();
    let (out, quant) = pack(model, &options, flags.out.as_deref(), &mut Reporter(progress))?;
    if !flags.json {
        return terminal::print(&format!("{}\n", out.display()));
    }
    terminal::print_json(&json!({
        "version": jsonl::VERSION,
        "kind": "pack",
        "model": flags.source.model,
        "quant": quant,
        "path": out.to_string_lossy(),
    }))
}

//! The list of commands, and one module for each.

pub mod bench;
pub mod chat;
pub mod chunk;
pub mod completions;
pub mod fit;
pub mod inspect;
pub mod leaderboard;
pub mod models;
pub mod pack;
pub mod play;
pub mod plugin;
pub mod profile;
pub mod pull;
pub mod record;
pub mod replay;
pub mod report;
pub mod run;
pub mod score;
pub mod selftest;
pub mod serve;
pub mod simulate;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::cli::GeneralFlags;
use crate::terminal::{interrupt, log};

const RUN_HELP: &str = "\
Without a command, `run` is meant. `titan-host run --help` lists its flags:
  titan-host --prompt \"Why is the sky blue?\"
  titan-host --model ID|PATH --memory 480M --plugin SPEC";

/// Runs language models larger than memory, steered by sandboxed WebAssembly plugins
#[derive(Parser)]
#[command(name = "titan-host", version, after_help = RUN_HELP)]
#[command(override_usage = "titan-host [COMMAND] [OPTIONS]")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub general: GeneralFlags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Answer a prompt, or chat (the default)
    Run(run::Flags),
    /// Chat with a model
    Chat(run::SharedFlags),
    /// Answer clients of OpenAI's and Anthropic's HTTP APIs
    Serve(serve::Flags),
    /// Measure a model's perplexity on a text, and save its logits
    Score(score::Flags),
    /// Show where a chunker or a byte model cuts a text
    Chunk(chunk::Flags),
    /// Record which experts a model picks, as a trace
    Record(record::Flags),
    /// Train a plugin on traces or texts, and write it as one file
    Fit(fit::Flags),
    /// Time the engine over a sweep of settings and plugins
    Bench(bench::Flags),
    /// Replay routing traces through the cache, with any plugins and a model of the disk
    Simulate(simulate::Flags),
    /// Rank the bundled plugins and your own on a fixed suite
    Leaderboard(leaderboard::Flags),
    /// Replay requests through a simulated server, whose KV blocks any policy evicts
    Replay(replay::Flags),
    /// Time a model's steps on this machine, for `replay`
    Profile(profile::Flags),
    /// Time a running server on a trace's requests
    Play(play::Flags),
    /// Turn results into tables, figures and a web page
    Report(report::Flags),
    /// Show what a model is and what it needs, without downloading it
    Inspect(inspect::Flags),
    /// Download and quantise a model, so that it is ready to run
    Pull(pull::Flags),
    /// List the models on disk, or delete one
    Models(models::Flags),
    /// Quantise a model ahead of time
    Pack(pack::Flags),
    /// Check each engine on this machine, and measure its disk and memory
    Selftest(selftest::Flags),
    /// Work with plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Flags),
}

pub fn execute(cli: Cli) -> Result<()> {
    log::start(cli.general.verbose, cli.general.quiet);
    interrupt::listen()?;
    dispatch(cli.command)
}

pub fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Run(flags) => run::execute(&flags),
        Command::Chat(flags) => chat::execute(&flags),
        Command::Serve(flags) => serve::execute(&flags),
        Command::Score(flags) => score::execute(&flags),
        Command::Chunk(flags) => chunk::execute(&flags),
        Command::Record(flags) => record::execute(&flags),
        Command::Fit(flags) => fit::execute(&flags),
        Command::Bench(flags) => bench::execute(&flags),
        Command::Simulate(flags) => simulate::execute(&flags),
        Command::Leaderboard(flags) => leaderboard::execute(&flags),
        Command::Replay(flags) => replay::execute(&flags),
        Command::Profile(flags) => profile::execute(&flags),
        Command::Play(flags) => play::execute(&flags),
        Command::Report(flags) => report::execute(&flags),
        Command::Inspect(flags) => inspect::execute(&flags),
        Command::Pull(flags) => pull::execute(&flags),
        Command::Models(flags) => models::execute(&flags),
        Command::Pack(flags) => pack::execute(&flags),
        Command::Selftest(flags) => selftest::execute(&flags),
        Command::Plugin(command) => plugin::execute(&command),
        Command::Completions(flags) => completions::execute(&flags, &Cli::command()),
    }
}

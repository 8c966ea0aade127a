//! Parsing the command line, and the flags that several commands share.

pub mod answer;
mod config;
mod flags;
mod order;
mod paths;
pub mod seconds;
pub mod size;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgAction, Args, Command, Parser};

pub use answer::AnswerFlags;
pub use config::one_line;
pub use flags::{
    Backend, BaselineFlag, GenerationFlags, ModelArgument, ModelFlags, PluginFlags, PluginLimits,
    Pool, Projections, Quantisation, SourceFlags, narrowed, up_to,
};
pub use titan::DEFAULT_MODEL;
pub use titan::internal::{MAX_COUNT, MAX_THREADS};

/// The most that `--parallel` takes.
pub const MAX_PARALLEL: u64 = 256;

#[derive(Args)]
#[command(next_help_heading = "General")]
pub struct GeneralFlags {
    /// Take flags from a TOML file; those on the command line win
    #[arg(long, global = true, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// Log more; repeat for more still
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// Show no progress, warnings or summary
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Under mpirun, how long a rank may keep rank 0 waiting before the job is ended
    #[arg(long, global = true, value_name = "SECONDS", default_value = "60")]
    #[arg(value_parser = seconds::parse, hide = !cfg!(feature = "mpi"))]
    pub rank_timeout: Duration,
}

/// A usage error is a [`clap::Error`].
pub fn parse<Cli: Parser>(arguments: Vec<OsString>) -> Result<Cli> {
    crate::jsonl::set_command_line(&arguments);
    let mut root = Cli::command();
    let arguments = order::command_first(&root, arguments.into_iter());
    let arguments = config::expand(&root, arguments)?;
    let matches = root.try_get_matches_from_mut(arguments)?;
    paths::protect_inputs(&root, &matches)?;
    Ok(Cli::from_arg_matches(&matches).map_err(|error| error.format(&mut root))?)
}

/// One group of flags, from words that hold nothing else.
pub fn parse_flags<Flags: Args>(
    words: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> Result<Flags> {
    let command = Flags::augment_args(Command::new("titan-host").no_binary_name(true));
    Ok(Flags::from_arg_matches(&command.try_get_matches_from(words)?)?)
}

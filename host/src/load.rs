//! Opens models for the commands, with progress on the terminal.

use std::sync::OnceLock;

use titan::internal::{MpiJob, OptionsExt, Reporter, Source};
use titan::{Engine, Loader, Options, Result};

use crate::cli::ModelFlags;
use crate::compiler;
use crate::terminal::Progress;

/// Set under `mpirun`, where the one model that a command loads is a rank of this job.
pub static MPI_JOB: OnceLock<MpiJob> = OnceLock::new();

/// The library's options for these flags. Large plugins are compiled by a child process.
pub fn options(flags: &ModelFlags) -> Options {
    let mut options = flags.options();
    options.internal().compiler = Some(compiler::compile);
    options
}

/// As [`options`], for a command that refuses a model without experts.
pub fn expert_options(flags: &ModelFlags) -> Options {
    let mut options = options(flags);
    options.internal().needs_experts = true;
    options
}

pub fn open(model: &str, options: &Options) -> Result<Loader> {
    match MPI_JOB.get() {
        Some(job) => job.open(model, options, &mut Progress::default()),
        None => Loader::open(model, options, &mut Progress::default()),
    }
}

/// Reads the weights. The minimum memory that an error names has room for `tokens`.
pub fn finish(loader: Loader, tokens: usize) -> Result<Engine> {
    loader.expect_tokens(tokens).load(&mut Progress::default())
}

/// For a measurement that drives the model directly, on its own thread.
pub fn source(model: &str, options: &Options) -> Result<Source> {
    Source::open(model, options, false, &mut Reporter(&mut Progress::default()))
}

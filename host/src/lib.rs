//! The `titan-host` command, as the binary and the Python package both run it.
//!
//! Nothing here is stable. Programs should use the crate `titan`.

mod child;
mod cli;
mod commands;
pub mod embed;
mod fit_split;
mod jsonl;
mod load;
mod plugins;
mod prompts;
mod ranks;
mod recording;
mod summary;
mod sweep;
mod terminal;
mod text_file;
mod traces;

use std::ffi::OsString;

/// Runs a command line, whose first word is the program, as the process's whole job. It returns
/// the exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    if let Some(status) = child::job::serve_if_asked(&arguments) {
        return status;
    }
    keep_metal_exact();
    terminal::interrupt::claim_foreground();
    titan_text::render_templates_with(child::template::render);
    let parsed = cli::parse::<commands::Cli>(arguments);
    match parsed.map_err(anyhow::Error::downcast::<clap::Error>) {
        Ok(cli) if titan_ranks::launched().ranks > 1 => ranks::execute(cli),
        Ok(cli) => terminal::exit_code(commands::execute(cli)),
        Err(Ok(usage)) => usage.exit(),
        Err(Err(error)) => terminal::exit_code(Err(error)),
    }
}

/// On the newest Macs MLX would multiply f32 as TF32, which has a 10-bit mantissa.
#[allow(unsafe_code)]
fn keep_metal_exact() {
    const NAME: &str = "MLX_ENABLE_TF32";
    if cfg!(target_os = "macos") && std::env::var_os(NAME).is_none() {
        // SAFETY: the command has started no thread yet, so nothing reads the environment.
        unsafe { std::env::set_var(NAME, "0") };
    }
}

//! The `titan-host` command.

mod allowance;
mod chunks;
mod cli;
mod codec;
mod commands;
mod compiler;
mod fit_split;
mod generate;
mod logits_file;
mod model;
mod plugins;
mod prompts;
mod ranks;
mod record;
mod scoring;
mod sweep;
mod system;
mod terminal;
mod text_file;
mod traces;
mod watch;

fn main() -> std::process::ExitCode {
    match cli::parse() {
        Ok(cli) if ranks::should_join(&cli.command) => ranks::execute(cli),
        parsed => terminal::exit_code(parsed.and_then(commands::execute)),
    }
}

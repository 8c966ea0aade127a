//! The `titan-host` command.

mod child;
mod cli;
mod commands;
mod compiler;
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

fn main() -> std::process::ExitCode {
    match cli::parse::<commands::Cli>() {
        Ok(cli) if ranks::should_join(&cli.command) => ranks::execute(cli),
        parsed => terminal::exit_code(parsed.and_then(commands::execute)),
    }
}

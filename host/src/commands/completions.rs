//! `completions`: a script that teaches a shell the commands and flags.

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::terminal;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// The shell to print a script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn execute(flags: &Flags, root: &Command) -> Result<()> {
    let name = env!("CARGO_PKG_NAME");
    // `run` may be left out, so its flags are offered without it too.
    let run = root.find_subcommand("run").into_iter().flat_map(Command::get_arguments);
    let mut offered = Command::new(name)
        .version(env!("CARGO_PKG_VERSION"))
        .args(root.get_arguments().chain(run))
        .subcommands(root.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    // The generator's bash script finds no command's flags if the program's name has a hyphen.
    let stand_in = if flags.shell == Shell::Bash { &name.replace('-', "_") } else { name };
    clap_complete::generate(flags.shell, &mut offered, stand_in, &mut script);
    let script = String::from_utf8(script)?;
    terminal::print(&script.replace(&format!(" {stand_in}\n"), &format!(" {name}\n")))
}

//! Puts a command line in one order: the program, the command's names, then the flags.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Command};

const DEFAULT_COMMAND: &str = "run";
/// Without a command, these ask about the program rather than about the default command.
const PROGRAM_FLAGS: [&str; 4] = ["-h", "--help", "-V", "--version"];

/// Moves global flags behind the command's names, and adds the default command if there is none.
pub fn command_first(root: &Command, arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut rest = arguments.peekable();
    let mut names: Vec<_> = rest.next().into_iter().collect();
    let (mut command, mut globals) = (root, Vec::new());
    while let Some(word) = rest.peek() {
        if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
            names.extend(rest.next());
        } else if let Some(words) = global_flag_words(root, word) {
            globals.extend(rest.by_ref().take(words));
        } else {
            break;
        }
    }
    // Any other word is a misspelt command, for which clap suggests the right one.
    let is_command_flag = |word: &str| word.starts_with('-') && !PROGRAM_FLAGS.contains(&word);
    if names.len() == 1 && rest.peek().is_none_or(|word| is_command_flag(&word.to_string_lossy())) {
        names.push(DEFAULT_COMMAND.into());
    }
    names.into_iter().chain(globals).chain(rest).collect()
}

/// How many arguments a global flag takes up, if `word` starts one.
fn global_flag_words(root: &Command, word: &OsStr) -> Option<usize> {
    let globals = || root.get_arguments().filter(|arg| arg.is_global_set());
    let word = word.to_string_lossy();
    if let Some(long) = word.strip_prefix("--") {
        let name = long.split_once('=').map_or(long, |(name, _)| name);
        let arg = globals().find(|arg| arg.get_long() == Some(name))?;
        return Some(if arg.get_action().takes_values() && name == long { 2 } else { 1 });
    }
    let is_global = |letter| globals().filter_map(Arg::get_short).any(|short| short == letter);
    word.strip_prefix('-')?.chars().all(is_global).then_some(1)
}

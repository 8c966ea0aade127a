//! `--config FILE.toml`: each key becomes the flag of that name, as clap defines it, so every
//! command and flag works here without further code.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};
use toml::{Table, Value};

use crate::text_file;

/// Adds the flags of the `--config` file, if there is one, to `arguments`, which give the
/// command's names before any flag.
pub fn expand(root: &Command, arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    // Leniently, since a required flag may be in the file. The real parse reports the rest.
    let Ok(matches) = root.clone().ignore_errors(true).try_get_matches_from(&arguments) else {
        return Ok(arguments);
    };
    let mut built = root.clone();
    built.build();
    let (mut command, mut matches, mut words) = (&built, &matches, 1);
    while let Some((name, inner)) = matches.subcommand()
        && let Some(subcommand) = command.find_subcommand(name)
    {
        (command, matches, words) = (subcommand, inner, words + 1);
    }
    let Some(path) = matches.get_one::<PathBuf>("config") else { return Ok(arguments) };
    let (names, typed) = arguments.split_at(words);
    let parse_error =
        |flags: &[OsString]| root.clone().try_get_matches_from([names, flags].concat()).err();

    let in_file = || path.display().to_string();
    let settings = settings(command, &text_file::read(path)?).with_context(in_file)?;
    let all: Vec<_> = settings.iter().flat_map(|(_, flags)| flags.clone()).collect();
    if let Some(error) =
        parse_error(&all).filter(|e| e.kind() != ErrorKind::MissingRequiredArgument)
    {
        return Err(anyhow!(one_line(&error)).context(in_file()));
    }

    let mut expanded = names.to_vec();
    for (arg, flags) in settings {
        let overridden = matches.value_source(arg.get_id().as_str())
            == Some(ValueSource::CommandLine)
            || parse_error(&[&flags, typed].concat())
                .is_some_and(|e| e.kind() == ErrorKind::ArgumentConflict);
        if !overridden {
            expanded.extend(flags);
        }
    }
    expanded.extend_from_slice(typed);
    Ok(expanded)
}

/// Each key's definition, and the words that would set it on the command line.
fn settings<'a>(command: &'a Command, text: &str) -> Result<Vec<(&'a Arg, Vec<OsString>)>> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("line {}: {}", before.split('\n').count(), error.message())
    })?;
    let setting = |(key, value): (&String, &Value)| {
        let name = key.to_lowercase().replace('_', "-");
        let arg = command
            .get_arguments()
            .find(|arg| arg.get_long() == Some(&name))
            .filter(|_| !["config", "help", "version"].contains(&name.as_str()))
            .with_context(|| {
                let command = command.get_bin_name().unwrap_or(command.get_name());
                format!("unknown key `{key}`; the keys are the flags in `{command} --help`")
            })?;
        Ok((arg, flags(&name, arg, value).with_context(|| format!("key `{key}`"))?))
    };
    table.iter().map(setting).collect()
}

fn flags(name: &str, arg: &Arg, value: &Value) -> Result<Vec<OsString>> {
    let switches = |count| vec![format!("--{name}").into(); count];
    let assignment = |value: &Value| {
        ensure!(!value.is_array() && !value.is_table(), "expected one string or number");
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Ok(format!("--{name}={text}").into())
    };
    let takes_json = arg.get_value_names().is_some_and(|names| names.iter().any(|it| it == "JSON"));
    match (arg.get_action(), value) {
        (_, Value::Table(table)) if takes_json => {
            Ok(vec![format!("--{name}={}", serde_json::to_string(table)?).into()])
        }
        (ArgAction::SetTrue | ArgAction::Count, Value::Boolean(on)) => {
            Ok(switches(usize::from(*on)))
        }
        (ArgAction::Count, Value::Integer(count @ 0..=9)) => Ok(switches(*count as usize)),
        (ArgAction::SetTrue | ArgAction::Count, _) => bail!("expected true or false"),
        (ArgAction::Append, Value::Array(items)) => items.iter().map(assignment).collect(),
        _ => Ok(vec![assignment(value)?]),
    }
}

/// Clap's message on one line, without its usage and hints.
pub fn one_line(error: &clap::Error) -> String {
    let message = error.to_string();
    let lines: Vec<_> =
        message.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    lines.join(" ").trim_start_matches("error: ").to_owned()
}

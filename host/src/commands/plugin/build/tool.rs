//! Finds and runs a toolchain's programs.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Error, Result, anyhow, bail};

use crate::commands::plugin::project::Project;
use crate::terminal;

/// The program of that name in the project's own environments, or else on the path.
pub fn find(project: &Project, name: &str) -> Option<PathBuf> {
    let own = [".venv/bin", "node_modules/.bin"].map(|folder| project.dir.join(folder));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = own.into_iter().chain(env::split_paths(&path));
    folders.filter_map(|folder| path::absolute(folder.join(name)).ok()).find(|file| runs(file))
}

fn runs(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// A Python that can import `module`, for when pip has put its script off the path.
pub fn python_with(project: &Project, module: &str) -> Option<PathBuf> {
    let python = find(project, "python3")?;
    answer(command(project, &python).args(["-c", &format!("import {module}")])).map(|_| python)
}

/// Runs in the project's folder, so that messages name its files briefly.
pub fn command(project: &Project, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(&project.dir).stdin(Stdio::null());
    command
}

/// What a command prints, if it succeeds.
pub fn answer(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Lets the tool's stderr through, and returns its stdout.
pub fn run(name: &str, command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let program = Path::new(command.get_program()).display();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        bail!("{name} failed ({}); its messages are above", output.status);
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// [`run`], after telling the user what it runs.
pub fn build(project: &Project, name: &str, command: &mut Command) -> Result<String> {
    terminal::note(&format!("Building {} with {name}", project.name));
    run(name, command)
}

/// The error for a tool that `install` puts in the project. The command can be pasted as it is.
pub fn missing(project: &Project, tool: &str, install: &str) -> Error {
    let is_here = env::current_dir().is_ok_and(|here| here == project.dir);
    let quoted = project.dir.to_string_lossy().replace('\'', r"'\''");
    let install =
        if is_here { install.to_owned() } else { format!("(cd '{quoted}' && {install})") };
    anyhow!("{tool} is not installed; run: {install}")
}

/// The error for a tool that comes from pip. Many systems allow that only in a virtual environment.
pub fn missing_from_pip(project: &Project, tool: &str, package: &str) -> Error {
    missing(project, tool, &format!("python3 -m venv .venv && .venv/bin/pip install {package}"))
}

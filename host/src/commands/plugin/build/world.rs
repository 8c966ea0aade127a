//! The WIT world that a project implements: the union of its roles' worlds.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::files::{self, fresh_folder, names_in};
use crate::commands::plugin::project::Project;
use crate::text_file;

pub const NAME: &str = "project";

/// Writes a copy of the project's `wit/` with that world added, and returns its folder.
pub fn write(project: &Project) -> Result<PathBuf> {
    let (from, to) = (project.dir.join("wit"), fresh_folder(project, "wit")?);
    for name in names_in(&from, "wit")? {
        files::write(&to.join(&name), text_file::read(&from.join(&name))?)?;
    }
    let roles = project.roles.iter().map(|role| format!("{role}-plugin")).unique();
    let parts = roles.chain(project.fittable.then(|| "fittable".to_owned()));
    let includes = parts.map(|part| format!("    include {part};\n")).join("");
    files::write(&to.join(format!("{NAME}.wit")), format!("world {NAME} {{\n{includes}}}\n"))?;
    Ok(to)
}

/// The names of the interfaces that it exports.
pub fn exports(project: &Project) -> impl Iterator<Item = String> {
    let extras: &[_] =
        if project.fittable { &["plugin", "state", "training"] } else { &["plugin"] };
    let roles = project.roles.iter().map(ToString::to_string).unique();
    extras.iter().map(ToString::to_string).chain(roles)
}

//! `plugin build`: from a project's source to a component that loads.

mod c;
mod files;
mod js;
mod python;
mod rust;
mod tool;
mod world;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use titan_files::cannot_write;
use titan_sandbox::Limits;

use self::files::{SCRATCH, write};
use super::describe::role_names;
use super::project::{self, Lang, Project, shortened};
use crate::{plugins, terminal};

#[derive(Args)]
pub struct Flags {
    /// The project, as `plugin new` made it
    #[arg(value_name = "FOLDER", default_value = ".")]
    dir: PathBuf,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let project = Project::around(&flags.dir)?;
    // The last component stays until its successor is known to load.
    let staged = project.dir.join(SCRATCH).join(format!("{}.wasm", project.name));
    write(&staged, [])?;
    match project.lang {
        Lang::Rust => rust::build(&project, &staged),
        Lang::C => c::build(&project, &staged),
        Lang::Python => python::build(&project, &staged),
        Lang::Js => js::build(&project, &staged),
    }?;
    validate(&project, &shortened(&staged))?;

    let (component, kib) = (project.component(), fs::metadata(&staged)?.len().div_ceil(1024));
    fs::rename(&staged, &component).with_context(|| cannot_write(&component))?;
    terminal::note(&format!("Built {} ({kib} KiB)", component.display()));
    Ok(())
}

/// Loading also fills the compiled cache, so that the plugin's first run starts at once.
fn validate(project: &Project, file: &Path) -> Result<()> {
    let plugin = plugins::sandbox(Limits::default())?.load(&file.to_string_lossy().parse()?)?;
    for role in &project.roles {
        ensure!(
            role_names(&plugin).contains(&role.to_string()),
            "{} lists the role `{role}`, which {} does not export",
            project::FILE,
            project.lang.source()
        );
    }
    Ok(())
}
